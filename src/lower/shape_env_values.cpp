// Numbers that a graph computes and then uses as sizes.
//
// Exporters often do that arithmetic in int32 or in floats. It is the same as a Dim's while no value is large
// enough to wrap or be rounded, so it becomes a Dim, with guards that say so.
#include <cmath>

#include "base/error.h"
#include "base/zero_divisor.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {
namespace {

using expr::Op;
using expr::PrimExpr;

constexpr std::int64_t largest_denominator = 1 << 16;

struct Ratio {
  Dim numerator;
  std::int64_t denominator = 1;

  /// Otherwise a float holds it rounded, though never across an integer.
  bool is_exact() const { return (denominator & (denominator - 1)) == 0; }
};

class Evaluator {
 public:
  /// Each value that must not exceed the magnitude beside it.
  std::vector<std::pair<Dim, std::int64_t>> limits;
  /// That no divisor is 0.
  std::vector<Guard> guards;

  std::optional<Ratio> evaluate(const PrimExpr& e) {
    if (const auto dim = expr::try_dim(e)) return Ratio{*dim};
    if (e->has_read || e->has_reduce || --budget_ < 0) return std::nullopt;
    const std::int64_t limit = largest_exact(e.dtype());
    if (limit == 0) return std::nullopt;
    if (const auto constant = expr::as_constant(e)) return from_double(constant->to_double());

    std::vector<Ratio> operands;
    for (const PrimExpr& arg : e->args) {
      const auto operand = evaluate(arg);
      if (!operand) return std::nullopt;
      operands.push_back(*operand);
    }
    if (e.op() == Op::checked_divisor) {
      guards.push_back({1 - is_equal(operands[0].numerator, 0), {zero_divisor_message(e->label)}});
      return operands[0];
    }
    const bool on_floats = is_float(e.dtype()) || is_float(e->args.back().dtype());
    auto result = on_floats ? on_ratios(e, operands) : on_integers(e, operands);
    if (!result || result->denominator > largest_denominator) return std::nullopt;
    if (e.dtype() == DType::int64 || e.dtype() == DType::bool_) return result;
    if (result->numerator.is_constant() && std::abs(result->numerator.value()) > limit) return std::nullopt;
    limits.emplace_back(result->numerator, limit);
    return result;
  }

 private:
  static std::int64_t largest_exact(DType dtype) {
    switch (dtype) {
      case DType::bool_: return 1;
      case DType::int32: return (1LL << 31) - 1;
      case DType::int64: return Interval().high;
      case DType::float32: return 1LL << 24;
      case DType::float64: return 1LL << 39;  // Less than 2^53, to keep within the reach of proofs.
      default: return 0;
    }
  }

  static std::optional<Ratio> from_double(double value) {
    for (std::int64_t denominator = 1; denominator <= largest_denominator; denominator *= 2) {
      const double scaled = value * static_cast<double>(denominator);
      if (!(std::fabs(scaled) < 0x1p24)) break;
      if (scaled == std::floor(scaled)) return Ratio{static_cast<std::int64_t>(scaled), denominator};
    }
    return std::nullopt;
  }

  static std::optional<Ratio> whole(const PrimExpr& e) {
    const auto dim = expr::try_dim(e);
    return dim ? std::optional(Ratio{*dim}) : std::nullopt;
  }

  static std::optional<Ratio> on_integers(const PrimExpr& e, const std::vector<Ratio>& x) {
    if (e.op() == Op::cast) return e.dtype() == DType::bool_ ? whole(expr::ne(x[0].numerator, 0)) : x[0];
    if (e.op() == Op::select || e.op() == Op::if_then_else) {
      return Ratio{choose(x[0].numerator, x[1].numerator, x[2].numerator)};
    }
    if (e.op() < Op::neg) return std::nullopt;
    expr::Exprs operands;
    for (const Ratio& operand : x) {
      const PrimExpr value = operand.numerator;
      operands.push_back(e.arg(0).dtype() == DType::bool_ ? expr::ne(value, 0) : value);
    }
    return whole(expr::apply(e.op(), std::move(operands)));
  }

  static std::optional<Ratio> on_ratios(const PrimExpr& e, const std::vector<Ratio>& x) {
    const Ratio &a = x.front(), &b = x.back();
    if (e.op() == Op::floor) return Ratio{floordiv(a.numerator, a.denominator)};
    if (e.op() == Op::ceil) return Ratio{ceildiv(a.numerator, a.denominator)};
    if (e.op() == Op::trunc || (e.op() == Op::cast && is_integer(e.dtype()))) {
      return whole(expr::apply(Op::div, {a.numerator, a.denominator}));
    }
    if (!a.is_exact() || !b.is_exact()) return std::nullopt;
    const std::int64_t common = std::max(a.denominator, b.denominator);
    const Dim p = a.numerator * (common / a.denominator), q = b.numerator * (common / b.denominator);
    switch (e.op()) {
      case Op::cast: return is_float(e.dtype()) ? std::optional(a) : std::nullopt;
      case Op::neg: return Ratio{-p, common};
      case Op::add: return Ratio{p + q, common};
      case Op::sub: return Ratio{p - q, common};
      case Op::min: return Ratio{min(p, q), common};
      case Op::max: return Ratio{max(p, q), common};
      case Op::mul: return Ratio{a.numerator * b.numerator, a.denominator * b.denominator};
      case Op::div:
        return q.is_constant() && q.value() > 0 ? std::optional(Ratio{p, q.value()}) : std::nullopt;
      default: return std::nullopt;
    }
  }

  int budget_ = 64;
};

}  // namespace

std::optional<Dim> ShapeEnv::try_value(const PrimExpr& number) {
  Evaluator evaluator;
  const auto result = evaluator.evaluate(expr::cast(DType::int64, number));
  if (!result) return std::nullopt;
  for (const auto& [value, limit] : evaluator.limits) {
    constexpr std::string_view what = "a size is too large for the type in which the model computes it";
    require_le(value, limit, what);
    require_le(-limit, value, what);
  }
  for (Guard& guard : evaluator.guards) require(std::move(guard));
  return simplify(result->numerator);
}

Dim ShapeEnv::value(const PrimExpr& number) {
  const auto known = try_value(number);
  return known ? *known : read(number);
}

Dim ShapeEnv::read(const PrimExpr& number) {
  for (const ShapeEnv* scope = this; scope != nullptr; scope = scope->outer_) {
    const auto made = scope->read_symbols_.find(number.get());
    if (made != scope->read_symbols_.end()) return made->second.second;
  }
  Dim symbol = new_symbol(AtomKind::integer, "value");
  function_.symbols.push_back({symbol, expr::from_elements({}, {number}, DType::int64, symbol.str())});
  read_symbols_.emplace(number.get(), std::pair(number, symbol));
  return symbol;
}

}  // namespace tensorkiln::graph
