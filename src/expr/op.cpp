#include "expr/op.h"

#include <algorithm>

namespace tensorkiln::expr {
namespace {

using enum OpInfo::Kind;
using enum OpInfo::Operands;
constexpr int N = OpInfo::variadic;

// clang-format off
#define TK_MATH_ROW(name, description) {Op::name, #name, arithmetic, 1, floats, 16, 16, {}, #name, true},
constexpr OpInfo table[] = {
    // op, name, kind, arity, operands, weight, flops, infix, c_name, is_approximate
    {Op::constant,        "constant",        leaf,       0, any,       0,  0},
    {Op::index,           "index",           leaf,       0, any,       0,  0},
    {Op::parameter,       "parameter",       leaf,       0, any,       0,  0},
    {Op::read,            "read",            special,    N, any,       1,  0},
    {Op::reduce,          "reduce",          special,    N, any,       1,  0},
    {Op::checked_index,   "checked_index",   special,    2, any,       1,  0},
    {Op::wrapped_index,   "wrapped_index",   special,    2, any,       1,  0},
    {Op::checked_divisor, "checked_divisor", special,    1, any,       1,  0},
    {Op::select,          "select",          choice,     3, any,       1,  0},
    {Op::if_then_else,    "if_then_else",    choice,     3, any,       1,  0},
    {Op::make_complex,    "make_complex",    special,    2, any,       1,  0},
    {Op::real,            "real",            special,    1, any,       1,  0},
    {Op::imag,            "imag",            special,    1, any,       1,  0},
    {Op::dot,             "dot",             special,    3, any,       1,  8},
    {Op::cast,            "cast",            conversion, 1, any,       1,  0},
    {Op::bitcast,         "bitcast",         conversion, 1, any,       0,  0},
    {Op::neg,             "neg",             arithmetic, 1, numbers,   1,  1},
    {Op::abs,             "abs",             arithmetic, 1, numbers,   1,  1, {},   "fabs"},
    {Op::bit_not,         "bit_not",         arithmetic, 1, bits,      1,  1},
    {Op::floor,           "floor",           arithmetic, 1, floats,    1,  1, {},   "floor"},
    {Op::ceil,            "ceil",            arithmetic, 1, floats,    1,  1, {},   "ceil"},
    {Op::trunc,           "trunc",           arithmetic, 1, floats,    1,  1, {},   "trunc"},
    {Op::round,           "round",           arithmetic, 1, floats,    1,  1, {},   "rint"},
    {Op::sqrt,            "sqrt",            arithmetic, 1, floats,    6,  1, {},   "sqrt"},
    {Op::sigmoid,         "sigmoid",         arithmetic, 1, floats,   16, 16, {},   {}, true},
    TENSORKILN_C_MATH_FUNCTIONS(TK_MATH_ROW)
    {Op::add,             "add",             arithmetic, 2, numbers,   1,  1, "+"},
    {Op::sub,             "sub",             arithmetic, 2, numbers,   1,  1, "-"},
    {Op::mul,             "mul",             arithmetic, 2, numbers,   1,  1, "*"},
    {Op::div,             "div",             arithmetic, 2, numbers,   6,  1, "/"},
    {Op::rem,             "rem",             arithmetic, 2, numbers,   1,  1, {},   "fmod"},
    {Op::floordiv,        "floordiv",        arithmetic, 2, integers,  1,  1},
    {Op::floormod,        "floormod",        arithmetic, 2, numbers,   1,  1},
    {Op::min,             "min",             arithmetic, 2, any,       1,  1},
    {Op::max,             "max",             arithmetic, 2, any,       1,  1},
    {Op::pow,             "pow",             arithmetic, 2, floats,   16, 16, {},   "pow", true},
    {Op::atan2,           "atan2",           arithmetic, 2, floats,   16, 16, {},   "atan2", true},
    {Op::bit_and,         "bit_and",         arithmetic, 2, bits,      1,  1, "&"},
    {Op::bit_or,          "bit_or",          arithmetic, 2, bits,      1,  1, "|"},
    {Op::bit_xor,         "bit_xor",         arithmetic, 2, bits,      1,  1, "^"},
    {Op::shift_left,      "shift_left",      arithmetic, 2, integers,  1,  1, "<<"},
    {Op::shift_right,     "shift_right",     arithmetic, 2, integers,  1,  1, ">>"},
    {Op::eq,              "eq",              comparison, 2, any,       1,  1, "=="},
    {Op::ne,              "ne",              comparison, 2, any,       1,  1, "!="},
    {Op::lt,              "lt",              comparison, 2, any,       1,  1, "<"},
    {Op::le,              "le",              comparison, 2, any,       1,  1, "<="},
    {Op::fma,             "fma",             arithmetic, 3, numbers,   1,  2, {},   "fma"},
};
#undef TK_MATH_ROW
// clang-format on

static_assert(std::size(table) == static_cast<std::size_t>(Op::count), "each operation needs a row");
static_assert(std::ranges::all_of(table,
                                  [](const OpInfo& row) { return &row - table == static_cast<int>(row.op); }),
              "the rows must be in the order of the enumerators");

}  // namespace

constinit const std::span<const OpInfo> all_ops = table;

}  // namespace tensorkiln::expr
