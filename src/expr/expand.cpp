// Vectorisable forms of the math functions. docs/accuracy.md gives their error bounds.
//
// Every formula here holds whether `fma` rounds once or twice. `minimum` and `maximum` keep a NaN, and so
// does the polynomial that follows them, so a NaN needs no select of its own.
#include "expr/expand.h"

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "expr/build.h"
#include "expr/dot.h"
#include "expr/expand_casts.h"
#include "expr/math_coefficients.h"
#include "expr/quantise.h"

namespace tensorkiln::expr {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr int mantissa_bits = 23, exponent_bias = 127, wide_mantissa_bits = 52, wide_exponent_bias = 1023;

/// Adding this to a small float32 rounds it to an integer, which is left in the low bits of the sum.
constexpr double rounder = 0x1.8p23, wide_rounder = 0x1.8p52;
/// The first 16 bits of ln 2, whose product with an 8-bit integer is exact.
constexpr double ln2_high = 0x1.62e4p-1;

PrimExpr not_a_number() { return make_constant(DType::float32, std::numeric_limits<double>::quiet_NaN()); }

PrimExpr clamp(const PrimExpr& x, double low, double high) { return minimum(maximum(x, low), high); }

PrimExpr polynomial(std::span<const double> coefficients, const PrimExpr& x) {
  if (coefficients.size() == 1) return make_constant(x.dtype(), coefficients[0]);
  return fma(polynomial(coefficients.subspan(1), x), x, coefficients[0]);
}

/// x + x^2 P(x): the leading term carries no rounding error.
PrimExpr linear_plus(std::span<const double> coefficients, const PrimExpr& x) {
  return fma(x * x, polynomial(coefficients, x), x);
}

/// 2^(k - 127) from `rounder` + k, for k from 1 to 254. For k = 0 it is zero.
PrimExpr power_of_two(const PrimExpr& rounded) {
  return bitcast(DType::float32, bitcast(DType::int32, rounded) << mantissa_bits);
}

/// x = n * `octaves` * ln 2 + `remainder` for the nearest integer n, and `scale` = 2^(n + `shift`).
struct Reduced {
  PrimExpr remainder, scale;
};

Reduced reduce_by_ln2(const PrimExpr& x, int octaves, int shift) {
  const double offset = rounder + exponent_bias + shift;
  const PrimExpr rounded = fma(x, 1 / (octaves * ln2), offset);
  const PrimExpr n = rounded - offset;
  return {fma(n, octaves * (ln2_high - ln2), fma(n, -octaves * ln2_high, x)), power_of_two(rounded)};
}

/// The square of exp(x/2). That needs only one power of two, and the last product overflows or goes
/// subnormal by itself. At the lower limit the scale is zero, so a masked score meets no subnormal.
PrimExpr expand_exp(const PrimExpr& x) {
  const auto [r, scale] = reduce_by_ln2(clamp(x, -176, 89), 2, 0);
  const PrimExpr root = fma(polynomial(exp_coefficients, r), r, 1) * scale;
  return root * root;
}

/// Half of the result is computed, since the scale would otherwise overflow before the result does.
PrimExpr expand_expm1(const PrimExpr& x) {
  const auto [r, scale] = reduce_by_ln2(clamp(x, -20, 89), 1, -1);
  const PrimExpr half = fma(scale, linear_plus(expm1_coefficients, r), scale - 0.5);
  return select(lt(abs(x), 0x1p-25), x, half + half);
}

/// e/(e + 1) for e = exp(x), with both scaled by 2^64 so that only the quotient can be subnormal. At the
/// lower limit the scale is zero.
PrimExpr expand_sigmoid(const PrimExpr& x) {
  const auto [r, scale] = reduce_by_ln2(clamp(x, -132.4, 20), 1, 64);
  const PrimExpr e = fma(scale, linear_plus(expm1_coefficients, r), scale);
  return e / (e + 0x1p64);
}

/// e/(1 - e) for e = (1 - exp(-2x))/2. The signs are arranged so that -0 survives each sum. One constant
/// serves for ln 2, since tanh flattens faster than that error grows.
PrimExpr expand_tanh(const PrimExpr& x) {
  const PrimExpr clamped = clamp(x, -10, 10);
  const PrimExpr rounded = fma(clamped, -2 / ln2, rounder + exponent_bias);
  const PrimExpr r = fma((rounder + exponent_bias) - rounded, -ln2 / 2, clamped);
  const PrimExpr scale = power_of_two(rounded);
  const PrimExpr e = fma(scale, linear_plus(tanh_coefficients, r), -fma(scale, 0.5, -0.5));
  return e / (1 - e);
}

/// u/sqrt(pi/4 + u^2) for an odd polynomial u. It reaches exactly 1 and never passes it, and an error in u
/// matters ever less as x grows, so one polynomial covers the whole range.
PrimExpr expand_erf(const PrimExpr& x) {
  const PrimExpr clamped = clamp(x, -4.5, 4.5), square = clamped * clamped;
  const PrimExpr u = fma(clamped * square, polynomial(erf_coefficients, square), clamped);
  return u / sqrt(fma(u, u, pi / 4));
}

/// log(x) for a normal x that was scaled up by 2^`scaled_by`: x = 2^n (1 + f), with 1 + f near 1.
PrimExpr log_of_normal(const PrimExpr& x, const PrimExpr& scaled_by) {
  constexpr auto lowest = std::bit_cast<std::int32_t>(std::numbers::sqrt2_v<float> / 2);
  const PrimExpr above = bitcast(DType::int32, x) - lowest;
  const PrimExpr n = cast(DType::float32, above >> mantissa_bits) - scaled_by;
  const PrimExpr f = bitcast(DType::float32, (above & ((1 << mantissa_bits) - 1)) + lowest) - 1;
  return fma(n, ln2_high, fma(n, ln2 - ln2_high, linear_plus(log_coefficients, f)));
}

/// `ordinary` where x is positive and finite, and otherwise log(x).
PrimExpr with_log_limits(const PrimExpr& x, const PrimExpr& ordinary) {
  return select(gt(x, 0), select(lt(x, infinity), ordinary, x), select(eq(x, 0), -infinity, not_a_number()));
}

PrimExpr expand_log(const PrimExpr& x) {
  const PrimExpr subnormal = lt(x, 0x1p-126);
  const PrimExpr scaled_by = select(subnormal, make_constant(DType::float32, 23), 0);
  return with_log_limits(x, log_of_normal(select(subnormal, x * 0x1p23, x), scaled_by));
}

/// log(1 + x), corrected to first order for the rounding of that sum.
PrimExpr expand_log1p(const PrimExpr& x) {
  const PrimExpr sum = x + 1;
  return select(eq(sum, 1), x, with_log_limits(sum, log_of_normal(sum, 0) + (x - (sum - 1)) / sum));
}

/// Exact at the powers of two: x = 2^n * m, with m between sqrt(1/2) and sqrt(2).
PrimExpr expand_log2(const PrimExpr& x) {
  const PrimExpr is_subnormal = lt(x, 0x1p-126),
                 bits = bitcast(DType::int32, select(is_subnormal, x * 0x1p64, x));
  const PrimExpr above = bits - std::bit_cast<std::int32_t>(std::numbers::sqrt2_v<float> / 2);
  const PrimExpr n = select(lt(0, x) & lt(x, infinity), above >> mantissa_bits, 0);
  const PrimExpr m = bitcast(DType::float32, bits - (n << mantissa_bits));
  return fma(log(m), std::numbers::log2e, cast(DType::float32, select(is_subnormal, n - 64, n)));
}

/// sin(x + `phase` pi) = (-1)^k sin(x - (k - `phase`) pi). Near a zero that difference cancels to 2^-30 or
/// so, which float64 survives for |x| up to 2^24. Larger arguments are left to the C library.
PrimExpr expand_sinusoid(Op op, const PrimExpr& x) {
  constexpr double pi_high = 0x1.921fb54p1, pi_low = 0x1.10b4611a62633p-29;
  const double phase = op == Op::cos ? 0.5 : 0;
  const PrimExpr wide = cast(DType::float64, x);
  const PrimExpr rounded =
      phase == 0 ? fma(wide, 1 / pi, wide_rounder) : fma(wide, 1 / pi, phase) + wide_rounder;
  const PrimExpr turns = rounded - wide_rounder - phase;
  const PrimExpr r = fma(turns, -pi_low, fma(turns, -pi_high, wide));
  const PrimExpr sine = bitcast(DType::uint64, r * polynomial(sin_coefficients, r * r));
  const PrimExpr near = bitcast(DType::float64, sine ^ (bitcast(DType::uint64, rounded) << 63));
  return if_then_else(gt(abs(x), 0x1p24), cast(DType::float32, apply(op, {wide})),
                      cast(DType::float32, near));
}

/// `magnitude`, whose sign bit must be clear unless it is a NaN, with that of `sign`.
PrimExpr with_sign(const PrimExpr& magnitude, const PrimExpr& sign) {
  const PrimExpr bit = bitcast(DType::uint32, sign) & 0x80000000U;
  return bitcast(DType::float32, bitcast(DType::uint32, magnitude) | bit);
}

/// x + x^3 P(x^2).
PrimExpr odd_polynomial(std::span<const double> coefficients, const PrimExpr& x, const PrimExpr& square) {
  return fma(x * square, polynomial(coefficients, square), x);
}

/// atan(rise / run), for magnitudes. `ratio` is the smaller over the larger.
PrimExpr slope_angle(const PrimExpr& rise, const PrimExpr& run, const PrimExpr& ratio) {
  const PrimExpr angle = odd_polynomial(atan_coefficients, ratio, ratio * ratio);
  return select(gt(rise, run), pi / 2 - angle, angle);
}

PrimExpr expand_atan(const PrimExpr& x) {
  const PrimExpr a = abs(x);
  return with_sign(slope_angle(a, make_constant(x.dtype(), 1), select(gt(a, 1), 1 / a, a)), x);
}

PrimExpr expand_atan2(const PrimExpr& y, const PrimExpr& x) {
  const PrimExpr rise = abs(y), run = abs(x);
  // Two zeros, or two infinities, have no quotient.
  const PrimExpr ratio =
      select(eq(rise, run), cast(x.dtype(), gt(run, 0)), minimum(rise, run) / maximum(rise, run));
  const PrimExpr angle = slope_angle(rise, run, ratio);
  return with_sign(select(signbit(x), pi - angle, angle), y);
}

/// Above 1/2, acos(a) = 2 asin(sqrt((1 - a)/2)).
PrimExpr expand_arc(Op op, const PrimExpr& x) {
  const PrimExpr a = abs(x), is_steep = gt(a, 0.5), square = select(is_steep, fma(a, -0.5, 0.5), a * a);
  const PrimExpr angle = odd_polynomial(asin_coefficients, select(is_steep, sqrt(square), a), square);
  if (op == Op::asin) return with_sign(select(is_steep, fma(angle, -2, pi / 2), angle), x);
  return select(is_steep, select(lt(x, 0), fma(angle, -2, pi), angle + angle), pi / 2 - with_sign(angle, x));
}

/// From a quarter of exp(|x|), which overflows no sooner than the result.
PrimExpr expand_hyperbolic(Op op, const PrimExpr& x) {
  const PrimExpr a = abs(x);
  const auto [r, scale] = reduce_by_ln2(minimum(a, 89.5), 1, -2);
  const PrimExpr q = fma(scale, linear_plus(expm1_coefficients, r), op == Op::cosh ? scale : scale - 0.25);
  // Past the limits the second term is negligible, and could be subnormal.
  if (op == Op::cosh) return fma(q, 2, 0.125 / minimum(q, 0x1p60));
  const PrimExpr bounded = minimum(q, 0x1p60);
  return select(lt(a, 0x1p-12), x, with_sign(fma(q, 2, bounded / fma(bounded, 2, 0.5)), x));
}

/// log1p(`usual`), which for a large `a` is log(2a). There `usual` may have overflowed.
PrimExpr area(const PrimExpr& a, const PrimExpr& usual) {
  const PrimExpr is_large = gt(a, 0x1p30);
  return log1p(select(is_large, a, usual)) + select(is_large, make_constant(a.dtype(), ln2), 0);
}

PrimExpr expand_asinh(const PrimExpr& x) {
  const PrimExpr a = abs(x);
  return with_sign(area(a, a + a * a / (1 + sqrt(fma(a, a, 1)))), x);
}

PrimExpr expand_acosh(const PrimExpr& x) {
  const PrimExpr t = x - 1;
  return select(lt(x, 1), not_a_number(), area(x, t + sqrt(fma(t, t, t + t))));
}

PrimExpr expand_atanh(const PrimExpr& x) {
  const PrimExpr a = abs(x);
  return with_sign(log1p((a + a) / (1 - a)) * 0.5, x);
}

/// The natural logarithm of a positive, finite float32, as a float64 with a relative error of 2e-12. It is
/// the series of 2 atanh((m - 1)/(m + 1)), for x = 2^n m.
PrimExpr wide_log(const PrimExpr& x) {
  constexpr auto lowest = std::bit_cast<std::int64_t>(std::numbers::sqrt2 / 2);
  constexpr double series[] = {2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13};
  const PrimExpr bits = bitcast(DType::int64, cast(DType::float64, x));
  const PrimExpr exponent = (bits - lowest) & (std::int64_t{-1} << wide_mantissa_bits);
  const PrimExpr m = bitcast(DType::float64, bits - exponent), s = (m - 1) / (m + 1);
  // AVX2 can neither shift a signed int64 nor convert one.
  const PrimExpr n = cast(DType::int32, bitcast(DType::uint64, exponent) >> 32) >> (wide_mantissa_bits - 32);
  return fma(cast(DType::float64, n), ln2, s * polynomial(series, s * s));
}

/// exp(y log(a)) in float64, so that a power that float32 can hold exactly comes out exactly.
PrimExpr wide_power(const PrimExpr& a, const PrimExpr& y) {
  constexpr double series[] = {1,        1,        1. / 2,    1. / 6,     1. / 24,
                               1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880};
  constexpr double offset = wide_rounder + wide_exponent_bias;
  const PrimExpr logarithm =
      select(gt(a, 0) & lt(a, infinity), wide_log(a), cast(DType::float64, select(eq(a, 0), -infinity, a)));
  const PrimExpr z = clamp(cast(DType::float64, y) * logarithm, -110, 90), rounded = fma(z, 1 / ln2, offset);
  const PrimExpr scale = bitcast(DType::float64, bitcast(DType::int64, rounded) << wide_mantissa_bits);
  return cast(DType::float32, polynomial(series, fma(rounded - offset, -ln2, z)) * scale);
}

/// With the special cases of the C standard.
PrimExpr expand_any_power(const PrimExpr& x, const PrimExpr& y) {
  const PrimExpr a = abs(x), is_whole = eq(floor(y), y), is_odd = is_whole & ne(floor(y * 0.5), y * 0.5);
  const PrimExpr is_one = eq(y, 0) | eq(x, 1) | (eq(a, 1) & is_whole);
  const PrimExpr magnitude = select(is_one, 1, wide_power(a, y));
  const PrimExpr has_none = lt(x, 0) & lt(a, infinity) & ~is_whole;
  return select(has_none, not_a_number(), select(is_odd, with_sign(magnitude, x), magnitude));
}

/// Up to a quotient of 2^28, float64 finds its whole part, and the product with that, exactly.
PrimExpr expand_remainder(const PrimExpr& x, const PrimExpr& y) {
  const PrimExpr a = cast(DType::float64, x), b = cast(DType::float64, y),
                 quotient = apply(Op::trunc, {a / b});
  return if_then_else(lt(abs(quotient), 0x1p28) & lt(abs(y), infinity),
                      with_sign(abs(cast(DType::float32, fma(-quotient, b, a))), x),
                      cast(DType::float32, apply(Op::rem, {a, b})));
}

/// For a function that magnifies no error in its argument: a product in place of a division by a constant.
PrimExpr without_division(const PrimExpr& x) {
  const auto divisor = x.op() == Op::div ? as_constant(x.arg(1)) : std::nullopt;
  if (!divisor || !std::isnormal(static_cast<float>(1 / divisor->to_double()))) return x;
  return x.arg(0) * (1 / divisor->to_double());
}

/// The function `op` of a float32 or float64, or nothing if it is left to the C library.
std::optional<PrimExpr> expand_function(Op op, const PrimExpr& x) {
  if (x.dtype() == DType::float64) {
    if (op != Op::sigmoid) return std::nullopt;
    const PrimExpr e = exp(-abs(x));
    return select(lt(x, 0), e, 1) / (e + 1);
  }
  switch (op) {
    case Op::exp: return expand_exp(x);
    case Op::expm1: return expand_expm1(x);
    case Op::sigmoid: return expand_sigmoid(x);
    case Op::tanh: return expand_tanh(x);
    case Op::erf: return expand_erf(without_division(x));
    case Op::log: return expand_log(x);
    case Op::log1p: return expand_log1p(x);
    case Op::log2: return expand_log2(x);
    // Exact at the powers of ten.
    case Op::log10: return with_log_limits(x, cast(DType::float32, wide_log(x) * std::numbers::log10e));
    case Op::sin:
    case Op::cos: return expand_sinusoid(op, x);
    case Op::tan: return sin(x) / cos(x);
    case Op::atan: return expand_atan(x);
    case Op::asin:
    case Op::acos: return expand_arc(op, x);
    case Op::sinh:
    case Op::cosh: return expand_hyperbolic(op, x);
    case Op::asinh: return expand_asinh(x);
    case Op::acosh: return expand_acosh(x);
    case Op::atanh: return expand_atanh(x);
    default: return std::nullopt;
  }
}

/// A float32 to one of a few constant powers, or nothing for any other.
std::optional<PrimExpr> expand_power(const PrimExpr& x, const PrimExpr& y) {
  const auto constant = as_constant(y);
  if (!constant) return std::nullopt;
  const double exponent = constant->to_double();
  if (exponent == 3) return x * x * x;
  if (exponent == 4) return (x * x) * (x * x);
  if (exponent == -1) return 1 / x;
  // The reciprocal comes first, since x * x overflows where the result is still a subnormal.
  if (exponent == -2) return (1 / x) * (1 / x);
  if (exponent != 0.5 && exponent != -0.5) return std::nullopt;
  // Unlike sqrt, pow gives +0 for -0 and infinity for -infinity.
  const PrimExpr root = abs(select(eq(x, -infinity), x, sqrt(x)));
  return exponent > 0 ? root : 1 / root;
}

}  // namespace

