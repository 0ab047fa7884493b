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
constexpr int mantissa_bits = 23, exponent_bias = 127;

/// Adding this to a small float32 rounds it to an integer, which is left in the low bits of the sum.
constexpr double rounder = 0x1.8p23;
/// The first 16 bits of ln 2, whose product with an 8-bit integer is exact.
constexpr double ln2_high = 0x1.62e4p-1;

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
  const PrimExpr nan = make_constant(DType::float32, std::numeric_limits<double>::quiet_NaN());
  return select(gt(x, 0), select(lt(x, infinity), ordinary, x), select(eq(x, 0), -infinity, nan));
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
  constexpr double wide_rounder = 0x1.8p52;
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
    case Op::log10: return cast(DType::float32, log10(cast(DType::float64, x)));
    case Op::sin:
    case Op::cos: return expand_sinusoid(op, x);
    default: return std::nullopt;
  }
}

/// A float32 to one of a few constant powers, or nothing for any other.
std::optional<PrimExpr> expand_power(const PrimExpr& x, double exponent) {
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

std::optional<PrimExpr> expand(const PrimExpr& e) {
  if (e.op() == Op::cast && (is_narrow(e.dtype()) || is_narrow(e.arg(0).dtype())))
    return expand_narrow_cast(e.dtype(), e.arg(0));
  if (const auto quantisation = Quantisation::of(e)) return quantisation->expansion();
  if (e.op() == Op::dot) return expand_dot(e);
  if (info(e.op()).is_approximate && e->args.size() == 1) return expand_function(e.op(), e.arg(0));
  if (e.op() == Op::pow && e.dtype() == DType::float32) {
    if (const auto exponent = as_constant(e.arg(1))) return expand_power(e.arg(0), exponent->to_double());
  }
  return std::nullopt;
}

}  // namespace tensorkiln::expr
