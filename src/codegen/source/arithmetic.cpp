#include "codegen/source/arithmetic.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace tensorkiln::codegen::source {
namespace {

using expr::Op;
using expr::Scalar;
using Operands = std::span<const std::string>;

bool is_hardware_float(DType dtype) { return dtype == DType::float32 || dtype == DType::float64; }

/// For a minimum or a maximum, the comparison that picks its first operand.
const char* symbol_of(Op op) { return op == Op::min ? "<" : op == Op::max ? ">" : info(op).infix; }

std::string infix(Op op, Operands x) { return fmt::format("{} {} {}", x[0], symbol_of(op), x[1]); }

std::string float_arithmetic(Writer& w, Op op, DType dtype, Operands x) {
  const auto call = [&](std::string_view function) {
    return fmt::format("{}{}({})", function, dtype == DType::float32 ? w.dialect().float32_suffix : "",
                       join(x));
  };
  switch (op) {
    case Op::neg: return "-" + x[0];
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::div: return infix(op, x);
    case Op::min:
    case Op::max: return fmt::format("{1} {2} {0} || {1} != {1} ? {1} : {0}", x[0], x[1], symbol_of(op));
    case Op::floormod:
      return fmt::format("{0} != 0 && ({0} < 0) != ({1} < 0) ? {0} + {1} : {0}",
                         w.define(dtype, call("fmod")), x[1]);
    default: return call(info(op).c_name);
  }
}

// OpenCL lets a device flush float32's subnormals, but not float64's. On one that does, float32 is computed
// in float64, and goes there and back by way of its bits where it is small.

bool flushes(const Writer& w, DType dtype) {
  if (dtype != DType::float32 || w.device().has_float32_subnormals) return false;
  if (w.device().has_float64) return true;
  fail(ErrorKind::unsupported,
       "the program computes in float32, whose subnormals {} would flush to zero, and it lacks float64 to "
       "make "
       "up for that",
       w.device().name);
}

std::string widened(Writer& w, const std::string& x) {
  const std::string bits = w.define(DType::uint32, spell_bitcast(w, DType::float32, DType::uint32, x));
  return w.define(DType::float64,
                  fmt::format("({0} & 0x7F800000U) != 0 ? (double){1} : (double)({0} & 0x7FFFFFU) * "
                              "({0} >> 31 != 0 ? -0x1p-149 : 0x1p-149)",
                              bits, x));
}

std::string narrowed(Writer& w, const std::string& value) {
  const std::string x = w.define(DType::float64, value);
  const std::string bits = fmt::format("(u32)rint(fabs({}) * 0x1p149) | (u32)((u64){} >> 63 << 31)", x,
                                       spell_bitcast(w, DType::float64, DType::uint64, x));
  return fmt::format("fabs({0}) < 0x1p-126 ? {1} : (float){0}", x,
                     spell_bitcast(w, DType::uint32, DType::float32, bits));
}

/// OpenCL lets a quotient or a root be three places off, so that floor(6 / 3) may be 1. One step of Newton's
/// method on the remainder, which `fma` gives, rounds it properly.
std::string refined(Writer& w, Op op, Operands x) {
  const std::string rough = w.define(DType::float32, float_arithmetic(w, op, DType::float32, x));
  const std::string step =
      w.define(DType::float32, op == Op::div ? fmt::format("fma(-{0}, {2}, {1}) / {2}", rough, x[0], x[1])
                                             : fmt::format("fma(-{0}, {0}, {1}) / ({0} + {0})", rough, x[0]));
  return fmt::format("{1} != 0 && isfinite({1}) ? {0} + {1} : {0}", rough, step);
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
    default: TK_ASSERT(is_division(op)); return integer_division(w, op, dtype, x[0], x[1]);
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
  if (flushes(w, dtype)) {
    std::vector<std::string> wide;
    for (const std::string& operand : x) wide.push_back(widened(w, operand));
    const std::string result = spell_arithmetic(w, op, DType::float64, wide);
    return expr::is_comparison(op) ? result : narrowed(w, result);
  }
  if (expr::is_comparison(op)) return infix(op, x);
  if (dtype == DType::float32 && (op == Op::div || op == Op::sqrt) && !w.device().has_exact_division)
    return refined(w, op, x);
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
  if (flushes(w, from)) return spell_cast(w, DType::float64, to, widened(w, x));
  if (from == DType::float64 && flushes(w, to)) return narrowed(w, x);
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
