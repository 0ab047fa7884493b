// Floats go through float32, which holds each narrow float exactly. The bits are handled as int32,
// since x86 compares only signed vectors.
#include "expr/expand_casts.h"

#include <cmath>

#include "base/narrow_float.h"
#include "expr/build.h"
#include "expr/simplify.h"

namespace tensorkiln::expr {
namespace {

constexpr int single_mantissa_bits = 23, single_min_exponent = -126;
constexpr std::int32_t single_nan = 0x7FC00000, single_smallest_normal = 1 << single_mantissa_bits;
constexpr std::int32_t single_infinity = 0x7F800000, single_magnitude = 0x7FFFFFFF;

/// A narrow float's encoding, and how it lines up with float32's.
struct Format : NarrowEncoding {
  explicit Format(DType dtype)
      : NarrowEncoding(narrow_encoding(dtype)),
        storage(itemsize(dtype) == 1 ? DType::uint8 : DType::uint16),
        sign_shift(32 - bit_width(dtype)),
        dropped(single_mantissa_bits - mantissa_bits),
        rebias((min_exponent - single_min_exponent) << single_mantissa_bits) {}

  DType storage;
  int sign_shift;
  int dropped;          ///< The mantissa bits that float32 has and this has not.
  std::int32_t rebias;  ///< The difference between the exponent fields of one number, in place in a float32.
};

PrimExpr bits_of(const PrimExpr& single) { return bitcast(DType::int32, single); }

PrimExpr decode(const PrimExpr& x) {
  const Format format(x.dtype());
  const PrimExpr stored = cast(DType::int32, bitcast(format.storage, x));
  if (x.dtype() == DType::bfloat16) return bitcast(DType::float32, stored << format.dropped);

  if (format.is_exponent_only()) {
    const PrimExpr power = maximum(stored << single_mantissa_bits, single_smallest_normal / 2);
    return bitcast(DType::float32, select(eq(stored, format.nan), single_nan, power));
  }

  const PrimExpr code = stored & (format.sign - 1), aligned = code << format.dropped;
  const PrimExpr subnormal =
      cast(DType::float32, code) * std::ldexp(1.0, format.min_exponent - format.mantissa_bits);
  const PrimExpr finite =
      select(lt(code, 1 << format.mantissa_bits), bits_of(subnormal), aligned + format.rebias);
  PrimExpr magnitude = finite, sign = stored & format.sign;
  if (format.nan == 0) {
    sign = select(lt(stored, format.sign), make_constant(DType::int32, 0), format.sign);
  } else if (format.has_negative_zero()) {
    magnitude = select(lt(code, format.overflow), finite, aligned | single_infinity);
  } else {
    magnitude = select(eq(stored, format.nan), single_nan, finite);
  }
  return bitcast(DType::float32, magnitude | (sign << format.sign_shift));
}

PrimExpr encode_exponent(const Format& format, const PrimExpr& bits) {
  // Ties go up. The smallest power is one of float32's subnormals, so the tie above it is not at half a unit.
  constexpr std::int32_t half = single_smallest_normal / 2;
  const PrimExpr code = select(lt(bits, half + half / 2), 0, (bits + half) >> single_mantissa_bits);
  return select(in_range(bits, 1, single_infinity), code, format.nan);
}

PrimExpr encode(DType dtype, const PrimExpr& single) {
  const Format format(dtype);
  const PrimExpr bits = bits_of(single), magnitude = bits & single_magnitude;
  if (format.is_exponent_only()) return bitcast(dtype, cast(format.storage, encode_exponent(format, bits)));
  // Add just under half a unit, or exactly half to an odd code. A carry moves into the exponent.
  const std::int32_t under_half = (1 << (format.dropped - 1)) - 1;
  const PrimExpr odd = (magnitude >> format.dropped) & 1;
  PrimExpr code = (magnitude + (under_half - format.rebias) + odd) >> format.dropped;
  if (dtype != DType::bfloat16) {
    // This number's last place is the smallest narrow subnormal, so adding it rounds to a multiple of that.
    const PrimExpr rounder =
        make_constant(DType::float32, std::ldexp(1.0, format.min_exponent + format.dropped));
    const PrimExpr size = bitcast(DType::float32, magnitude);
    code = select(lt(size, std::ldexp(1.0, format.min_exponent)), bits_of(size + rounder) - bits_of(rounder),
                  minimum(code, format.overflow));
  }
  const PrimExpr is_nan = gt(magnitude, single_infinity);
  code = select(is_nan, format.nan, code);
  PrimExpr sign = (bits >> format.sign_shift) & format.sign;
  if (format.nan == 0) sign = select(is_nan, sign ^ format.sign, sign);
  if (!format.has_negative_zero()) sign = select(eq(code, 0), 0, sign);
  return bitcast(dtype, cast(format.storage, code | sign));
}

/// As an int32.
PrimExpr decode_integer(const PrimExpr& x) {
  const int width = bit_width(x.dtype());
  const PrimExpr stored = cast(DType::int32, bitcast(DType::uint8, x));
  return is_signed_integer(x.dtype()) ? (stored << (32 - width)) >> (32 - width)
                                      : stored & ((1 << width) - 1);
}

PrimExpr encode_integer(DType dtype, const PrimExpr& x) {
  const int mask = (1 << bit_width(dtype)) - 1, lowest = is_signed_integer(dtype) ? ~(mask / 2) : 0;
  PrimExpr whole = cast(DType::int32, x);
  if (is_float(x.dtype())) whole = minimum(maximum(whole, lowest), lowest + mask);
  return bitcast(dtype, cast(DType::uint8, whole & mask));
}

// Rounding to odd truncates, and sets the last bit if anything was lost. Rounding that result again, to two
// bits fewer or more, is the same as rounding the original once.

PrimExpr round_double_to_odd(const PrimExpr& x) {
  const PrimExpr nearest = cast(DType::float32, x), back = cast(DType::float64, nearest);
  const PrimExpr truncated = bits_of(nearest) - cast(DType::int32, gt(abs(back), abs(x)));
  return bitcast(DType::float32, truncated | cast(DType::int32, ne(back, x)));
}

/// A float32 that rounds to the same value of the narrow `dtype` as x does.
PrimExpr stand_in(DType dtype, const PrimExpr& x) {
  if (x.dtype() == DType::float64) return round_double_to_odd(x);
  // An integer that float32 rounds is past the range of most narrow floats.
  if (largest_finite(dtype) < 0x1p23F || is_lossless_cast(x.dtype(), DType::float32))
    return cast(DType::float32, x);
  return stand_in(dtype, round_integer_to_odd(x));
}

}  // namespace

PrimExpr round_integer_to_odd(const PrimExpr& x) {
  const bool wide = itemsize(x.dtype()) == 8;
  const DType dtype = wide ? DType::float64 : DType::float32;
  const int digits = wide ? 53 : 24, excess = (wide ? 64 : 32) - digits;
  const PrimExpr low = make_constant(x.dtype(), (1 << excess) - 1), nearest = cast(dtype, x);
  const PrimExpr odd = (x | ((x & low) + low)) & ~low;
  return select(lt(abs(nearest), std::ldexp(1.0, digits)), nearest, cast(dtype, odd));
}

PrimExpr expand_narrow_cast(DType dtype, const PrimExpr& x) {
  if (is_narrow(x.dtype())) {
    const PrimExpr wide = is_float(x.dtype()) ? decode(x) : decode_integer(x);
    return is_narrow(dtype) ? expand_narrow_cast(dtype, wide) : cast(dtype, wide);
  }
  return is_float(dtype) ? encode(dtype, stand_in(dtype, x)) : encode_integer(dtype, x);
}

}  // namespace tensorkiln::expr
