// What the Python package needs beyond tensorkiln/te.h, to define operators and to trace PyTorch's graphs.
#pragma once

#include <map>

#include "base/function_ref.h"
#include "graph/graph.h"
#include "tensorkiln/te.h"

namespace tensorkiln::api {

/// Calls `build`. Errors and `Program::explain` then know the tensors that it made by the name `node`.
TENSORKILN_API void as_node(const std::string& node, FunctionRef<void()> build);

/// From two floats of one dtype. Unlike `real + imag * 1i`, it keeps an infinite part to itself.
TENSORKILN_API te::PrimExpr make_complex(const te::PrimExpr& real, const te::PrimExpr& imag);

/// The int64 `index`, or a run-time error that names `what` unless it is in [0, extent).
TENSORKILN_API te::PrimExpr checked_index(const te::PrimExpr& index, const te::PrimExpr& extent,
                                          const std::string& what);

/// A tensor that stands for the requirement that `condition`, which uses no index, holds in each run.
TENSORKILN_API te::Tensor requirement(const te::PrimExpr& condition, const std::string& message);

/// The states after `count` iterations. `step` is called once, and gives the next states in the same types.
/// It may read any tensor made before, and no size in it may be read from data that it computes.
TENSORKILN_API te::Tensors iterate(const te::PrimExpr& count, const te::Tensors& initial,
                                   FunctionRef<te::Tensors(const te::Tensors&)> step);

/// The graph from `inputs` to `outputs`, whose runs also check `requirements`. `constants` has the values of
/// some of the inputs, by position, which are then no ports. The graph shares their memory.
TENSORKILN_API std::shared_ptr<const graph::Graph> graph_with_constants(
    const te::Tensors& inputs, const te::Tensors& outputs, const te::Tensors& requirements,
    const std::map<std::size_t, Tensor>& constants);

/// A new tensor with the same elements, to differentiate by. No formula that reads it is simplified by their
/// values.
TENSORKILN_API te::Tensor variable(const te::Tensor& tensor);

/// Of what `gradients` need that does not depend on `heads`: the tensors that a forward program should keep.
TENSORKILN_API te::Tensors worth_saving(const te::Tensors& gradients, const te::Tensors& heads);

/// Copies of `outputs` with `arguments` in the place of `inputs`, which may be any tensors.
TENSORKILN_API te::Tensors substituted(const te::Tensors& inputs, const te::Tensors& outputs,
                                       const te::Tensors& arguments);

/// The name of the node whose formula this thread is building.
TENSORKILN_API std::string current_node();

}  // namespace tensorkiln::api
