// The primitive operations of the expression language.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tensorkiln/math_functions.h"

namespace tensorkiln::expr {

/// Each has a row in the table of expr/op.cpp, and the order means nothing. `evaluate` in expr/scalar.h
/// defines what the arithmetic ones compute, and `expand` in expr/expand.h serves targets with no instruction
/// for one.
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
  dot,  ///< (sum, a, b): see expr/dot.h. Only loop nests have it.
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
  sigmoid,
#define TK_ENUMERATOR(name, description) name,
  TENSORKILN_C_MATH_FUNCTIONS(TK_ENUMERATOR)
#undef TK_ENUMERATOR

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
  atan2,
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

  count,  ///< Not an operation, but how many there are.
};

struct OpInfo {
  enum class Kind : std::uint8_t {
    leaf,
    special,     ///< A read, a reduction, a check, a dot product or a part of a complex number.
    choice,      ///< `select` and `if_then_else`.
    conversion,  ///< From one operand, to the dtype that the node names.
    arithmetic,  ///< From operands of one dtype, to that dtype.
    comparison,  ///< From operands of one dtype, to bool.
  };
  /// The real dtypes that arithmetic or a comparison takes. `numbers` excludes bool, and `bits` the floats.
  enum class Operands : std::uint8_t { any, numbers, integers, bits, floats };
  static constexpr int variadic = -1;

  Op op;
  std::string_view name;  ///< The enumerator's spelling, which .kiln files store.
  Kind kind;
  int arity;
  Operands operands = Operands::any;
  int weight = 1;                ///< Roughly how many additions it costs.
  int flops = 0;                 ///< What a profile counts for it.
  const char* infix = nullptr;   ///< C's operator for it, if any.
  const char* c_name = nullptr;  ///< The C library's function for it on doubles, if any.
  bool is_approximate = false;   ///< Whether generated code may be a few ULPs from the rounded result.
};

/// In the order of the enumerators.
extern const std::span<const OpInfo> all_ops;
inline const OpInfo& info(Op op) { return all_ops[static_cast<std::size_t>(op)]; }

inline std::string_view op_name(Op op) { return info(op).name; }
inline int weight_of(Op op) { return info(op).weight; }
inline bool is_choice(Op op) { return info(op).kind == OpInfo::Kind::choice; }
inline bool is_comparison(Op op) { return info(op).kind == OpInfo::Kind::comparison; }
/// Whether `apply` builds it: arithmetic or a comparison.
inline bool is_arithmetic(Op op) { return info(op).kind == OpInfo::Kind::arithmetic || is_comparison(op); }
inline bool is_conversion(Op op) { return info(op).kind == OpInfo::Kind::conversion; }
/// A quotient or a remainder.
constexpr bool is_division(Op op) {
  return op == Op::div || op == Op::rem || op == Op::floordiv || op == Op::floormod;
}
constexpr bool is_index_check(Op op) { return op == Op::checked_index || op == Op::wrapped_index; }
/// Whether it may fail at run time, and so must be computed only for elements that exist.
constexpr bool is_check(Op op) { return is_index_check(op) || op == Op::checked_divisor; }

}  // namespace tensorkiln::expr