bool has_simple_exponent(const PrimExpr& power) {
  return expand_power(power.arg(0), power.arg(1)).has_value();
}

std::optional<PrimExpr> expand(const PrimExpr& e) {
  if (e.op() == Op::cast && (is_narrow(e.dtype()) || is_narrow(e.arg(0).dtype())))
    return expand_narrow_cast(e.dtype(), e.arg(0));
  if (const auto quantisation = Quantisation::of(e)) return quantisation->expansion();
  if (e.op() == Op::dot) return expand_dot(e);
  if (info(e.op()).is_approximate && e->args.size() == 1) return expand_function(e.op(), e.arg(0));
  if (e.dtype() != DType::float32) return std::nullopt;
  if (e.op() == Op::atan2) return expand_atan2(e.arg(0), e.arg(1));
  if (e.op() == Op::rem) return expand_remainder(e.arg(0), e.arg(1));
  if (e.op() == Op::floormod) {
    const PrimExpr &divisor = e.arg(1), r = expand_remainder(e.arg(0), divisor);
    return select(ne(r, 0) & ne(lt(r, 0), lt(divisor, 0)), r + divisor, r);
  }
  if (e.op() != Op::pow) return std::nullopt;
  const auto simple = expand_power(e.arg(0), e.arg(1));
  return simple ? simple : expand_any_power(e.arg(0), e.arg(1));
}

}  // namespace tensorkiln::expr
