#include "expr/simplify.h"

#include <algorithm>
#include <cmath>

#include "base/narrow_float.h"
#include "expr/build.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::expr {
namespace {

PrimExpr truth(bool value) { return make_constant(DType::bool_, value); }

bool is_number(const PrimExpr& e, int number) {
  const auto value = as_constant(e);
  return value && *value == Scalar::from_int(e.dtype(), number);
}

/// A Dim's arithmetic is exact where int64's wraps, so only Dims far from the ends take part.
bool is_moderate(const Dim& x) {
  return has_coefficients_below(x, 1LL << 31) && terms(x).size() <= 16 &&
         std::ranges::all_of(terms(x), [](const Term& term) { return term.factors.size() <= 8; });
}

PrimExpr simplify_indices(Op op, const Dim& a, const Dim& b) {
  switch (op) {
    case Op::min: return min(a, b);
    case Op::max: return max(a, b);
    case Op::lt: return provably_lt(a, b) ? truth(true) : provably_le(b, a) ? truth(false) : PrimExpr();
    case Op::le: return provably_le(a, b) ? truth(true) : provably_lt(b, a) ? truth(false) : PrimExpr();
    case Op::eq:
    case Op::ne:
      if (a == b) return truth(op == Op::eq);
      return provably_lt(a, b) || provably_lt(b, a) ? truth(op == Op::ne) : PrimExpr();
    default: break;
  }
  if (!is_moderate(a) || !is_moderate(b)) return {};
  // A Dim's quotient by zero is unspecified; an expression's is 0.
  const bool floors = range_of(b).low > 0, truncates = floors && range_of(a).low >= 0;
  if (op == Op::add) return a + b;
  if (op == Op::sub) return a - b;
  // Schedules go on to multiply an index by their tile sizes.
  if (op == Op::mul) {
    const Dim product = a * b;
    return is_moderate(product) ? product : PrimExpr();
  }
  if ((op == Op::floordiv && floors) || (op == Op::div && truncates)) return floordiv(a, b);
  if ((op == Op::floormod && floors) || (op == Op::rem && truncates)) return mod(a, b);
  return {};
}

PrimExpr simplify_unary(Op op, const PrimExpr& x) {
  if ((op == Op::neg || op == Op::bit_not) && x.op() == op) return x.arg(0);
  if (const Dim* index = as_index(x); index != nullptr && is_moderate(*index)) {
    if (op == Op::neg) return -*index;
    if (op == Op::abs) return max(*index, -*index);
  }
  return {};
}

PrimExpr simplify_logic(Op op, const PrimExpr& a, const PrimExpr& b) {
  if (op != Op::bit_and && op != Op::bit_or) return {};
  const int absorbing = op == Op::bit_or ? 1 : 0;
  if (is_number(a, absorbing) || is_number(b, 1 - absorbing) || a.same_as(b)) return a;
  if (is_number(b, absorbing) || is_number(a, 1 - absorbing)) return b;
  return {};
}

PrimExpr simplify_binary(Op op, const PrimExpr& a, const PrimExpr& b) {
  const DType dtype = a.dtype();
  if (a.op() == Op::index && b.op() == Op::index) return simplify_indices(op, a->index, b->index);
  if (dtype == DType::bool_) return simplify_logic(op, a, b);

  if ((op == Op::mul || op == Op::div || op == Op::pow) && is_number(b, 1)) return a;
  if (op == Op::mul && is_number(a, 1)) return b;
  if (op == Op::sub && is_number(b, 0)) return a;
  if ((op == Op::min || op == Op::max) && a.same_as(b)) return a;
  if (is_integer(dtype)) {
    // Not for floats: -0 + 0 is +0.
    if (op == Op::add && is_number(b, 0)) return a;
    if (op == Op::add && is_number(a, 0)) return b;
    if (is_comparison(op) && a.same_as(b)) return truth(op == Op::eq || op == Op::le);
    return {};
  }
  if (op == Op::pow && is_number(b, 2)) return a * a;
  if (const auto divisor = as_constant(b); divisor && op == Op::div) {
    int exponent = 0;
    const bool power_of_two = std::fabs(std::frexp(divisor->to_double(), &exponent)) == 0.5;
    if (power_of_two && std::abs(exponent) < 100) return a * make_constant(dtype, 1 / divisor->to_double());
  }
  return {};
}

/// The bits of precision in a float, or of magnitude in an integer.
int digits_of(DType dtype) {
  if (is_narrow_float(dtype)) return narrow_encoding(dtype).mantissa_bits + 1;
  if (is_float(dtype)) return dtype == DType::float32 ? 24 : 53;
  return dtype == DType::bool_ ? 1 : bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0);
}

}  // namespace

PrimExpr simplify(Op op, const Exprs& operands) {
  if (std::ranges::all_of(operands, [](const PrimExpr& x) { return as_constant(x).has_value(); })) {
    std::vector<Scalar> values;
    for (const PrimExpr& operand : operands) values.push_back(*as_constant(operand));
    return make_constant(evaluate(op, operands[0].dtype(), values));
  }
  if (operands.size() == 1) return simplify_unary(op, operands[0]);
  if (operands.size() == 2) return simplify_binary(op, operands[0], operands[1]);
  return {};
}

bool is_lossless_cast(DType from, DType to) {
  if (from == to) return true;
  // Some of these have too little range for their digits, or no zero.
  if (is_float(to) && !has_element_type(to)) return false;
  if (from == DType::bool_) return true;
  if (to == DType::bool_) return false;
  if (digits_of(to) < digits_of(from)) return false;
  if (is_float(from)) return to == DType::float32 || to == DType::float64;
  return is_float(to) || is_signed_integer(to) || is_unsigned_integer(from);
}

}  // namespace tensorkiln::expr
