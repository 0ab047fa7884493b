// Scalar expressions: numbers, arithmetic, comparison and choice.
#include <algorithm>
#include <limits>

#include <ostream>
#include "base/error.h"
#include "base/narrow_float.h"
#include "expr/build.h"
#include "expr/complex.h"
#include "expr/printer.h"
#include "expr/traverse.h"
#include "frontends/te/promotion.h"
#include "frontends/te/state.h"

namespace tensorkiln::te {
namespace {

using detail::as_condition;
using detail::combine;
using detail::derive;
using detail::Domain;
using detail::state_of;
using detail::Typing;
using expr::Op;

PrimExpr compare(Op op, PrimExpr a, PrimExpr b) {
  // An index is not narrowed to be compared, so the answer is exact.
  for (const auto& [index, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    if (state_of(*index).typing == Typing::index && is_integer(other->dtype()))
      *index = index->astype(DType::int64);
  }
  return combine({a, b}, Domain::any, op);
}

PrimExpr join_conditions(const Exprs& conditions, Op op, std::string_view what) {
  expr::PrimExpr result = expr::make_constant(DType::bool_, op == Op::bit_and);
  for (const PrimExpr& condition : conditions)
    result = expr::apply(op, {result, as_condition(condition, what)});
  return derive(result, conditions);
}

/// `~condition` as a conjunction, for one that is a disjunction.
expr::PrimExpr none_holds(const expr::PrimExpr& condition, int depth = 12) {
  const Op op = condition.op();
  if (op == Op::bit_or && depth > 0)
    return none_holds(condition.arg(0), depth - 1) & none_holds(condition.arg(1), depth - 1);
  if ((op != Op::lt && op != Op::le) || !is_integer(condition.arg(0).dtype())) return ~condition;
  return (op == Op::lt ? expr::le : expr::lt)(condition.arg(1), condition.arg(0));
}

PrimExpr choice(Op op, const PrimExpr& condition, PrimExpr a, const PrimExpr& b) {
  // The result is no literal, so it must have a dtype of its own.
  if (state_of(a).typing == Typing::number && state_of(b).typing == Typing::number) a = a.astype(a.dtype());
  const auto [values, typing] = detail::promote(Exprs{a, b}, Domain::any);
  const auto build = op == Op::select ? expr::select : expr::if_then_else;
  const expr::PrimExpr test = as_condition(condition, expr::op_name(op));
  // The passes know padding by one form: the read first, under a conjunction of bounds.
  const bool is_padding =
      test.op() == Op::bit_or && !test->has_read && !values[0]->has_read && values[1]->has_read;
  return derive(
      is_padding ? build(none_holds(test), values[1], values[0]) : build(test, values[0], values[1]),
      Exprs{condition, a, b}, typing);
}

PrimExpr extreme(DType dtype, int sign) {
  if (is_complex(dtype)) fail(ErrorKind::type, "{} has no least or greatest value", dtype_name(dtype));
  if (!is_float(dtype)) return derive(sign < 0 ? expr::lowest_value(dtype) : expr::highest_value(dtype), {});
  const double largest = dtype == DType::float64   ? std::numeric_limits<double>::max()
                         : dtype == DType::float32 ? std::numeric_limits<float>::max()
                                                   : largest_finite(dtype);
  return derive(expr::make_constant(dtype, sign * largest), {});
}

}  // namespace

PrimExpr::PrimExpr(std::complex<double> value)
    : PrimExpr(derive(expr::make_complex(value.real(), value.imag()), {}, Typing::number)) {}

PrimExpr PrimExpr::number(bool value) { return derive(expr::make_constant(DType::bool_, value), {}); }
PrimExpr PrimExpr::number(std::int64_t value) { return derive(value, {}, Typing::number); }
PrimExpr PrimExpr::number(double value) { return derive(value, {}, Typing::number); }

PrimExpr PrimExpr::number(std::uint64_t value) {
  if (value <= std::numeric_limits<std::int64_t>::max()) return number(static_cast<std::int64_t>(value));
  return derive(expr::make_constant(expr::Scalar{DType::uint64, value}), {});
}

DType PrimExpr::dtype() const { return detail::settled(*this).dtype(); }

PrimExpr PrimExpr::astype(DType dtype) const {
  const expr::PrimExpr& x = api::unwrap(*this);
  // A cast would look at the real part alone.
  const bool is_truth = dtype == DType::bool_ && is_complex(x.dtype());
  return derive(is_truth ? expr::ne(x, 0) : expr::cast(dtype, x), {this, 1});
}

std::optional<std::int64_t> PrimExpr::as_integer() const {
  const auto value = expr::as_constant(api::unwrap(*this));
  if (!value || !is_integer(value->dtype) || (value->dtype == DType::uint64 && value->to_int() < 0))
    return std::nullopt;
  return value->to_int();
}

bool PrimExpr::same_as(const PrimExpr& other) const { return api::unwrap(*this).same_as(api::unwrap(other)); }

std::string PrimExpr::str() const {
  if (defined() && state_->tensor.defined())
    return fmt::format("{}[{}]", state_->tensor.name(), join(state_->indices, "][", &PrimExpr::str));
  // Whether a check is needed is not known until the expression is part of a tensor.
  return expr::to_string(expr::rewrite(api::unwrap(*this), [](const expr::PrimExpr& e) {
    return e.op() == expr::Op::checked_index ? e.arg(0) : e;
  }));
}

std::ostream& operator<<(std::ostream& out, const PrimExpr& e) { return out << e.str(); }
std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << tensor.str(); }

PrimExpr constant(const PrimExpr& number, DType dtype) {
  const expr::PrimExpr &given = api::unwrap(number), value = expr::cast(dtype, given);
  const auto before = expr::as_constant(given), after = expr::as_constant(value);
  if (before && is_integer(before->dtype) && is_integer(dtype) && before->to_double() != after->to_double())
    fail(ErrorKind::overflow, "const: {} does not fit in {}", before->str(), dtype_name(dtype));
  return derive(value, {&number, 1});
}

PrimExpr operator-(const PrimExpr& x) { return combine({x}, Domain::numbers, Op::neg); }
PrimExpr operator~(const PrimExpr& x) { return combine({x}, Domain::any, Op::bit_not); }
PrimExpr operator!(const PrimExpr& x) { return derive(~as_condition(x, "not"), {&x, 1}); }

PrimExpr operator+(const PrimExpr& a, const PrimExpr& b) { return combine({a, b}, Domain::numbers, Op::add); }
PrimExpr operator-(const PrimExpr& a, const PrimExpr& b) { return combine({a, b}, Domain::numbers, Op::sub); }
PrimExpr operator*(const PrimExpr& a, const PrimExpr& b) { return combine({a, b}, Domain::numbers, Op::mul); }
PrimExpr operator<<(const PrimExpr& a, const PrimExpr& b) {
  return combine({a, b}, Domain::numbers, Op::shift_left);
}
PrimExpr operator>>(const PrimExpr& a, const PrimExpr& b) {
  return combine({a, b}, Domain::numbers, Op::shift_right);
}
PrimExpr operator&(const PrimExpr& a, const PrimExpr& b) { return combine({a, b}, Domain::any, Op::bit_and); }
PrimExpr operator|(const PrimExpr& a, const PrimExpr& b) { return combine({a, b}, Domain::any, Op::bit_or); }
PrimExpr operator^(const PrimExpr& a, const PrimExpr& b) { return combine({a, b}, Domain::any, Op::bit_xor); }

PrimExpr operator/(const PrimExpr& a, const PrimExpr& b) {
  return combine({a, b}, Domain::numbers, [&](const expr::Exprs& x) {
    if (is_integer(x[0].dtype())) {
      fail(ErrorKind::type,
           "`/` is ambiguous for the integers {} and {}; write // or te.floordiv to round down, te.truncdiv "
           "to round toward zero, or cast one with .astype(\"float32\")",
           a.str(), b.str());
    }
    return x[0] / x[1];
  });
}

PrimExpr operator%(const PrimExpr& a, const PrimExpr& b) { return floormod(a, b); }
PrimExpr floormod(const PrimExpr& a, const PrimExpr& b) {
  return combine({a, b}, Domain::numbers, Op::floormod);
}
PrimExpr truncmod(const PrimExpr& a, const PrimExpr& b) { return combine({a, b}, Domain::numbers, Op::rem); }
PrimExpr div(const PrimExpr& a, const PrimExpr& b) { return combine({a, b}, Domain::numbers, Op::div); }
PrimExpr truncdiv(const PrimExpr& a, const PrimExpr& b) { return trunc(div(a, b)); }

PrimExpr floordiv(const PrimExpr& a, const PrimExpr& b) {
  return combine({a, b}, Domain::numbers, [](const expr::Exprs& x) {
    return is_integer(x[0].dtype()) ? expr::apply(Op::floordiv, x) : expr::floor(x[0] / x[1]);
  });
}

PrimExpr power(const PrimExpr& a, const PrimExpr& b) {
  return combine({a, b}, Domain::numbers, [&](const expr::Exprs& x) {
    if (!is_integer(x[0].dtype())) return expr::pow(x[0], x[1]);
    const auto exponent = b.as_integer();
    if (!exponent || *exponent < 0) {
      fail(ErrorKind::type,
           "power: the exponent of an integer must be a constant that is not negative, but is {}; "
           "cast the base with .astype(\"float32\")",
           b.str());
    }
    return expr::integer_power(x[0], expr::make_constant(DType::int64, *exponent));
  });
}

PrimExpr operator==(const PrimExpr& a, const PrimExpr& b) { return compare(Op::eq, a, b); }
PrimExpr operator!=(const PrimExpr& a, const PrimExpr& b) { return compare(Op::ne, a, b); }
PrimExpr operator<(const PrimExpr& a, const PrimExpr& b) { return compare(Op::lt, a, b); }
PrimExpr operator<=(const PrimExpr& a, const PrimExpr& b) { return compare(Op::le, a, b); }
PrimExpr operator>(const PrimExpr& a, const PrimExpr& b) { return b < a; }
PrimExpr operator>=(const PrimExpr& a, const PrimExpr& b) { return b <= a; }

PrimExpr operator&&(const PrimExpr& a, const PrimExpr& b) { return all({a, b}); }
PrimExpr operator||(const PrimExpr& a, const PrimExpr& b) { return any({a, b}); }
PrimExpr all(const Exprs& conditions) { return join_conditions(conditions, Op::bit_and, "all"); }
PrimExpr any(const Exprs& conditions) { return join_conditions(conditions, Op::bit_or, "any"); }

PrimExpr if_then_else(const PrimExpr& condition, const PrimExpr& a, const PrimExpr& b) {
  return choice(Op::if_then_else, condition, a, b);
}

PrimExpr select(const PrimExpr& condition, const PrimExpr& a, const PrimExpr& b) {
  return choice(Op::select, condition, a, b);
}

PrimExpr min_value(DType dtype) { return extreme(dtype, -1); }
PrimExpr max_value(DType dtype) { return extreme(dtype, 1); }

}  // namespace tensorkiln::te
