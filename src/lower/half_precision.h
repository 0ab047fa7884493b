// Float16 and bfloat16 in a model are types for storage. Between its operators, values stay in float32.
//
// An operator is first run on the types that the graph declares, which checks them and gives those of its
// results. Unless that is all that is needed, it is run again on float32 operands, for the values.
#pragma once

#include "graph/definition.h"
#include "graph/graph.h"

namespace tensorkiln::graph {

/// A value of a graph.
struct Value {
  expr::Tensor declared;   ///< Of the type that the graph gives it.
  expr::Tensor unrounded;  ///< In float32, if `declared` is that rounded to a half type.
};

std::vector<Value> as_values(const Tensors& declared);

/// The results of `op`, given those that `compute` gave for the `declared` operands. `graph` holds `op`.
std::vector<Value> without_rounding(const Graph& graph, const Operator& op, std::span<const Value> operands,
                                    const Tensors& declared, FunctionRef<Tensors(const Tensors&)> compute);

}  // namespace tensorkiln::graph
