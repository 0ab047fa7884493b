// The math functions of floats, as lists that call `ROW(name, description)` for each.
//
// Each is a function of expressions in tensorkiln/te.h, such as `te::erf`, and an array function in
// tensorkiln/ops.h, such as `tensorkiln::erf`. docs/accuracy.md has their error bounds.
#pragma once

// clang-format off

/// Functions of one operand that are primitive operations, with the C library's names and meanings.
#define TENSORKILN_C_MATH_FUNCTIONS(ROW)        \
  ROW(acos, "The inverse cosine.")              \
  ROW(acosh, "The inverse hyperbolic cosine.")  \
  ROW(asin, "The inverse sine.")                \
  ROW(asinh, "The inverse hyperbolic sine.")    \
  ROW(atan, "The inverse tangent.")             \
  ROW(atanh, "The inverse hyperbolic tangent.") \
  ROW(cos, "The cosine.")                       \
  ROW(cosh, "The hyperbolic cosine.")           \
  ROW(erf, "The error function.")               \
  ROW(exp, "The exponential.")                  \
  ROW(expm1, "`exp(x) - 1`, accurate near 0.")  \
  ROW(log, "The natural logarithm.")            \
  ROW(log10, "The logarithm to base 10.")       \
  ROW(log1p, "`log(1 + x)`, accurate near 0.")  \
  ROW(log2, "The logarithm to base 2.")         \
  ROW(sin, "The sine.")                         \
  ROW(sinh, "The hyperbolic sine.")             \
  ROW(tan, "The tangent.")                      \
  ROW(tanh, "The hyperbolic tangent.")

/// All the functions of one operand.
#define TENSORKILN_UNARY_MATH_FUNCTIONS(ROW)    \
  TENSORKILN_C_MATH_FUNCTIONS(ROW)              \
  ROW(rsqrt, "`1 / sqrt(x)`.")                  \
  ROW(sigmoid, "`1 / (1 + exp(-x))`.")          \
  ROW(sqrt, "The square root.")

/// The functions of two operands.
#define TENSORKILN_BINARY_MATH_FUNCTIONS(ROW)                                           \
  ROW(atan2, "The angle of the point whose y is the first operand, and x the second.")  \
  ROW(copysign, "The magnitude of the first operand with the sign of the second.")      \
  ROW(hypot, "The root of the sum of the squares, without overflow.")                   \
  ROW(logaddexp, "The logarithm of the sum of the exponentials, without overflow.")

// clang-format on
