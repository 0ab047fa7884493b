// There is no wider type to work in, so some values are held in two parts. Products that must be exact are of
// operands that have been cut short.
#include "expr/expand_float64.h"

#include <bit>
#include <numbers>

#include "expr/approximation.h"
#include "expr/math_coefficients.h"

namespace tensorkiln::expr::float64 {
namespace {

using namespace approximation;
using std::numbers::pi;

const FloatLayout layout(DType::float64);

/// The unevaluated sum of a number and a much smaller one.
struct Pair {
  PrimExpr high, low;
};

/// The rounded sum and its error, if `a` is the larger or the sum is exact.
Pair fast_two_sum(const PrimExpr& a, const PrimExpr& b) {
  const PrimExpr sum = a + b;
  return {sum, (a - sum) + b};
}

/// So many leading bits, and the rest.
Pair split(const PrimExpr& x, int digits = 26) {
  const PrimExpr high =
      bitcast(DType::float64, bitcast(DType::int64, x) & (std::int64_t{-1} << (53 - digits)));
  return {high, x - high};
}

/// The product with a number whose high part has at most 26 bits.
Pair times(const Pair& x, const Pair& factor) {
  const PrimExpr high = split(x.high + x.low).high, low = (x.high - high) + x.low;
  return {high * factor.high, fma(high, factor.low, low * (factor.high + factor.low))};
}

/// The scale is in two halves, so that only the last product overflows or goes subnormal. At the lower limit
/// both are zero, so a masked score meets no subnormal.
PrimExpr exponential(const Pair& x) {
  const double offset = layout.rounder() + layout.bias;
  const PrimExpr clamped = clamp(x.high, -1418, 710);
  const PrimExpr n = fma(clamped, std::numbers::log2e, offset) - offset, half = fma(n, 0.5, offset);
  const auto [r, error] = fast_two_sum(fma(n, -wide_ln2_high, clamped), fma(n, -wide_ln2_low, x.low));
  const auto [leading, rest] = fast_two_sum(make_constant(DType::float64, 1), r);
  const PrimExpr tail = fma(r * r, polynomial(wide_expm1_coefficients, r), rest + error);
  return (leading + tail) * power_of_two(half) * power_of_two(n - (half - offset) + offset);
}

/// log(x) for a positive, finite x, with a relative error of about 2^-64. It is 2 atanh(f/(2 + f)) for the
/// mantissa 1 + f.
Pair precise_log(const PrimExpr& x) {
  const PrimExpr is_subnormal = lt(x, 0x1p-1022);
  const auto [exponent, m] = normalise(select(is_subnormal, x * 0x1p52, x));
  const PrimExpr n = select(is_subnormal, exponent - 52, exponent), f = m - 1, inverse = 1 / (m + 1);
  // The quotient's first part has an exact cube.
  const PrimExpr high = split(f * inverse, 17).high;
  const Pair parts = split(f);
  const PrimExpr low = fma(-high, parts.low, fma(-high, parts.high, fma(high, -2, f))) * inverse;
  const PrimExpr s = high + low, square = s * s, cube = high * high * high,
                 third = split(cube * (2. / 3)).high;
  const PrimExpr rest_of_cube =
      fma(fma(third, -1.5, cube), 2. / 3, low * fma(low * low, 2. / 3, (high + high) * s));
  const Pair first = fast_two_sum(n * wide_ln2_high, high + high), second = fast_two_sum(first.high, third);
  const PrimExpr small = fma(n, wide_ln2_low, fma(low, 2, rest_of_cube) + (first.low + second.low));
  return {second.high, fma(square * square * s, polynomial(wide_log_coefficients, square), small)};
}

}  // namespace

Normalised normalise(const PrimExpr& x) {
  constexpr auto lowest = std::bit_cast<std::int64_t>(std::numbers::sqrt2 / 2);
  const PrimExpr bits = bitcast(DType::int64, x);
  const PrimExpr field = (bits - lowest) & (std::int64_t{-1} << layout.mantissa_bits);
  // AVX2 can neither shift a signed int64 nor convert one.
  const PrimExpr n = cast(DType::int32, bitcast(DType::uint64, field) >> 32) >> (layout.mantissa_bits - 32);
  return {cast(DType::float64, n), bitcast(DType::float64, bits - field)};
}

PrimExpr expand_exp(const PrimExpr& x) { return exponential({x, make_constant(DType::float64, 0)}); }

PrimExpr expand_tanh(const PrimExpr& x) {
  const PrimExpr e = expm1(minimum(abs(x), 20) * 2);
  return with_sign(e / (e + 2), x);
}

PrimExpr expand_erf(const PrimExpr& x) {
  const PrimExpr a = minimum(abs(x), 6), near = fma(a, polynomial(wide_erf_coefficients, a * a), a);
  return with_sign(select(lt(a, 1), near, 1 - exp(polynomial(wide_erfc_coefficients, a - 1))), x);
}

/// 2 atanh(s) for s = f/(2 + f), in which 2s = f - (1 - s) f^2/2.
PrimExpr log_of_normal(const PrimExpr& x, const PrimExpr& scaled_by) {
  const auto [exponent, m] = normalise(x);
  const PrimExpr n = exponent - scaled_by, f = m - 1, s = f / (m + 1), square = s * s, half = f * f * 0.5;
  const PrimExpr series = fma(square, fma(square, polynomial(wide_log_coefficients, square), 2. / 3), half);
  return fma(n, wide_ln2_high, f + (fma(s, series, n * wide_ln2_low) - half));
}

PrimExpr expand_logarithm(Op op, const PrimExpr& x) {
  const auto factor = [](double high, double low) {
    return Pair{make_constant(DType::float64, high), make_constant(DType::float64, low)};
  };
  const auto [high, low] =
      times(precise_log(x), op == Op::log2 ? factor(0x1.7154768p0, -0x1.6a3e80f444178p-27)
                                           : factor(0x1.bcb7b18p-2, -0x1.6c8d78e6acaa4p-29));
  return with_log_limits(x, high + low);
}

PrimExpr power_of_magnitude(const PrimExpr& a, const PrimExpr& y) {
  const Pair logarithm = precise_log(a), z = times(logarithm, split(y));
  const PrimExpr rough = y * with_log_limits(a, logarithm.high), is_in_range = lt(abs(rough), 1000);
  return exponential({select(is_in_range, z.high, rough), select(is_in_range, z.low, 0)});
}

/// x = k pi/2 + r. The first three parts of pi/2 have 33 bits, so up to 2^20 their products with k are exact.
/// Larger arguments are left to the C library.
PrimExpr expand_circular(Op op, const PrimExpr& x) {
  const PrimExpr rounded = fma(x, 2 / pi, layout.rounder()), k = rounded - layout.rounder();
  const Pair second = fast_two_sum(fma(k, -0x1.921fb544p0, x), k * -0x1.0b4611a6p-34),
             third = fast_two_sum(second.high, k * -0x1.3198a2ep-69);
  const PrimExpr &r = third.high, low = fma(k, -0x1.b839a252049c1p-104, second.low + third.low),
                 square = r * r;
  const auto [parabola, error] = fast_two_sum(make_constant(DType::float64, 1), square * -0.5);
  const PrimExpr sine = r + fma(r * square, polynomial(wide_sin_coefficients, square), low * parabola),
                 cosine = parabola + fma(square * square, polynomial(wide_cos_coefficients, square),
                                         fma(-r, low, error));
  const PrimExpr quadrant = bitcast(DType::int64, rounded) + (op == Op::cos ? 1 : 0),
                 is_odd = ne(quadrant & 1, 0);
  const PrimExpr value = select(is_odd, cosine, sine);
  const PrimExpr near = op == Op::tan
                            ? value / select(is_odd, -sine, cosine)
                            : bitcast(DType::float64, bitcast(DType::int64, value) ^ ((quadrant & 2) << 62));
  return if_then_else(gt(abs(x), 0x1p20), by_library(op, {x}),
                      op == Op::cos ? near : select(eq(x, 0), x, near));
}

/// Above tan(pi/8), it is pi/4 + atan((t - 1)/(t + 1)).
PrimExpr small_angle(const PrimExpr& t) {
  constexpr double rest_of_quarter = 0x1.1a62633145c07p-55;
  const PrimExpr is_steep = gt(t, std::numbers::sqrt2 - 1), u = select(is_steep, (t - 1) / (t + 1), t);
  const PrimExpr angle = odd_polynomial(wide_atan_coefficients, u, u * u);
  return select(is_steep, angle + rest_of_quarter + pi / 4, angle);
}

/// The remainder from the nearest multiple is exact, and so is the step from there to the one below.
PrimExpr expand_remainder(const PrimExpr& x, const PrimExpr& y) {
  const PrimExpr a = abs(x), b = abs(y), quotient = round(a / b);
  const Pair parts = split(b);
  const PrimExpr r = fma(-quotient, parts.low, fma(-quotient, parts.high, a));
  return if_then_else(lt(quotient, 0x1p20) & lt(maximum(a, b), 0x1p1000),
                      with_sign(select(lt(r, 0), r + b, r), x), by_library(Op::rem, {x, y}));
}

}  // namespace tensorkiln::expr::float64
