#include "codegen/source/arithmetic.h"

#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "expr/printer.h"

namespace tensorkiln::codegen::source {
namespace {

using expr::Op;
using expr::Scalar;
using Operands = std::span<const std::string>;

bool is_hardware_float(DType dtype) { return dtype == DType::float32 || dtype == DType::float64; }

/// For a minimum or a maximum, the comparison that picks its first operand.
const char* symbol_of(Op op) { return op == Op::min ? "<" : op == Op::max ? ">" : expr::infix_spelling(op); }

std::string infix(Op op, Operands x) { return fmt::format("{} {} {}", x[0], symbol_of(op), x[1]); }

std::string float_arithmetic(Writer& w, Op op, DType dtype, Operands x) {
  const auto call = [&](std::string_view function) {
    return fmt::format("{}{}({})", function, dtype == DType::float32 ? w.dialect().float32_suffix : "",
                       join(x));
  };
  switch (op) {
    case Op::neg: return "-" + x[0];
    case Op::abs: return call("fabs");
    case Op::round: return call("rint");
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::div: return infix(op, x);
    case Op::min:
    case Op::max: return fmt::format("{1} {2} {0} || {1} != {1} ? {1} : {0}", x[0], x[1], symbol_of(op));
    case Op::rem: return call("fmod");
    case Op::floormod:
      return fmt::format("{0} != 0 && ({0} < 0) != ({1} < 0) ? {0} + {1} : {0}",
                         w.define(dtype, call("fmod")), x[1]);
    default: return call(op_name(op));
  }
}

/// Signed overflow is undefined in C, and small types are promoted to a signed one.
const char* wrapping_type(DType dtype) { return itemsize(dtype) == 8 ? "u64" : "u32"; }

std::string negated(Writer& w, DType dtype, const std::string& x) {
  return fmt::format("({})(0 - ({}){})", w.type(dtype), wrapping_type(dtype), x);
}

std::string integer_division(Writer& w, Op op, DType dtype, const std::string& a, const std::string& b) {
  const bool is_quotient = op == Op::div || op == Op::floordiv;
  if (!is_signed_integer(dtype))
    return fmt::format("{1} == 0 ? 0 : {0} {2} {1}", a, b, is_quotient ? "/" : "%");
  // A CPU traps on x / 0 and on lowest / -1, so those divide by 1 and are put right afterwards.
  const std::string divisor = w.define(dtype, fmt::format("{0} == 0 || {0} == -1 ? 1 : {0}", b));
  std::string result = fmt::format("{} {} {}", a, is_quotient ? "/" : "%", divisor);
  if (op == Op::floordiv || op == Op::floormod) {
    result += fmt::format(" + ({0} % {1} != 0 && ({0} < 0) != ({1} < 0) ? {2} : 0)", a, divisor,
                          is_quotient ? "-1" : divisor);
  }
  if (!is_quotient) return result;
  return fmt::format("{0} == 0 ? 0 : {0} == -1 ? {1} : {2}", b, negated(w, dtype, a), result);
}

std::string integer_arithmetic(Writer& w, Op op, DType dtype, Operands x) {
  const char* const wide = wrapping_type(dtype);
  const std::int64_t width = 8 * itemsize(dtype);
  switch (op) {
    case Op::neg: return negated(w, dtype, x[0]);
    case Op::abs:
      return is_signed_integer(dtype) ? fmt::format("{0} < 0 ? {1} : {0}", x[0], negated(w, dtype, x[0]))
                                      : x[0];
    case Op::bit_not: return (dtype == DType::bool_ ? "!" : "~") + x[0];
    case Op::add:
    case Op::sub:
    case Op::mul: return fmt::format("({0}){1} {2} ({0}){3}", wide, x[0], symbol_of(op), x[1]);
    case Op::fma: return fmt::format("({0}){1} * ({0}){2} + ({0}){3}", wide, x[0], x[1], x[2]);
    case Op::min:
    case Op::max: return fmt::format("{1} {2} {0} ? {1} : {0}", x[0], x[1], symbol_of(op));
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor: return infix(op, x);
    case Op::shift_left: return fmt::format("({0}){2} < {3} ? ({0}){1} << {2} : 0", wide, x[0], x[1], width);
    case Op::shift_right:
      if (!is_signed_integer(dtype)) return fmt::format("{1} < {2} ? {0} >> {1} : 0", x[0], x[1], width);
      return fmt::format("{1} >> (({0}){2} < {3} ? {2} : {4})", wide, x[0], x[1], width, width - 1);
    default:
      TK_ASSERT(op >= Op::div && op <= Op::floormod);
      return integer_division(w, op, dtype, x[0], x[1]);
  }
}

/// Truncates and saturates, and NaN gives 0.
std::string float_to_integer(Writer& w, DType from, DType to, const std::string& x) {
  const bool is_signed = is_signed_integer(to);
  const double limit = std::ldexp(1, bit_width(to) - (is_signed ? 1 : 0)), lowest = is_signed ? -limit : 0;
  const auto number = [&](DType dtype, double value) {
    return spell_constant(w, Scalar::from_double(dtype, value));
  };
  return fmt::format("{0} != {0} ? 0 : {0} >= {1} ? {2} : {0} <= {3} ? {4} : ({5}){0}", x,
                     number(from, limit), number(to, limit), number(from, lowest), number(to, lowest),
                     w.type(to));
}

}  // namespace

std::string spell_constant(Writer& w, Scalar value) {
  const DType dtype = value.dtype;
  if (dtype == DType::bool_) return value.bits != 0 ? "true" : "false";
  const std::string_view type = w.type(dtype);
  const std::string bits = fmt::format("0x{:X}U{}", value.bits, itemsize(dtype) == 8 ? "L" : "");
  if (!is_hardware_float(dtype)) {
    const bool is_plain = !is_narrow(dtype) && value.to_int() == static_cast<std::int16_t>(value.to_int());
    return fmt::format("(({}){})", type, is_plain && value.bits >> 63 == 0 ? value.str() : bits);
  }
  const double number = value.to_double();
  const bool is_single = dtype == DType::float32;
  if (number != 0 && !(is_single ? std::isnormal(static_cast<float>(number)) : std::isnormal(number)))
    return fmt::format("{}({})", w.dialect().from_bits[is_single ? 0 : 1], bits);
  // These are the fewest digits that give the same number back.
  std::string digits = value.str();
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  if (is_single) digits += "f";
  return std::signbit(number) ? "(" + digits + ")" : digits;
}

std::string spell_arithmetic(Writer& w, Op op, DType dtype, Operands x) {
  TK_ASSERT(!is_narrow(dtype));
  if (expr::is_comparison(op)) return infix(op, x);
  return is_float(dtype) ? float_arithmetic(w, op, dtype, x) : integer_arithmetic(w, op, dtype, x);
}

bool converts_half(const Dialect& dialect, DType from, DType to) {
  return !dialect.half_conversions.empty() && std::min(from, to) == DType::float16 &&
         std::max(from, to) == DType::float32;
}

std::string spell_cast(Writer& w, DType from, DType to, const std::string& x) {
  if (converts_half(w.dialect(), from, to)) {
    return fmt::format("{}_half({})", to == DType::float16 ? "to" : "from", x);
  }
  TK_ASSERT(!is_narrow(from) && !is_narrow(to));
  if (to == DType::bool_) return x + " != 0";
  if (is_float(from) && !is_float(to)) return float_to_integer(w, from, to, x);
  return fmt::format("({}){}", w.type(to), x);
}

std::string spell_bitcast(Writer& w, DType from, DType to, const std::string& x) {
  const std::size_t size = itemsize(from) == 8 ? 1 : 0;
  if (is_hardware_float(to)) return fmt::format("{}({})", w.dialect().from_bits[size], x);
  if (is_hardware_float(from)) return fmt::format("{}({})", w.dialect().to_bits[size], x);
  return x;
}

}  // namespace tensorkiln::codegen::source
