// The math functions that expr/build.h declares: primitive operations, and formulas of them.
#include <limits>
#include <numbers>

#include "base/error.h"
#include "expr/build.h"
#include "expr/complex.h"

namespace tensorkiln::expr {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

PrimExpr wide_float(std::string_view name, const PrimExpr& x) {
  if (!is_float(x.dtype())) fail(ErrorKind::type, "{} is not defined for {}", name, dtype_name(x.dtype()));
  return is_narrow_float(x.dtype()) ? cast(DType::float32, x) : x;
}

PrimExpr bits_of(const PrimExpr& x) {
  return bitcast(x.dtype() == DType::float64 ? DType::int64 : DType::int32, x);
}

struct Encoding {
  DType bits;
  int mantissa_bits, bias;
  double smallest_normal;
};

Encoding encoding_of(DType dtype) {
  if (dtype == DType::float32) return {DType::int32, 23, 127, std::numeric_limits<float>::min()};
  return {DType::int64, 52, 1023, std::numeric_limits<double>::min()};
}

}  // namespace

#define TK_PRIMITIVE(name, description) \
  PrimExpr name(const PrimExpr& x) { return apply(Op::name, {x}); }
TENSORKILN_C_MATH_FUNCTIONS(TK_PRIMITIVE)
#undef TK_PRIMITIVE

PrimExpr sigmoid(const PrimExpr& x) { return apply(Op::sigmoid, {x}); }
PrimExpr sqrt(const PrimExpr& x) { return apply(Op::sqrt, {x}); }
PrimExpr rsqrt(const PrimExpr& x) { return 1 / sqrt(x); }

PrimExpr signbit(const PrimExpr& x) { return lt(bits_of(wide_float("signbit", x)), 0); }

PrimExpr is_inf(const PrimExpr& x) {
  if (is_complex(x.dtype())) return is_inf(real_part(x)) | is_inf(imag_part(x));
  if (!is_float(x.dtype())) return make_constant(DType::bool_, false);
  return eq(abs(wide_float("isinf", x)), infinity);
}

PrimExpr copysign(const PrimExpr& magnitude, const PrimExpr& sign) {
  const PrimExpr size = abs(wide_float("copysign", magnitude));
  return cast(magnitude.dtype(), select(signbit(sign), -size, size));
}

PrimExpr hypot(const PrimExpr& x, const PrimExpr& y) {
  const PrimExpr a = abs(wide_float("hypot", x)), b = abs(wide_float("hypot", y));
  const PrimExpr large = maximum(a, b), ratio = minimum(a, b) / large;
  const PrimExpr finite = select(eq(large, 0), large, large * sqrt(1 + ratio * ratio));
  return cast(x.dtype(), select(is_inf(a) | is_inf(b), infinity, finite));
}

PrimExpr atan2(const PrimExpr& y, const PrimExpr& x) {
  const PrimExpr rise = abs(wide_float("atan2", y)), run = abs(wide_float("atan2", x));
  // 0/0 and inf/inf have slopes of 0 and 1.
  const PrimExpr slope = select(eq(rise, run), minimum(ceil(rise), 1), rise / run);
  const PrimExpr angle = atan(slope);
  return cast(y.dtype(), copysign(select(signbit(x), std::numbers::pi - angle, angle), y));
}

PrimExpr logaddexp(const PrimExpr& a, const PrimExpr& b) {
  return maximum(a, b) + log1p(exp(select(eq(a, b), 0, -abs(a - b))));
}

PrimExpr exp2(const PrimExpr& x) {
  const DType dtype = x.dtype();
  if (is_complex(dtype)) return exp(scale_parts(x, std::numbers::ln2));
  if (is_narrow_float(dtype)) return cast(dtype, exp2(cast(DType::float32, x)));
  const Encoding encoding = encoding_of(dtype);
  const auto power = [&](const PrimExpr& n) {
    return bitcast(dtype, (n + encoding.bias) << encoding.mantissa_bits);
  };
  // Each half of the exponent gives a normal number, and only the last product overflows or goes subnormal.
  const int limit = encoding.bias * 3 / 2;
  const PrimExpr bounded = minimum(maximum(x, -limit), limit), whole = round(bounded);
  const PrimExpr n = cast(encoding.bits, whole), half = n >> 1;
  return exp((bounded - whole) * std::numbers::ln2) * power(half) * power(n - half);
}

/// Exact at the powers of two.
PrimExpr log2(const PrimExpr& x) {
  const DType dtype = x.dtype();
  if (is_complex(dtype)) return scale_parts(log(x), std::numbers::log2e);
  if (is_narrow_float(dtype)) return cast(dtype, log2(cast(DType::float32, x)));
  const Encoding encoding = encoding_of(dtype);
  // x = 2^n * m, with m between sqrt(1/2) and sqrt(2).
  const PrimExpr is_subnormal = lt(x, encoding.smallest_normal);
  const PrimExpr scaled = select(is_subnormal, x * 0x1p64, x), bits = bitcast(encoding.bits, scaled);
  const PrimExpr offset = bits - bitcast(encoding.bits, make_constant(dtype, std::numbers::sqrt2 / 2));
  const PrimExpr n = select(lt(0, x) & lt(x, highest_value(dtype)), offset >> encoding.mantissa_bits, 0);
  const PrimExpr m = bitcast(dtype, bits - (n << encoding.mantissa_bits));
  return fma(log(m), std::numbers::log2e, cast(dtype, select(is_subnormal, n - 64, n)));
}

/// Exact at the powers of ten.
PrimExpr log10(const PrimExpr& x) {
  if (is_complex(x.dtype())) return scale_parts(log(x), std::numbers::log10e);
  const PrimExpr y = log(cast(DType::float64, x)) * std::numbers::log10e, whole = round(y);
  if (x.dtype() != DType::float64) return cast(x.dtype(), y);
  return if_then_else(le(abs(y - whole), abs(y) * 1e-15), select(eq(pow(10.0, whole), x), whole, y), y);
}

}  // namespace tensorkiln::expr
