#include "expr/intervals.h"

#include <algorithm>

#include "base/dtype.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {
namespace {

class Bounder {
 public:
  Bounder(std::span<const std::pair<Dim, Bounds>> variables, double ordinary)
      : variables_(variables), ordinary_(ordinary) {}

  Bounds of(const PrimExpr& e) {
    if (const auto known = done_.find(e.get()); known != done_.end()) return known->second;
    Bounds bounds = derive(e);
    if (!bounds.low.defined() && e.dtype() == DType::bool_)
      bounds = {make_constant(e.dtype(), 0), make_constant(e.dtype(), 1)};
    if (!bounds.low.defined() && e.dtype() == DType::float32)
      bounds = {make_constant(e.dtype(), -ordinary_), make_constant(e.dtype(), ordinary_)};
    return done_[e.get()] = bounds;
  }

 private:
  Bounds of_index(const Dim& index) const {
    Dim rest = index;
    Bounds bounds{0, 0};
    for (const auto& [variable, range] : variables_) {
      const auto stride = stride_of(index, variable);
      if (!stride || !stride->is_constant()) return {};
      if (*stride == 0) continue;
      rest = rest - *stride * variable;
      const bool rises = stride->value() > 0;
      bounds = {bounds.low + (rises ? range.low : range.high) * *stride,
                bounds.high + (rises ? range.high : range.low) * *stride};
    }
    return {bounds.low + rest, bounds.high + rest};
  }

  Bounds derive(const PrimExpr& e) {
    const auto varies = [&](const auto& variable) { return uses(e, variable.first); };
    if (!e->has_reduce && std::ranges::none_of(variables_, varies))
      return !may_fail(e) && std::ranges::all_of(reads_of(e), is_provably_inside) ? Bounds{e, e} : Bounds();
    if (e.op() == Op::index) return of_index(e->index);
    if (!is_arithmetic(e.op()) && !is_choice(e.op()) && e.op() != Op::cast) return {};
    std::vector<Bounds> x;
    for (const PrimExpr& arg : e->args) {
      if (!x.emplace_back(of(arg)).low.defined()) return {};
    }
    const DType from = e->args.back().dtype();
    // Narrower and unsigned integers wrap at sizes that do occur.
    if (from != DType::bool_ && from != DType::float32 && from != DType::int64 && from != DType::int32)
      return {};
    const auto rising = [&](const Bounds& a, const Bounds& b) {
      return Bounds{apply(e.op(), {a.low, b.low}), apply(e.op(), {a.high, b.high})};
    };
    const auto reversed = [](const Bounds& a) { return Bounds{a.high, a.low}; };
    switch (e.op()) {
      case Op::add:
      case Op::min:
      case Op::max: return rising(x[0], x[1]);
      case Op::sub: return rising(x[0], reversed(x[1]));
      case Op::lt:
      case Op::le: return is_integer(from) ? rising(reversed(x[0]), x[1]) : Bounds();
      case Op::bit_and:
      case Op::bit_or: return from == DType::bool_ ? rising(x[0], x[1]) : Bounds();
      case Op::bit_not: return from == DType::bool_ ? Bounds{~x[0].high, ~x[0].low} : Bounds();
      case Op::neg: return {-x[0].high, -x[0].low};
      case Op::mul: {
        const auto factor = from == DType::float32 ? as_constant(e.arg(1)) : std::nullopt;
        return factor ? rising(factor->to_double() < 0 ? reversed(x[0]) : x[0], x[1]) : Bounds();
      }
      case Op::cast: {
        const bool keeps_order =
            from != DType::float32 &&
            (e.dtype() == DType::float32 || e.dtype() == DType::int64 || e.dtype() == DType::int32);
        return keeps_order ? Bounds{cast(e.dtype(), x[0].low), cast(e.dtype(), x[0].high)} : Bounds();
      }
      case Op::select:
      case Op::if_then_else: {
        if (from == DType::bool_) return {};
        const auto either = [&](PrimExpr Bounds::* end, const PrimExpr& both) {
          return select(x[0].low, x[1].*end, select(x[0].high, both, x[2].*end));
        };
        return {either(&Bounds::low, minimum(x[1].low, x[2].low)),
                either(&Bounds::high, maximum(x[1].high, x[2].high))};
      }
      default: return {};
    }
  }

  std::span<const std::pair<Dim, Bounds>> variables_;
  double ordinary_;
  std::unordered_map<const ExprNode*, Bounds> done_;
};

}  // namespace

Bounds bounds_of(const PrimExpr& e, std::span<const std::pair<Dim, Bounds>> variables, double ordinary) {
  return Bounder(variables, ordinary).of(e);
}

}  // namespace tensorkiln::expr
