#include "compiler/kernel_traits.h"

#include <algorithm>
#include <unordered_map>

#include "core/dtype.h"
#include "expr/traverse.h"
#include "schedule/estimate.h"
#include "schedule/unrolled.h"

namespace tensorkiln::compiler {
namespace {

using expr::Op;
using expr::PrimExpr;
using schedule::volume;

/// The product in `sum(a * b)`, with or without a guard around it. Undefined for anything else.
PrimExpr summed_product(const PrimExpr& e) {
  if (e.op() != Op::reduce || !expr::Reduction(e).is_fold(Op::add)) return {};
  PrimExpr term = expr::Reduction(e).sources[0];
  while (term.op() == Op::if_then_else) term = PrimExpr(term.arg(1));
  return term.op() == Op::mul ? term : PrimExpr();
}

Dim flops_of(const PrimExpr& root) {
  Dim count = 0;
  expr::visit(root, [&](const PrimExpr& e) {
    if (e.op() == Op::read) return false;
    if (e.op() != Op::reduce) {
      const int weight = e.op() > Op::bitcast ? schedule::weight_of(e.op()) : 0;
      count = count + (e.op() == Op::fma ? 2 : e.op() == Op::div || e.op() == Op::sqrt ? 1 : weight);
      return true;
    }
    // Each result of a tuple is a node, and answers for its own source.
    const PrimExpr& source = expr::Reduction(e).sources[e->bits];
    count = count + volume(e->axes) * (summed_product(e).defined() ? Dim(2) : flops_of(source) + 1);
    return false;
  });
  return count;
}

/// Whether it is a float32 sum of products, of which a factor serves many outputs. A norm is not.
bool is_matrix_product(const PrimExpr& e, std::span<const Dim> axes) {
  const PrimExpr product = summed_product(e);
  if (!product.defined() || product.dtype() != DType::float32) return false;
  const std::size_t all = schedule::axes_used(product, axes).size();
  return std::ranges::any_of(product->args, [&](const PrimExpr& factor) {
    return factor->has_read && schedule::axes_used(factor, axes).size() < all;
  });
}

/// Casts to and from narrow floats work on bits, so no mode changes them.
bool must_see_subnormals(const PrimExpr& e) {
  return e.dtype() == DType::float64 ||
         (e.op() == Op::cast && e.dtype() == DType::bool_ && is_float(e.arg(0).dtype()));
}

}  // namespace

Dim count_flops(const schedule::Group& group) {
  Dim count = 0;
  for (const schedule::Stage& stage : group.stages)
    count = count + evaluations(stage) * flops_of(usual_body(stage));
  return count;
}

Dim count_bytes(const schedule::Group& group) {
  // A gather or a slice reads less than the whole tensor.
  std::unordered_map<const expr::TensorNode*, Dim> elements_read;
  for (const schedule::Stage& stage : group.stages) {
    for (const PrimExpr& read : expr::reads_of(usual_body(stage))) {
      Dim& count = elements_read.try_emplace(read->tensor.get(), 0).first->second;
      count = count + volume(expr::free_variables(read));
    }
  }
  for (const schedule::Stage& stage : group.stages) elements_read.erase(stage.tensor.get());
  const expr::Tensor& stored = group.stages.back().tensor;
  Dim bytes = product(stored.shape()) * itemsize(stored.dtype());
  for (const auto& [tensor, count] : elements_read)
    bytes = bytes + min(count, product(tensor->shape)) * itemsize(tensor->dtype);
  return bytes;
}

bool may_flush_subnormals(const schedule::Group& group) {
  bool may_flush = false, is_forbidden = false;
  for (const schedule::Stage& stage : group.stages) {
    bool has_product = false, has_exponential = false;
    expr::visit(stage.body, [&](const PrimExpr& e) {
      is_forbidden = is_forbidden || must_see_subnormals(e);
      has_product = has_product || is_matrix_product(e, stage.axes);
      has_exponential = has_exponential || e.op() == Op::exp;
      return true;
    });
    // An exponential is subnormal for ordinary arguments, and its logarithm may be taken next. So it is kept,
    // unless it only goes on to a product, as in attention.
    may_flush = (may_flush || has_product) && !has_exponential;
  }
  return may_flush && !is_forbidden;
}

}  // namespace tensorkiln::compiler
