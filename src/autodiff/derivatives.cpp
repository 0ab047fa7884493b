// The chain rule within one formula.
#include <algorithm>
#include <numbers>
#include <ranges>
#include <unordered_map>

#include "autodiff/parts.h"
#include "base/error.h"
#include "expr/build.h"
#include "expr/complex.h"
#include "expr/traverse.h"

namespace tensorkiln::autodiff {
namespace {

/// Which nodes vary. The bits of a float that varies do too, so that a float made of them is not taken for a
/// constant.
class Activity {
 public:
  explicit Activity(IsActive is_active) : is_active_(is_active) {}

  bool operator()(const PrimExpr& e) {
    if (!e->has_read) return false;
    if (const auto known = known_.find(e.get()); known != known_.end()) return known->second;
    const bool result = compute(e);
    if (result) order.push_back(e);
    return known_[e.get()] = result;
  }

  /// The nodes that vary, each after its arguments.
  Exprs order;

 private:
  bool compute(const PrimExpr& e) {
    switch (e.op()) {
      case Op::read: return is_active_(e->tensor);
      case Op::floor:
      case Op::ceil:
      case Op::trunc:
      case Op::round: return false;
      case Op::cast:
        if (is_differentiable(e.dtype()) != is_differentiable(e.arg(0).dtype())) return false;
        break;
      default: break;
    }
    if (e.dtype() == DType::bool_) return false;
    bool any = false;
    for (const PrimExpr& arg : e->args) any = (*this)(arg) || any;
    return any;
  }

  IsActive is_active_;
  std::unordered_map<const expr::ExprNode*, bool> known_;
};

PrimExpr number(const PrimExpr& like, double value) { return expr::make_constant(like.dtype(), value); }

/// `g` times the derivative of `e` by its operand at `position`.
PrimExpr to_operand(const PrimExpr& e, std::size_t position, const PrimExpr& g) {
  const PrimExpr &a = e.arg(0), &b = e->args.back(), zero = number(g, 0);
  const bool is_first = position == 0;
  switch (e.op()) {
    case Op::cast: return expr::cast(a.dtype(), g);
    case Op::bitcast: refuse("reading the bits of a float, as nextafter does,");
    case Op::make_complex: return is_first ? expr::real_part(g) : expr::imag_part(g);
    case Op::real: return expr::make_complex(g, zero);
    case Op::imag: return expr::make_complex(zero, g);
    case Op::neg: return -g;
    case Op::abs: return select(lt(a, 0), -g, select(eq(a, 0), zero, g));
    case Op::add: return g;
    case Op::sub: return is_first ? g : -g;
    case Op::mul: return g * (is_first ? b : a);
    case Op::fma: return position == 2 ? g : g * e.arg(1 - position);
    case Op::div: return is_first ? g / b : -(g * e / b);
    case Op::rem:
    case Op::floormod: return is_first ? g : g * round((e - a) / b);
    case Op::min:
    case Op::max:
      return select(eq(a, b), g * 0.5,
                    select((e.op() == Op::max) == is_first ? lt(a, b) : lt(b, a), zero, g));
    case Op::pow:
      if (!is_first) return select(eq(a, 0) & ge(b, 0), zero, g * (e * log(a)));
      return select(eq(b, 0) & is_inf(pow(a, b - 1)), zero, g * (b * pow(a, b - 1)));
    case Op::atan2: {
      const PrimExpr radius = hypot(a, b);
      return select(eq(radius, 0), zero, g * ((is_first ? b : -a) / radius / radius));
    }
    default: return g * derivative(e.op(), a, e);
  }
}

/// If `e` is `logaddexp` or a softplus: the maximum in it. Its parts have kinks, which the whole has not.
PrimExpr smoothed_maximum(const PrimExpr& e) {
  if (e.op() != Op::add || !is_float(e.dtype())) return {};
  for (const PrimExpr& part : e->args) {
    if (part.op() != Op::max) continue;
    const PrimExpr &a = part.arg(0), &b = part.arg(1);
    if (e.same_as(logaddexp(a, b)) || e.same_as(logaddexp(b, a)) ||
        (is_zero(b) && e.same_as(part + log1p(exp(-abs(a))))))
      return part;
  }
  return {};
}

Guarded sum_of(const Guarded& a, const Guarded& b) {
  if (!a.guard.same_as(b.guard)) return {a.or_zero() + b.or_zero(), a.guard | b.guard};
  return {a.value + b.value, a.guard};
}

}  // namespace

PrimExpr derivative(Op op, const PrimExpr& x, const PrimExpr& y) {
  switch (op) {
    case Op::sqrt: return 0.5 / y;
    case Op::sigmoid: return y * (1 - y);
    case Op::exp: return y;
    case Op::expm1: return exp(x);
    case Op::log: return 1 / x;
    case Op::log1p: return 1 / (x + 1);
    case Op::log2: return std::numbers::log2e / x;
    case Op::log10: return std::numbers::log10e / x;
    case Op::erf: return exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi);
    case Op::sin: return cos(x);
    case Op::cos: return -sin(x);
    case Op::tan: return 1 + y * y;
    case Op::sinh: return cosh(x);
    case Op::cosh: return sinh(x);
    case Op::tanh: return 1 - y * y;
    case Op::asin: return rsqrt((1 - x) * (1 + x));
    case Op::acos: return -rsqrt((1 - x) * (1 + x));
    case Op::atan: return 1 / (1 + x * x);
    case Op::asinh: return rsqrt(1 + x * x);
    case Op::acosh: return 1 / (sqrt(x - 1) * sqrt(x + 1));
    case Op::atanh: return 1 / ((1 - x) * (1 + x));
    default: refuse(expr::op_name(op));
  }
}

