#include "expr/ragged.h"

#include <algorithm>

#include "expr/build.h"
#include "expr/reduce.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {
namespace {

/// An axis this short costs less than the branch that would end it early.
constexpr std::int64_t longest_taken_whole = 16;

PrimExpr shorter(const PrimExpr& a, const PrimExpr& b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  return minimum(a, b);
}

class LengthFinder {
 public:
  LengthFinder(const Dim& axis, std::span<const Dim> unknown) : axis_(axis), unknown_(unknown) {}

  /// The index from which `e` is `neutral`.
  PrimExpr length(const PrimExpr& e, const PrimExpr& neutral) {
    if (e.op() == Op::cast && is_float(e.dtype()) && is_float(e.arg(0).dtype())) {
      const PrimExpr narrow = cast(e.arg(0).dtype(), neutral);
      return cast(e.dtype(), narrow).same_as(neutral) ? length(e.arg(0), narrow) : PrimExpr();
    }
    if (neutral.same_as(no_)) {
      if (e.op() == Op::bit_and) return shorter(length(e.arg(0), no_), length(e.arg(1), no_));
      const Dim* index = e.op() == Op::lt ? as_index(e.arg(0)) : nullptr;
      if (index != nullptr && is_known(e.arg(1)) &&
          (e.arg(1)->has_read ? *index == axis_ : is_last_part(e))) {
        tests.push_back(e);
        return e.arg(1) - (*index - axis_);
      }
    }
    if (!is_choice(e.op()) || !e.arg(2).same_as(neutral)) return {};
    // What the condition guards can be read only where it holds.
    if (!is_known(e.arg(0))) return length(e.arg(0), no_);
    const PrimExpr inner = length(e.arg(1), neutral);
    return inner.defined() ? if_then_else(e.arg(0), inner, 0) : inner;
  }

  /// The comparisons that the length comes from.
  Exprs tests;

 private:
  /// Whether the test says that a term of one part of an axis is within the whole.
  bool is_last_part(const PrimExpr& test) const {
    const Dim start = test.arg(0)->index - axis_, *const whole = as_index(test.arg(1));
    return whole != nullptr && !has_variables(*whole) && range_of(*whole).low >= 0 &&
           range_of(start).low >= 0 && is_known(start);
  }

  bool is_known(const PrimExpr& e) const {
    const auto is_used = [&](const Dim& variable) { return uses(e, variable); };
    return !e->has_reduce && !is_used(axis_) && std::ranges::none_of(unknown_, is_used);
  }

  Dim axis_;
  std::span<const Dim> unknown_;
  PrimExpr no_ = make_constant(DType::bool_, false);
};

}  // namespace

PrimExpr ragged_length(const Reduction& reduction, const Dim& axis, std::span<const Dim> unknown) {
  const Dim& extent = extent_of(axis);
  if (range_of(extent).high <= longest_taken_whole) return {};
  LengthFinder finder(axis, unknown);
  PrimExpr longest;
  for (std::size_t i = 0; i < reduction.sources.size(); ++i) {
    const PrimExpr length = finder.length(reduction.sources[i], reduction.identities[i]);
    if (!length.defined()) return {};
    longest = i == 0 ? length : maximum(longest, length);
  }
  return if_then_else(lt(0, extent), minimum(maximum(longest, 0), extent), 0);
}

PrimExpr within_length(const PrimExpr& reduce, const Dim& axis) {
  const Reduction reduction(reduce);
  LengthFinder finder(axis, {});
  if (reduction.sources.size() > 1 || !ragged_length(reduction, axis, {}).defined()) return reduce;
  finder.length(reduction.sources[0], reduction.identities[0]);
  PrimExpr source = reduction.sources[0];
  for (const PrimExpr& test : finder.tests) source = replace(source, test, make_constant(DType::bool_, true));
  return with_sources(reduce, {source}, reduce->axes);
}

}  // namespace tensorkiln::expr
