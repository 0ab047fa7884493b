#include "expr/elements.h"

#include <algorithm>

#include "base/error.h"
#include "expr/build.h"
#include "expr/complex.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::expr {
namespace {

/// Enough for the pads of a tensor of the highest rank; floats are only ever scales.
std::int64_t most_elements(DType dtype) { return is_float(part_dtype(dtype)) ? 16 : 2 * max_rank; }

/// Keeps a long chain of scalar arithmetic from growing into one formula.
constexpr int deepest_element = 24;

bool is_known(const Tensor& tensor) { return tensor->is_data() || !tensor->elements().empty(); }

PrimExpr element_at(const Tensor& tensor, std::int64_t position) {
  if (!tensor->is_data()) return tensor->elements()[position];
  const auto* bytes = static_cast<const std::byte*>(tensor->data().raw_data());
  const DType dtype = part_dtype(tensor.dtype());
  const auto load = [&](std::int64_t i) {
    return make_constant(Scalar::load(dtype, bytes + i * itemsize(dtype)));
  };
  return is_complex(tensor.dtype()) ? make_complex(load(2 * position), load(2 * position + 1))
                                    : load(position);
}

/// Calls `visit` with each value of the axes, if they have no more than `limit` values.
bool for_each_point(std::span<const Dim> axes, std::int64_t limit,
                    FunctionRef<bool(const Substitution&)> visit) {
  const Shape shape = extents_of(axes);
  if (std::ranges::any_of(
          shape, [&](const Dim& extent) { return !extent.is_constant() || extent.value() > limit; })) {
    return false;
  }
  std::int64_t count = 1;
  for (const Dim& extent : shape) count = std::min(count * extent.value(), limit + 1);
  if (count > limit) return false;
  for (std::int64_t position = 0; position < count; ++position) {
    const Indices indices = unflatten_index(position, shape);
    Substitution point;
    for (std::size_t i = 0; i < axes.size(); ++i) point.emplace_back(axes[i], indices[i]);
    if (!visit(point)) return false;
  }
  return true;
}

PrimExpr unroll_short_reductions(const PrimExpr& root) {
  if (!root->has_reduce) return root;
  return rewrite(root, [](const PrimExpr& e) {
    if (e.op() != Op::reduce) return e;
    const Reduction reduction(e);
    Exprs so_far(reduction.identities.begin(), reduction.identities.end());
    const bool unrolled =
        for_each_point(reduction.axes, most_elements(e.dtype()), [&](const Substitution& point) {
          Exprs next;
          for (const PrimExpr& source : reduction.sources) next.push_back(substitute(source, point));
          so_far = reduction.combine(so_far, next);
          return so_far[e->bits]->depth <= deepest_element;
        });
    return unrolled ? so_far[e->bits] : e;
  });
}

std::optional<Dim> try_dim_of_operation(Op op, bool is_bool, const std::vector<Dim>& x) {
  switch (op) {
    case Op::select:
    case Op::if_then_else: return choose(x[0], x[1], x[2]);
    case Op::neg: return -x[0];
    case Op::abs: return max(x[0], -x[0]);
    case Op::add: return x[0] + x[1];
    case Op::sub: return x[0] - x[1];
    case Op::mul: return x[0] * x[1];
    case Op::min: return min(x[0], x[1]);
    case Op::max: return max(x[0], x[1]);
    case Op::eq: return is_equal(x[0], x[1]);
    case Op::ne: return 1 - is_equal(x[0], x[1]);
    case Op::le: return is_less_equal(x[0], x[1]);
    case Op::lt: return 1 - is_less_equal(x[1], x[0]);
    case Op::bit_not: return is_bool ? std::optional(1 - x[0]) : std::nullopt;
    case Op::bit_and: return is_bool ? std::optional(x[0] * x[1]) : std::nullopt;
    case Op::bit_or: return is_bool ? std::optional(max(x[0], x[1])) : std::nullopt;
    default: break;
  }
  if (!is_division(op) || range_of(x[1]).low < 0) {
    return std::nullopt;
  }
  const Dim defined = is_less_equal(1, x[1]);
  // Proofs take it that an index is never divided by zero, so `defined` alone would not hide that case.
  const Dim divisor = has_variables(x[0]) ? max(x[1], 1) : x[1];
  const Dim quotient = op == Op::floordiv || op == Op::floormod || range_of(x[0]).low >= 0
                           ? floordiv(x[0], divisor)
                           : floordiv(max(x[0], 0), divisor) - floordiv(max(-x[0], 0), divisor);
  return defined * (op == Op::div || op == Op::floordiv ? quotient : x[0] - quotient * x[1]);
}

std::optional<Dim> try_dim_within(const PrimExpr& e, int& budget) {
  if (e.op() == Op::index) return e->index;
  if (is_float(e.dtype()) || e->has_read || e->has_reduce || --budget < 0) return std::nullopt;
  if (const auto value = as_constant(e)) {
    return value->dtype == DType::uint64 && value->to_int() < 0 ? std::nullopt
                                                                : std::optional<Dim>(value->to_int());
  }
  std::vector<Dim> operands;
  for (const PrimExpr& arg : e->args) {
    const auto operand = try_dim_within(arg, budget);
    if (!operand) return std::nullopt;
    operands.push_back(*operand);
  }
  const bool is_bool = e.dtype() == DType::bool_;
  auto result = e.op() != Op::cast ? try_dim_of_operation(e.op(), is_bool, operands)
                : is_bool          ? 1 - is_equal(operands[0], 0)
                                   : operands[0];
  if (!result || is_bool || e.dtype() == DType::int64) return result;
  // A narrower integer may have wrapped.
  const Interval range = range_of(*result);
  const std::int64_t highest =
      e.dtype() == DType::uint64 ? Interval().high - 1 : as_constant(highest_value(e.dtype()))->to_int();
  return range.low >= as_constant(lowest_value(e.dtype()))->to_int() && range.high <= highest ? result
                                                                                              : std::nullopt;
}

}  // namespace