bool varies(const PrimExpr& formula, IsActive is_active) {
  return is_differentiable(formula.dtype()) && Activity(is_active)(formula);
}

std::vector<ReadAdjoint> to_reads(const Exprs& formulas, std::span<const Guarded> adjoints,
                                  IsActive is_active) {
  Activity activity(is_active);
  std::unordered_map<const expr::ExprNode*, Guarded> pending;
  const auto add = [&](const PrimExpr& e, const Guarded& adjoint) {
    if (expr::is_zero(adjoint.guard)) return;
    const auto [entry, is_first] = pending.emplace(e.get(), adjoint);
    if (!is_first) entry->second = sum_of(entry->second, adjoint);
  };
  for (std::size_t i = 0; i < formulas.size(); ++i) {
    if (is_differentiable(formulas[i].dtype()) && activity(formulas[i])) add(formulas[i], adjoints[i]);
  }

  std::vector<ReadAdjoint> reads;
  for (const PrimExpr& e : std::views::reverse(activity.order)) {
    const auto entry = pending.extract(e.get());
    if (!entry) continue;
    const auto& [g, guard] = entry.mapped();
    if (e.op() == Op::read) {
      reads.push_back({e, entry.mapped()});
      continue;
    }
    if (const PrimExpr both = smoothed_maximum(e); both.defined()) {
      for (std::size_t i = 0; i < 2; ++i) {
        const PrimExpr &own = both.arg(i), &other = both.arg(1 - i);
        if (activity(own))
          add(own, {g * sigmoid(select(is_inf(own) & eq(own, other), 0, own - other)), guard});
      }
      continue;
    }
    for (std::size_t i = 0; i < e->args.size(); ++i) {
      if (!activity(e.arg(i))) continue;
      // The side that is not chosen gets exactly nothing, even if its own derivative is not finite.
      add(e.arg(i), is_choice(e.op()) ? Guarded{g, and_then(guard, i == 1 ? e.arg(0) : ~e.arg(0))}
                                      : Guarded{to_operand(e, i, g), guard});
    }
  }
  return reads;
}

}  // namespace tensorkiln::autodiff
