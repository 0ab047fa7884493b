// The primitive operations of the expression language.
#pragma once

#include <cstdint>
#include <string_view>

namespace tensorkiln::expr {

/// `evaluate` in expr/scalar.h defines what the arithmetic operations mean.
enum class Op : std::uint8_t {
  // Leaves.
  constant,   ///< Any dtype but int64, whose constants are `index` nodes.
  index,      ///< A Dim, as an int64.
  parameter,  ///< An operand of the enclosing reducer.

  read,             ///< An element of a tensor; the arguments are its indices.
  reduce,           ///< See `Reduction`.
  checked_index,    ///< (index, extent): the index, or a run-time error if it is outside [0, extent).
  wrapped_index,    ///< The same, but a negative index counts from the end.
  checked_divisor,  ///< An integer, or a run-time error if it is 0.
  select,           ///< (condition, a, b): both a and b may be computed.
  if_then_else,     ///< (condition, a, b): only the branch taken is computed, so it can guard a read.
  make_complex,     ///< (real, imaginary). See expr/complex.h.
  real,             ///< A part of a complex read.
  imag,
  cast,
  bitcast,

  // One operand.
  neg,
  abs,
  bit_not,  ///< Logical for bool.
  // One floating-point operand.
  floor,
  ceil,
  trunc,
  round,  ///< Halves go to the even neighbour.
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  erf,
  sigmoid,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,

  // Two operands of one dtype. Integers wrap, and dividing one by zero gives zero.
  add,
  sub,
  mul,
  div,       ///< Integers round toward zero.
  rem,       ///< Takes the dividend's sign, like `fmod`.
  floordiv,  ///< Integers only.
  floormod,  ///< Takes the divisor's sign.
  min,       ///< NaN if either operand is.
  max,
  pow,  ///< Floating point only.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,   ///< A count outside [0, width) shifts every bit out.
  shift_right,  ///< Arithmetic for signed integers.
  eq,
  ne,
  lt,
  le,

  fma,  ///< a*b + c, rounded once or twice as the target prefers.
};

/// The enumerator's spelling. For `expm1` to `atanh` and `pow` it is also the C library's.
std::string_view op_name(Op op);

constexpr bool is_arithmetic(Op op) { return op >= Op::cast; }
constexpr bool is_float_function(Op op) { return op >= Op::floor && op <= Op::atanh; }
constexpr bool is_comparison(Op op) { return op >= Op::eq && op <= Op::le; }
constexpr bool is_index_check(Op op) { return op == Op::checked_index || op == Op::wrapped_index; }
/// Whether it may fail at run time, and so must be computed only for elements that exist.
constexpr bool is_check(Op op) { return is_index_check(op) || op == Op::checked_divisor; }

}  // namespace tensorkiln::expr
