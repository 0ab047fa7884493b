// Vectorisable forms of the math functions. docs/accuracy.md gives their error bounds. A comment describes
// the float32 method, where float64 has one of its own.
#include "expr/expand.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "expr/approximation.h"
#include "expr/dot.h"
#include "expr/expand_casts.h"
#include "expr/expand_float64.h"
#include "expr/math_coefficients.h"
#include "expr/quantise.h"

namespace tensorkiln::expr {
namespace {

using namespace approximation;
using std::numbers::ln2;
using std::numbers::pi;

constexpr int mantissa_bits = 23;
/// The first 16 bits of ln 2, whose product with an 8-bit integer is exact.
constexpr double ln2_high = 0x1.62e4p-1;

/// x + x^2 P(x): the leading term carries no rounding error.
PrimExpr linear_plus(std::span<const double> coefficients, const PrimExpr& x) {
  return fma(x * x, polynomial(coefficients, x), x);
}

/// x = n * `octaves` * ln 2 + `remainder` for the nearest integer n, and `scale` = 2^(n + `shift`).
struct Reduced {
  PrimExpr remainder, scale;
};

Reduced reduce_by_ln2(const PrimExpr& x, int octaves, int shift) {
  const FloatLayout layout(x.dtype());
  const double offset = layout.rounder() + layout.bias + shift, high = is_wide(x) ? wide_ln2_high : ln2_high,
               low = is_wide(x) ? wide_ln2_low : ln2 - ln2_high;
  const PrimExpr rounded = fma(x, 1 / (octaves * ln2), offset);
  const PrimExpr n = rounded - offset;
  return {fma(n, -octaves * low, fma(n, -octaves * high, x)), power_of_two(rounded)};
}

/// exp(r) - 1, for a remainder by one octave.
PrimExpr small_expm1(const PrimExpr& r) {
  return is_wide(r) ? linear_plus(wide_expm1_coefficients, r) : linear_plus(expm1_coefficients, r);
}

/// The square of exp(x/2). That needs only one power of two, and the last product overflows or goes
/// subnormal by itself. At the lower limit the scale is zero, so a masked score meets no subnormal.
PrimExpr expand_exp(const PrimExpr& x) {
  if (is_wide(x)) return float64::expand_exp(x);
  const auto [r, scale] = reduce_by_ln2(clamp(x, -176, 89), 2, 0);
  const PrimExpr root = fma(polynomial(exp_coefficients, r), r, 1) * scale;
  return root * root;
}

/// Half of the result is computed, since the scale would otherwise overflow before the result does.
PrimExpr expand_expm1(const PrimExpr& x) {
  const auto [r, scale] = reduce_by_ln2(is_wide(x) ? clamp(x, -40, 710) : clamp(x, -20, 89), 1, -1);
  const PrimExpr half = fma(scale, small_expm1(r), scale - 0.5);
  return select(lt(abs(x), is_wide(x) ? 0x1p-54 : 0x1p-25), x, half + half);
}

/// e/(e + 1) for e = exp(x), with both scaled by 2^64 so that only the quotient can be subnormal. At the
/// lower limit the scale is zero.
PrimExpr expand_sigmoid(const PrimExpr& x) {
  if (is_wide(x)) {
    const PrimExpr e = exp(-abs(x));
    return select(lt(x, 0), e, 1) / (e + 1);
  }
  const auto [r, scale] = reduce_by_ln2(clamp(x, -132.4, 20), 1, 64);
  const PrimExpr e = fma(scale, small_expm1(r), scale);
  return e / (e + 0x1p64);
}

/// e/(1 - e) for e = (1 - exp(-2x))/2. The signs are arranged so that -0 survives each sum. One constant
/// serves for ln 2, since tanh flattens faster than that error grows.
PrimExpr expand_tanh(const PrimExpr& x) {
  if (is_wide(x)) return float64::expand_tanh(x);
  const FloatLayout layout(x.dtype());
  const double offset = layout.rounder() + layout.bias;
  const PrimExpr clamped = clamp(x, -10, 10), rounded = fma(clamped, -2 / ln2, offset);
  const PrimExpr r = fma(offset - rounded, -ln2 / 2, clamped);
  const PrimExpr scale = power_of_two(rounded);
  const PrimExpr e = fma(scale, linear_plus(tanh_coefficients, r), -fma(scale, 0.5, -0.5));
  return e / (1 - e);
}

/// For a function that magnifies no error in its argument: a product in place of a division by a constant.
PrimExpr without_division(const PrimExpr& x) {
  const auto divisor = x.op() == Op::div ? as_constant(x.arg(1)) : std::nullopt;
  if (!divisor || !std::isnormal(static_cast<float>(1 / divisor->to_double()))) return x;
  return x.arg(0) * (1 / divisor->to_double());
}

/// u/sqrt(pi/4 + u^2) for an odd polynomial u. It reaches exactly 1 and never passes it, and an error in u
/// matters ever less as x grows, so one polynomial covers the whole range.
PrimExpr expand_erf(const PrimExpr& x) {
  if (is_wide(x)) return float64::expand_erf(x);
  const PrimExpr clamped = clamp(without_division(x), -4.5, 4.5), square = clamped * clamped;
  const PrimExpr u = fma(clamped * square, polynomial(erf_coefficients, square), clamped);
  return u / sqrt(fma(u, u, pi / 4));
}

/// log(x) for a normal x that was scaled up by 2^`scaled_by`: x = 2^n (1 + f), with 1 + f near 1.
PrimExpr log_of_normal(const PrimExpr& x, const PrimExpr& scaled_by) {
  if (is_wide(x)) return float64::log_of_normal(x, scaled_by);
  constexpr auto lowest = std::bit_cast<std::int32_t>(std::numbers::sqrt2_v<float> / 2);
  const PrimExpr above = bitcast(DType::int32, x) - lowest;
  const PrimExpr n = cast(DType::float32, above >> mantissa_bits) - scaled_by;
  const PrimExpr f = bitcast(DType::float32, (above & ((1 << mantissa_bits) - 1)) + lowest) - 1;
  return fma(n, ln2_high, fma(n, ln2 - ln2_high, linear_plus(log_coefficients, f)));
}

PrimExpr expand_log(const PrimExpr& x) {
  const FloatLayout layout(x.dtype());
  const PrimExpr subnormal = lt(x, std::ldexp(1.0, 1 - layout.bias)),
                 normal = select(subnormal, x * std::ldexp(1.0, layout.mantissa_bits), x);
  return with_log_limits(
      x, log_of_normal(normal, select(subnormal, make_constant(x.dtype(), layout.mantissa_bits), 0)));
}

/// log(1 + x), corrected to first order for the rounding of that sum.
PrimExpr expand_log1p(const PrimExpr& x) {
  const PrimExpr sum = x + 1;
  return select(eq(sum, 1), x, with_log_limits(sum, log_of_normal(sum, 0) + (x - (sum - 1)) / sum));
}

/// Exact at the powers of two: x = 2^n * m, with m between sqrt(1/2) and sqrt(2).
PrimExpr expand_log2(const PrimExpr& x) {
  if (is_wide(x)) return float64::expand_logarithm(Op::log2, x);
  const PrimExpr is_subnormal = lt(x, 0x1p-126),
                 bits = bitcast(DType::int32, select(is_subnormal, x * 0x1p64, x));
  const PrimExpr above = bits - std::bit_cast<std::int32_t>(std::numbers::sqrt2_v<float> / 2);
  const PrimExpr n = select(lt(0, x) & lt(x, infinity), above >> mantissa_bits, 0);
  const PrimExpr m = bitcast(DType::float32, bits - (n << mantissa_bits));
  return fma(log(m), std::numbers::log2e, cast(DType::float32, select(is_subnormal, n - 64, n)));
}

/// sin(x + `phase` pi) = (-1)^k sin(x - (k - `phase`) pi). Near a zero that difference cancels to 2^-30 or
/// so, which float64 survives for |x| up to 2^24. Larger arguments are left to the C library.
PrimExpr expand_circular(Op op, const PrimExpr& x) {
  if (is_wide(x)) return float64::expand_circular(op, x);
  if (op == Op::tan) return sin(x) / cos(x);
  const double wide_rounder = FloatLayout(DType::float64).rounder();
  constexpr double pi_high = 0x1.921fb54p1, pi_low = 0x1.10b4611a62633p-29;
  const double phase = op == Op::cos ? 0.5 : 0;
  const PrimExpr wide = cast(DType::float64, x);
  const PrimExpr rounded =
      phase == 0 ? fma(wide, 1 / pi, wide_rounder) : fma(wide, 1 / pi, phase) + wide_rounder;
  const PrimExpr turns = rounded - wide_rounder - phase;
  const PrimExpr r = fma(turns, -pi_low, fma(turns, -pi_high, wide));
  const PrimExpr sine = bitcast(DType::uint64, r * polynomial(sin_coefficients, r * r));
  const PrimExpr near = bitcast(DType::float64, sine ^ (bitcast(DType::uint64, rounded) << 63));
  return if_then_else(gt(abs(x), 0x1p24), cast(DType::float32, by_library(op, {wide})),
                      cast(DType::float32, near));
}

/// atan(rise / run), for magnitudes. `ratio` is the smaller over the larger.
PrimExpr slope_angle(const PrimExpr& rise, const PrimExpr& run, const PrimExpr& ratio) {
  const PrimExpr angle =
      is_wide(ratio) ? float64::small_angle(ratio) : odd_polynomial(atan_coefficients, ratio, ratio * ratio);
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
  const PrimExpr sine = select(is_steep, sqrt(square), a);
  const PrimExpr angle = is_wide(x) ? odd_polynomial(wide_asin_coefficients, sine, square)
                                    : odd_polynomial(asin_coefficients, sine, square);
  if (op == Op::asin) return with_sign(select(is_steep, fma(angle, -2, pi / 2), angle), x);
  return select(is_steep, select(lt(x, 0), fma(angle, -2, pi), angle + angle), pi / 2 - with_sign(angle, x));
}

/// From a quarter of exp(|x|), which overflows no sooner than the result.
PrimExpr expand_hyperbolic(Op op, const PrimExpr& x) {
  const PrimExpr a = abs(x);
  const auto [r, scale] = reduce_by_ln2(minimum(a, is_wide(x) ? 710.6 : 89.5), 1, -2);
  const PrimExpr q = fma(scale, small_expm1(r), op == Op::cosh ? scale : scale - 0.25);
  // Past the limits the second term is negligible, and could be subnormal.
  if (op == Op::cosh) return fma(q, 2, 0.125 / minimum(q, 0x1p60));
  const PrimExpr bounded = minimum(q, 0x1p60);
  return select(lt(a, is_wide(x) ? 0x1p-27 : 0x1p-12), x,
                with_sign(fma(q, 2, bounded / fma(bounded, 2, 0.5)), x));
}

/// log1p(`usual`), which for a large `a` is log(2a). There `usual` may have overflowed.
PrimExpr area(const PrimExpr& a, const PrimExpr& usual) {
  const PrimExpr is_large = gt(a, is_wide(a) ? 0x1p60 : 0x1p30);
  return log1p(select(is_large, a, usual)) + select(is_large, make_constant(a.dtype(), ln2), 0);
}

PrimExpr expand_asinh(const PrimExpr& x) {
  const PrimExpr a = abs(x);
  return with_sign(area(a, a + a * a / (1 + sqrt(fma(a, a, 1)))), x);
}

PrimExpr expand_acosh(const PrimExpr& x) {
  const PrimExpr t = x - 1;
  return select(lt(x, 1), not_a_number(x.dtype()), area(x, t + sqrt(fma(t, t, t + t))));
}

PrimExpr expand_atanh(const PrimExpr& x) {
  const PrimExpr a = abs(x);
  return with_sign(log1p((a + a) / (1 - a)) * 0.5, x);
}

/// The natural logarithm of a positive, finite float32, as a float64 with a relative error of 2e-12. It is
/// the series of 2 atanh((m - 1)/(m + 1)), for x = 2^n m.
PrimExpr wide_log(const PrimExpr& x) {
  constexpr double series[] = {2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13};
  const auto [n, m] = float64::normalise(cast(DType::float64, x));
  const PrimExpr s = (m - 1) / (m + 1);
  return fma(n, ln2, s * polynomial(series, s * s));
}

/// Exact at the powers of ten.
PrimExpr expand_log10(const PrimExpr& x) {
  if (is_wide(x)) return float64::expand_logarithm(Op::log10, x);
  return with_log_limits(x, cast(DType::float32, wide_log(x) * std::numbers::log10e));
}

/// exp(y log(a)) in float64, so that a power that float32 can hold exactly comes out exactly.
PrimExpr power_of_magnitude(const PrimExpr& a, const PrimExpr& y) {
  if (is_wide(a)) return float64::power_of_magnitude(a, y);
  constexpr double series[] = {1,        1,        1. / 2,    1. / 6,     1. / 24,
                               1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880};
  const FloatLayout layout(DType::float64);
  const double offset = layout.rounder() + layout.bias;
  const PrimExpr logarithm =
      select(gt(a, 0) & lt(a, infinity), wide_log(a), cast(DType::float64, select(eq(a, 0), -infinity, a)));
  const PrimExpr z = clamp(cast(DType::float64, y) * logarithm, -110, 90), rounded = fma(z, 1 / ln2, offset);
  return cast(DType::float32, polynomial(series, fma(rounded - offset, -ln2, z)) * power_of_two(rounded));
}

/// With the special cases of the C standard.
PrimExpr expand_any_power(const PrimExpr& x, const PrimExpr& y) {
  const PrimExpr a = abs(x), is_whole = eq(floor(y), y), is_odd = is_whole & ne(floor(y * 0.5), y * 0.5);
  const PrimExpr is_one = eq(y, 0) | eq(x, 1) | (eq(a, 1) & is_whole);
  const PrimExpr magnitude = select(is_one, 1, power_of_magnitude(a, y));
  const PrimExpr has_none = lt(x, 0) & lt(a, infinity) & ~is_whole;
  return select(has_none, not_a_number(x.dtype()), select(is_odd, with_sign(magnitude, x), magnitude));
}

/// Up to a quotient of 2^28, float64 finds its whole part, and the product with that, exactly.
PrimExpr expand_remainder(const PrimExpr& x, const PrimExpr& y) {
  if (is_wide(x)) return float64::expand_remainder(x, y);
  const PrimExpr a = cast(DType::float64, x), b = cast(DType::float64, y),
                 quotient = apply(Op::trunc, {a / b});
  return if_then_else(lt(abs(quotient), 0x1p28) & lt(abs(y), infinity),
                      with_sign(abs(cast(DType::float32, fma(-quotient, b, a))), x),
                      cast(DType::float32, by_library(Op::rem, {a, b})));
}

/// The function `op` of a float32 or a float64.
std::optional<PrimExpr> expand_function(Op op, const PrimExpr& x) {
  switch (op) {
    case Op::exp: return expand_exp(x);
    case Op::expm1: return expand_expm1(x);
    case Op::sigmoid: return expand_sigmoid(x);
    case Op::tanh: return expand_tanh(x);
    case Op::erf: return expand_erf(x);
    case Op::log: return expand_log(x);
    case Op::log1p: return expand_log1p(x);
    case Op::log2: return expand_log2(x);
    case Op::log10: return expand_log10(x);
    case Op::sin:
    case Op::cos:
    case Op::tan: return expand_circular(op, x);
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

/// One of a few constant powers, or nothing for any other. In float64, only those that round once.
std::optional<PrimExpr> expand_power(const PrimExpr& x, const PrimExpr& y) {
  const auto constant = as_constant(y);
  if (!constant) return std::nullopt;
  const double exponent = constant->to_double();
  if (is_wide(x) && exponent != -1 && exponent != 0.5) return std::nullopt;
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
  if ((e.dtype() != DType::float32 && !is_wide(e)) || is_by_library(e)) return std::nullopt;
  if (info(e.op()).is_approximate && e->args.size() == 1) return expand_function(e.op(), e.arg(0));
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
