// Building scalar expressions.
//
// Operands must have one dtype, except that a plain number takes the other operand's. Constants fold, int64
// arithmetic on indices stays a Dim, and no rule changes a result. Arithmetic on a narrow float is done in
// float32 and rounded back. For complex operands, see expr/complex.h.
#pragma once

#include <string_view>

#include "expr/expr.h"

namespace tensorkiln::expr {

PrimExpr make_constant(Scalar value);
/// The number, cast to `dtype`.
PrimExpr make_constant(DType dtype, double value);
template <std::integral T>
PrimExpr make_constant(DType dtype, T value) {
  if (is_complex(dtype)) return make_constant(dtype, static_cast<double>(value));
  return make_constant(Scalar::from_int(dtype, static_cast<std::int64_t>(value)));
}
/// The identities of `max` and `min`: infinities where the dtype has them.
PrimExpr lowest_value(DType dtype);
PrimExpr highest_value(DType dtype);

/// Any operation for which `is_arithmetic` holds.
PrimExpr apply(Op op, Exprs operands);
/// As `Tensor::to` casts.
PrimExpr cast(DType dtype, const PrimExpr& x);
/// Promotes a narrow float to float32, so that a formula is rounded only once, at its end.
DType widen(DType dtype);
PrimExpr widen(const PrimExpr& x);
PrimExpr bitcast(DType dtype, const PrimExpr& x);
PrimExpr select(const PrimExpr& condition, const PrimExpr& a, const PrimExpr& b);
PrimExpr if_then_else(const PrimExpr& condition, const PrimExpr& a, const PrimExpr& b);

/// An int64 in [0, extent), or a run-time error that names `what` ("axis 0 of 'table'") and the current
/// origin.
PrimExpr checked_index(const PrimExpr& index, const Dim& extent, std::string_view what);
/// The same, but -extent to -1 count from the end.
PrimExpr wrapped_index(const PrimExpr& index, const Dim& extent, std::string_view what);
/// The integer, or if it is 0 a run-time error that names `what` ("the divisor of Mod") and the current
/// origin.
PrimExpr checked_divisor(const PrimExpr& divisor, std::string_view what);

/// The node like `e` with other arguments, simplified.
PrimExpr with_args(const PrimExpr& e, Exprs args);

inline PrimExpr operator+(const PrimExpr& a, const PrimExpr& b) { return apply(Op::add, {a, b}); }
inline PrimExpr operator-(const PrimExpr& a, const PrimExpr& b) { return apply(Op::sub, {a, b}); }
inline PrimExpr operator*(const PrimExpr& a, const PrimExpr& b) { return apply(Op::mul, {a, b}); }
inline PrimExpr operator/(const PrimExpr& a, const PrimExpr& b) { return apply(Op::div, {a, b}); }
inline PrimExpr operator&(const PrimExpr& a, const PrimExpr& b) { return apply(Op::bit_and, {a, b}); }
inline PrimExpr operator|(const PrimExpr& a, const PrimExpr& b) { return apply(Op::bit_or, {a, b}); }
inline PrimExpr operator^(const PrimExpr& a, const PrimExpr& b) { return apply(Op::bit_xor, {a, b}); }
inline PrimExpr operator<<(const PrimExpr& a, const PrimExpr& b) { return apply(Op::shift_left, {a, b}); }
inline PrimExpr operator>>(const PrimExpr& a, const PrimExpr& b) { return apply(Op::shift_right, {a, b}); }
inline PrimExpr operator-(const PrimExpr& x) { return apply(Op::neg, {x}); }
inline PrimExpr operator~(const PrimExpr& x) { return apply(Op::bit_not, {x}); }

// Comparisons are named, since `==` on the Dims that convert to expressions asks whether they are the same.
inline PrimExpr eq(const PrimExpr& a, const PrimExpr& b) { return apply(Op::eq, {a, b}); }
inline PrimExpr ne(const PrimExpr& a, const PrimExpr& b) { return apply(Op::ne, {a, b}); }
inline PrimExpr lt(const PrimExpr& a, const PrimExpr& b) { return apply(Op::lt, {a, b}); }
inline PrimExpr le(const PrimExpr& a, const PrimExpr& b) { return apply(Op::le, {a, b}); }
inline PrimExpr gt(const PrimExpr& a, const PrimExpr& b) { return lt(b, a); }
inline PrimExpr ge(const PrimExpr& a, const PrimExpr& b) { return le(b, a); }
/// low <= x < high.
inline PrimExpr in_range(const PrimExpr& x, const PrimExpr& low, const PrimExpr& high) {
  return le(low, x) & lt(x, high);
}

inline PrimExpr minimum(const PrimExpr& a, const PrimExpr& b) { return apply(Op::min, {a, b}); }
inline PrimExpr maximum(const PrimExpr& a, const PrimExpr& b) { return apply(Op::max, {a, b}); }
inline PrimExpr pow(const PrimExpr& a, const PrimExpr& b) { return apply(Op::pow, {a, b}); }
inline PrimExpr fma(const PrimExpr& a, const PrimExpr& b, const PrimExpr& c) {
  return apply(Op::fma, {a, b, c});
}
inline PrimExpr abs(const PrimExpr& x) { return apply(Op::abs, {x}); }
inline PrimExpr floor(const PrimExpr& x) { return apply(Op::floor, {x}); }
inline PrimExpr ceil(const PrimExpr& x) { return apply(Op::ceil, {x}); }
inline PrimExpr round(const PrimExpr& x) { return apply(Op::round, {x}); }
inline PrimExpr is_nan(const PrimExpr& x) { return ne(x, x); }
/// False for integers. A complex number is infinite if either part is.
PrimExpr is_inf(const PrimExpr& x);
/// Whether the sign bit of a float is set, as it is for -0.
PrimExpr signbit(const PrimExpr& x);
/// Of integers, by squaring, which is exact and wraps as multiplication does. A negative power rounds to
/// zero.
PrimExpr integer_power(const PrimExpr& base, const PrimExpr& exponent);
/// Exact at the integers.
PrimExpr exp2(const PrimExpr& x);

// The functions of tensorkiln/math_functions.h. Two operands are floats of one dtype. Zeros, infinities and
// NaN give the C library's results.
#define TK_UNARY(name, description) PrimExpr name(const PrimExpr& x);
#define TK_BINARY(name, description) PrimExpr name(const PrimExpr&, const PrimExpr&);
TENSORKILN_UNARY_MATH_FUNCTIONS(TK_UNARY)
TENSORKILN_BINARY_MATH_FUNCTIONS(TK_BINARY)
#undef TK_BINARY
#undef TK_UNARY

}  // namespace tensorkiln::expr
