// Between the public handles of tensorkiln/te.h and the expressions inside them.
#pragma once

#include <span>

#include "graph/definition.h"
#include "graph/graph.h"
#include "lower/shape_env.h"
#include "tensorkiln/te.h"

namespace tensorkiln::api {

/// Both throw for an undefined handle.
TENSORKILN_API const expr::Tensor& unwrap(const te::Tensor& tensor);
TENSORKILN_API const expr::PrimExpr& unwrap(const te::PrimExpr& e);

/// A handle for a tensor that relies on no guard and on no symbol read from data: a placeholder or a
/// constant.
te::Tensor wrap(expr::Tensor tensor);
/// The tensor of no axes that holds `e`, which must use no index.
TENSORKILN_API te::Tensor as_tensor(const te::PrimExpr& e);

/// Runs any lowering on handles. The results carry what it requires of sizes, and all that `inputs` do. An
/// undefined input or result stays undefined. A size that the lowering takes from a PrimExpr, and not from
/// the shape of an input, is passed as a tensor: see `as_tensor`.
te::Tensors lower_with(std::span<const te::Tensor> inputs,
                       FunctionRef<graph::Tensors(const graph::Tensors&, graph::ShapeEnv&)> lowering);

/// The graph from placeholders to `outputs`, which `program::compile` takes.
TENSORKILN_API std::shared_ptr<const graph::Graph> graph_of(std::span<const te::Tensor> inputs,
                                                            std::span<const te::Tensor> outputs);

/// Whether this thread is inside the function that `te::compute` calls for an element.
TENSORKILN_API bool is_in_formula();
TENSORKILN_API bool has_one_element(const te::Tensor& tensor);
/// Whether `e` depends on an index of a tensor or of an unfinished reduction.
TENSORKILN_API bool uses_index(const te::PrimExpr& e);
/// Whether `e` is made of numbers, sizes and indices alone, and so adapts to the dtype of another operand.
TENSORKILN_API bool is_weak(const te::PrimExpr& e);
/// `e` as an operand beside one of that dtype.
TENSORKILN_API te::PrimExpr beside(const te::PrimExpr& e, DType dtype);
/// The answer to Python's `a == b`, where it asks whether two sizes or indices are the same one. Empty where
/// it can only be a question about their values.
TENSORKILN_API std::optional<bool> is_same_symbol(const te::PrimExpr& a, const te::PrimExpr& b);

/// While one lives, sizes that differ as symbols may be equal in fact, so `is_same_symbol` never says no.
class UnrelatedSizes {
 public:
  UnrelatedSizes();
  ~UnrelatedSizes();
  UnrelatedSizes(const UnrelatedSizes&) = delete;
  UnrelatedSizes& operator=(const UnrelatedSizes&) = delete;

  /// Whether one lives on this thread. A formula that is refused then is tried again with known sizes.
  static bool apply();
};

}  // namespace tensorkiln::api
