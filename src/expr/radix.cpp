#include "expr/radix.h"

#include <limits>
#include <numbers>

#include "expr/build.h"
#include "expr/complex.h"

namespace tensorkiln::expr {
namespace {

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

PrimExpr log10(const PrimExpr& x) {
  if (is_complex(x.dtype())) return scale_parts(log(x), std::numbers::log10e);
  const PrimExpr y = log(cast(DType::float64, x)) * std::numbers::log10e, whole = round(y);
  if (x.dtype() != DType::float64) return cast(x.dtype(), y);
  return if_then_else(le(abs(y - whole), abs(y) * 1e-15), select(eq(pow(10.0, whole), x), whole, y), y);
}

}  // namespace tensorkiln::expr
