#include "expr/op.h"

#include <array>

namespace tensorkiln::expr {

std::string_view op_name(Op op) {
  // .kiln files store these, so none may change.
  static constexpr auto names = std::to_array<std::string_view>({"constant",
                                                                 "index",
                                                                 "parameter",
                                                                 "read",
                                                                 "reduce",
                                                                 "checked_index",
                                                                 "wrapped_index",
                                                                 "checked_divisor",
                                                                 "select",
                                                                 "if_then_else",
                                                                 "make_complex",
                                                                 "real",
                                                                 "imag",
                                                                 "cast",
                                                                 "bitcast",
                                                                 "neg",
                                                                 "abs",
                                                                 "bit_not",
                                                                 "floor",
                                                                 "ceil",
                                                                 "trunc",
                                                                 "round",
                                                                 "sqrt",
                                                                 "exp",
                                                                 "expm1",
                                                                 "log",
                                                                 "log1p",
                                                                 "erf",
                                                                 "sigmoid",
                                                                 "sin",
                                                                 "cos",
                                                                 "tan",
                                                                 "asin",
                                                                 "acos",
                                                                 "atan",
                                                                 "sinh",
                                                                 "cosh",
                                                                 "tanh",
                                                                 "asinh",
                                                                 "acosh",
                                                                 "atanh",
                                                                 "add",
                                                                 "sub",
                                                                 "mul",
                                                                 "div",
                                                                 "rem",
                                                                 "floordiv",
                                                                 "floormod",
                                                                 "min",
                                                                 "max",
                                                                 "pow",
                                                                 "bit_and",
                                                                 "bit_or",
                                                                 "bit_xor",
                                                                 "shift_left",
                                                                 "shift_right",
                                                                 "eq",
                                                                 "ne",
                                                                 "lt",
                                                                 "le",
                                                                 "fma"});
  static_assert(names.size() == static_cast<std::size_t>(Op::fma) + 1);
  return names[static_cast<std::size_t>(op)];
}

}  // namespace tensorkiln::expr
