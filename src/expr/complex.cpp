// The inverse functions and tanh follow Kahan, "Branch cuts for complex elementary functions" (1987).
// Zeros, infinities and NaN give the results of C's Annex G, which are those of the array API standard.
#include "expr/complex.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "base/error.h"
#include "expr/build.h"

namespace tensorkiln::expr {
namespace {

constexpr double half_pi = std::numbers::pi / 2;

struct Parts {
  PrimExpr re, im;
};

Parts parts_of(const PrimExpr& z) { return {real_part(z), imag_part(z)}; }

PrimExpr number(const PrimExpr& like, double value) { return make_constant(like.dtype(), value); }

Parts choose(const PrimExpr& condition, const Parts& a, const Parts& b) {
  return {select(condition, a.re, b.re), select(condition, a.im, b.im)};
}

Parts times_i(const Parts& z) { return {-z.im, z.re}; }
Parts over_i(const Parts& z) { return {z.im, -z.re}; }

bool is_single(const PrimExpr& x) { return x.dtype() == DType::float32; }
PrimExpr either_exceeds(const Parts& z, double limit) { return gt(abs(z.re), limit) | gt(abs(z.im), limit); }

/// A power of two that takes `z` away from both ends of the range, where |z| would overflow or lose bits.
PrimExpr safe_scale(const Parts& z) {
  return select(either_exceeds(z, 0x1p100), 0x1p-64,
                select(either_exceeds(z, 0x1p-100), number(z.re, 1), 0x1p64));
}

Parts multiply(const Parts& a, const Parts& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/// Smith's method, which never squares the divisor. Its sums of two parts are kept finite by halving.
Parts divide(const Parts& numerator, const Parts& divisor) {
  const double limit = is_single(numerator.re) ? std::numeric_limits<float>::max() / 2
                                               : std::numeric_limits<double>::max() / 2;
  const auto is_huge = [&](const Parts& z) { return gt(maximum(abs(z.re), abs(z.im)), limit); };
  const PrimExpr factor = select(is_huge(numerator) | is_huge(divisor), 0.5, number(numerator.re, 1));
  const auto scaled = [&](const Parts& z) { return Parts{z.re * factor, z.im * factor}; };
  // Dividing both by i puts the divisor's larger part first.
  const PrimExpr turn = lt(abs(divisor.re), abs(divisor.im));
  const Parts a = scaled(choose(turn, over_i(numerator), numerator));
  const Parts b = scaled(choose(turn, over_i(divisor), divisor));
  const PrimExpr ratio = b.im / b.re, size = b.re + b.im * ratio;
  return choose(eq(b.re, 0), {a.re / abs(b.re), a.im / abs(b.im)},
                {(a.re + a.im * ratio) / size, (a.im - a.re * ratio) / size});
}

/// `wave`, a sine or a cosine, times `growth`, which for a large `x` is `share * exp(x)`. The product may be
/// finite where that is not.
PrimExpr amplified(const PrimExpr& wave, const PrimExpr& growth, const PrimExpr& x, const PrimExpr& share) {
  const PrimExpr root = exp(x / 4);
  const PrimExpr product =
      select(gt(x, is_single(x) ? 88 : 709), wave * root * share * root * root * root, wave * growth);
  return select(eq(wave, 0) & ~le(x, 88), wave * copysign(number(x, 1), share), product);
}

Parts exponential(const Parts& z) {
  const PrimExpr size = exp(z.re), one = number(size, 1), cosine = cos(z.im);
  const Parts general = {amplified(cosine, size, z.re, one), amplified(sin(z.im), size, z.re, one)};
  return choose(is_inf(z.re) & is_nan(cosine), {size, copysign(size * 0, z.im)}, general);
}

Parts exponential_less_one(const Parts& z) {
  const Parts whole = exponential(z);
  const PrimExpr sine = sin(z.im / 2);
  return {select(gt(abs(z.re), 1), whole.re - 1, expm1(z.re) * cos(z.im) - 2 * sine * sine), whole.im};
}

PrimExpr log_magnitude(const Parts& z) {
  const PrimExpr factor = safe_scale(z);
  constexpr double shift = 64 * std::numbers::ln2;
  return log(hypot(z.re * factor, z.im * factor)) +
         select(lt(factor, 1), shift, select(gt(factor, 1), -shift, number(factor, 0)));
}

/// The logarithm of `z`, given |z|^2 - 1 in a form that does not cancel near the unit circle.
Parts logarithm(const Parts& z, const PrimExpr& excess) {
  return {select(gt(excess, -0.5) & lt(excess, 1.25), log1p(excess) / 2, log_magnitude(z)),
          atan2(z.im, z.re)};
}

Parts logarithm(const Parts& z) {
  const PrimExpr large = maximum(abs(z.re), abs(z.im)), small = minimum(abs(z.re), abs(z.im));
  return logarithm(z, (large - 1) * (large + 1) + small * small);
}

Parts square_root(const Parts& z) {
  // Scaling by powers of 4 is exact, and keeps the sum clear of both ends of the range.
  const PrimExpr is_large = gt(maximum(abs(z.re), abs(z.im)), 1);
  const PrimExpr factor = select(is_large, 0.25, number(z.re, 0x1p60));
  const PrimExpr x = abs(z.re) * factor;
  const PrimExpr large = sqrt((x + hypot(x, z.im * factor)) / 2) * select(is_large, 2, number(x, 0x1p-30));
  const PrimExpr small = select(eq(large, 0), large, abs(z.im) / large / 2);
  const Parts root = choose(lt(z.re, 0), {small, large}, {large, small});
  return choose(is_inf(z.im), {abs(z.im), z.im}, {root.re, copysign(root.im, z.im)});
}

/// cosh(x) cos(y) + i sinh(x) sin(y), or for the sine the same with the hyperbolic functions swapped.
Parts hyperbolic(const Parts& z, bool is_sine) {
  const PrimExpr cosine = cos(z.im), sine = sin(z.im), half = number(z.re, 0.5);
  const PrimExpr cosh = expr::cosh(z.re), sinh = expr::sinh(z.re);
  const auto even = [&](const PrimExpr& wave) { return amplified(wave, cosh, abs(z.re), half); };
  const auto odd = [&](const PrimExpr& wave) {
    return select(eq(z.re, 0) & is_nan(wave), z.re, amplified(wave, sinh, abs(z.re), copysign(half, z.re)));
  };
  const PrimExpr is_wild = is_inf(z.re) & is_nan(cosine);
  if (is_sine) return {select(is_wild, sinh, odd(cosine)), even(sine)};
  return {select(is_wild, cosh, even(cosine)), odd(sine)};
}

Parts hyperbolic_tangent(const Parts& z) {
  const PrimExpr t = tan(z.im), s = sinh(z.re);
  const PrimExpr beta = 1 + t * t, size = 1 + beta * s * s;
  const PrimExpr fading =
      select(is_inf(z.re) & is_nan(t), copysign(number(t, 0), z.im), 4 * t / beta * exp(-2 * abs(z.re)));
  // From 20 on, the real part rounds to 1 even in float64.
  return choose(
      gt(abs(z.re), 20) & (is_inf(z.re) | ~is_nan(t)), {copysign(number(t, 1), z.re), fading},
      {select(eq(z.re, 0), z.re, beta * sqrt(1 + s * s) * s / size), select(eq(z.im, 0), z.im, t / size)});
}

// Where 1 is lost beside z^2, the inverse sines and cosines are forms of log(2z). That cannot overflow, and
// gives their values at infinity.

PrimExpr is_far(const Parts& z) { return either_exceeds(z, 0x1p28); }
PrimExpr log_of_twice(const Parts& z) { return log_magnitude(z) + std::numbers::ln2; }

Parts arc_sine(const Parts& z) {
  const Parts a = square_root({1 - z.re, -z.im}), b = square_root({1 + z.re, z.im});
  const PrimExpr run = select(is_far(z), abs(z.im), a.re * b.re - a.im * b.im);
  const PrimExpr height = select(is_far(z), log_of_twice(z), asinh(a.re * b.im - a.im * b.re));
  return {select(eq(z.re, 0), z.re, atan2(z.re, run)), copysign(height, z.im)};
}

Parts arc_cosine(const Parts& z) {
  const Parts a = square_root({1 - z.re, -z.im}), b = square_root({1 + z.re, z.im});
  const PrimExpr angle = select(is_far(z), atan2(abs(z.im), z.re), 2 * atan2(a.re, b.re));
  const PrimExpr height = select(is_far(z), log_of_twice(z), asinh(b.re * a.im - b.im * a.re));
  return {select(eq(z.re, 0), half_pi, angle), -copysign(height, z.im)};
}

Parts area_cosine(const Parts& z) {
  const Parts turned = arc_cosine(z);
  return {abs(turned.im), copysign(turned.re, z.im)};
}

Parts area_tangent(const Parts& z) {
  const PrimExpr x = abs(z.re), distance = hypot(1 - x, z.im);
  // Beside the pole the quotient would overflow, and the difference of logarithms does not cancel.
  const PrimExpr size =
      select(lt(distance, 0x1p-20), (log(1 + x) - log(distance)) / 2, log1p(x / distance / distance * 4) / 4);
  const PrimExpr angle = atan2(z.im, ((1 - x) * (1 + x) - z.im * z.im) / 2) / 2;
  return {copysign(select(eq(x, 0) | is_inf(x) | is_inf(z.im), 0, size), z.re),
          select(is_inf(z.im), copysign(number(x, half_pi), z.im), angle)};
}

Parts whole_power(const Parts& z, int exponent) {
  if (exponent == 1) return z;
  const Parts half = whole_power(z, exponent / 2), square = multiply(half, half);
  return exponent % 2 == 0 ? square : multiply(square, z);
}

Parts power(const Parts& z, const Parts& exponent) {
  const Parts one{number(z.re, 1), number(z.re, 0)}, zero{one.im, one.im};
  const auto re = as_constant(exponent.re), im = as_constant(exponent.im);
  if (const double n = re && im && im->to_double() == 0 ? re->to_double() : 0;
      n != 0 && std::abs(n) < 100 && n == std::trunc(n)) {
    const Parts result = whole_power(z, static_cast<int>(std::abs(n)));
    return n > 0 ? result : divide(one, result);
  }
  // exp magnifies the rounding of its argument, so that is computed in float64.
  const auto as = [](DType dtype, const Parts& x) { return Parts{cast(dtype, x.re), cast(dtype, x.im)}; };
  const Parts general =
      as(z.re.dtype(), exponential(multiply(as(DType::float64, exponent), logarithm(as(DType::float64, z)))));
  const auto is_zero = [](const Parts& x) { return eq(x.re, 0) & eq(x.im, 0); };
  return choose(is_zero(exponent), one, choose(is_zero(z) & gt(exponent.re, 0), zero, general));
}

std::optional<Parts> complex_result(Op op, const std::vector<Parts>& x) {
  const Parts& z = x[0];
  switch (op) {
    case Op::neg:
    case Op::round: return Parts{apply(op, {z.re}), apply(op, {z.im})};
    case Op::add:
    case Op::sub: return Parts{apply(op, {z.re, x[1].re}), apply(op, {z.im, x[1].im})};
    case Op::mul: return multiply(z, x[1]);
    case Op::fma: return complex_result(Op::add, {multiply(z, x[1]), x[2]});
    case Op::div: return divide(z, x[1]);
    case Op::pow: return power(z, x[1]);
    case Op::sqrt: return square_root(z);
    case Op::exp: return exponential(z);
    case Op::expm1: return exponential_less_one(z);
    case Op::log: return logarithm(z);
    case Op::log2:
    case Op::log10: {
      const double factor = op == Op::log2 ? std::numbers::log2e : std::numbers::log10e;
      const Parts natural = logarithm(z);
      return Parts{natural.re * factor, natural.im * factor};
    }
    case Op::log1p: return logarithm({1 + z.re, z.im}, z.re * (2 + z.re) + z.im * z.im);
    case Op::sigmoid: {
      const PrimExpr is_left = lt(z.re, 0);
      const Parts small = exponential(choose(is_left, z, {-z.re, -z.im}));
      return divide(choose(is_left, small, {number(z.re, 1), number(z.re, 0)}), {1 + small.re, small.im});
    }
    case Op::sin: return over_i(hyperbolic(times_i(z), true));
    case Op::cos: return hyperbolic(times_i(z), false);
    case Op::tan: return over_i(hyperbolic_tangent(times_i(z)));
    case Op::sinh: return hyperbolic(z, true);
    case Op::cosh: return hyperbolic(z, false);
    case Op::tanh: return hyperbolic_tangent(z);
    case Op::asin: return arc_sine(z);
    case Op::acos: return arc_cosine(z);
    case Op::atan: return over_i(area_tangent(times_i(z)));
    case Op::asinh: return times_i(arc_sine(over_i(z)));
    case Op::acosh: return area_cosine(z);
    case Op::atanh: return area_tangent(z);
    default: return std::nullopt;
  }
}

PrimExpr take_part(Op op, const PrimExpr& z) {
  if (z.op() == Op::make_complex) return z.arg(op == Op::real ? 0 : 1);
  TK_ASSERT(z.op() == Op::read);
  return intern({.op = op, .dtype = part_dtype(z.dtype()), .args = {z}});
}

}  // namespace

PrimExpr make_complex(const PrimExpr& real, const PrimExpr& imag) {
  if (real.dtype() != imag.dtype() || (real.dtype() != DType::float32 && real.dtype() != DType::float64)) {
    fail(ErrorKind::type,
         "the parts of a complex number are {} and {}; both must be float32, or both float64",
         dtype_name(real.dtype()), dtype_name(imag.dtype()));
  }
  if (real.op() == Op::real && imag.op() == Op::imag && real.arg(0).same_as(imag.arg(0))) return real.arg(0);
  const DType dtype = real.dtype() == DType::float32 ? DType::complex64 : DType::complex128;
  return intern({.op = Op::make_complex, .dtype = dtype, .args = {real, imag}});
}

PrimExpr real_part(const PrimExpr& x) { return is_complex(x.dtype()) ? take_part(Op::real, x) : x; }
PrimExpr imag_part(const PrimExpr& x) {
  return is_complex(x.dtype()) ? take_part(Op::imag, x) : number(x, 0);
}
PrimExpr conj(const PrimExpr& x) {
  return is_complex(x.dtype()) ? make_complex(real_part(x), -imag_part(x)) : x;
}

PrimExpr scale_parts(const PrimExpr& z, double factor) {
  return make_complex(real_part(z) * factor, imag_part(z) * factor);
}

PrimExpr complex_sign(const PrimExpr& z) {
  const Parts given = parts_of(z);
  // Beside a finite part, an infinite one gives the direction.
  const PrimExpr has_direction = is_inf(given.re) ^ is_inf(given.im), factor = safe_scale(given);
  const auto scaled = [&](const PrimExpr& x) {
    return select(has_direction, select(is_inf(x), copysign(number(x, 1), x), x * 0), x * factor);
  };
  const PrimExpr re = scaled(given.re), im = scaled(given.im);
  const PrimExpr size = hypot(re, im), divisor = select(eq(size, 0), 1, size);
  return make_complex(re / divisor, im / divisor);
}

PrimExpr apply_to_complex(Op op, const Exprs& operands) {
  std::vector<Parts> x;
  for (const PrimExpr& operand : operands) x.push_back(parts_of(operand));
  if (op == Op::abs) return hypot(x[0].re, x[0].im);
  if (op == Op::eq) return eq(x[0].re, x[1].re) & eq(x[0].im, x[1].im);
  if (op == Op::ne) return ne(x[0].re, x[1].re) | ne(x[0].im, x[1].im);
  if (const auto result = complex_result(op, x)) return make_complex(result->re, result->im);
  const bool orders = is_comparison(op) || op == Op::min || op == Op::max;
  fail(ErrorKind::type, "{} is not defined for {}{}", op_name(op), dtype_name(operands[0].dtype()),
       orders ? ": complex numbers have no order" : "");
}

}  // namespace tensorkiln::expr