Exprs evaluate_elements(const TensorNode& node) {
  const auto is_small = [&](const Dim& extent) {
    return extent.is_constant() && extent.value() <= most_elements(node.dtype);
  };
  if (!std::ranges::all_of(node.shape, is_small)) return {};
  Exprs elements;
  const bool known = for_each_point(node.axes(), most_elements(node.dtype), [&](const Substitution& point) {
    const PrimExpr element = substitute(node.body(), point);
    if (!std::ranges::all_of(reads_of(element), [](const PrimExpr& read) { return is_known(read->tensor); }))
      return false;
    elements.push_back(unroll_short_reductions(element));
    return !elements.back()->has_read && !elements.back()->has_reduce &&
           elements.back()->depth <= deepest_element;
  });
  return known ? elements : Exprs();
}

PrimExpr known_element(const Tensor& tensor, std::span<const PrimExpr> indices) {
  if (tensor->is_computed() && as_constant(tensor->body()) && are_plain(indices)) return tensor->body();
  if (!is_known(tensor)) return {};
  std::int64_t position = 0;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const auto index = as_constant(indices[i]);
    const std::int64_t extent = tensor.shape()[i].value();
    if (!index || index->to_int() < 0 || index->to_int() >= extent) return {};
    position = position * extent + index->to_int();
  }
  return element_at(tensor, position);
}

std::optional<Exprs> known_elements(const Tensor& tensor, std::int64_t limit) {
  const Dim count = product(tensor.shape());
  if (count == 0) return Exprs();
  if (!is_known(tensor) || count.value() > limit) return std::nullopt;
  Exprs elements;
  for (std::int64_t i = 0; i < count.value(); ++i) elements.push_back(element_at(tensor, i));
  return elements;
}

std::optional<Dim> try_dim(const PrimExpr& e) {
  // What overflows here wraps at run time, which no Dim does.
  int budget = 64;
  return unless_it_overflows([&] { return try_dim_within(e, budget); });
}

}  // namespace tensorkiln::expr
