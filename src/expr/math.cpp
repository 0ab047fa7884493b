// The math functions that expr/build.h declares: primitive operations, and formulas of them.
#include <limits>
#include <numbers>

#include "base/error.h"
#include "expr/build.h"
#include "expr/complex.h"
#include "expr/float_layout.h"

namespace tensorkiln::expr {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

PrimExpr wide_float(std::string_view name, const PrimExpr& x) {
  if (!is_float(x.dtype())) fail(ErrorKind::type, "{} is not defined for {}", name, dtype_name(x.dtype()));
  return is_narrow_float(x.dtype()) ? cast(DType::float32, x) : x;
}

}  // namespace

#define TK_PRIMITIVE(name, description) \
  PrimExpr name(const PrimExpr& x) { return apply(Op::name, {x}); }
TENSORKILN_C_MATH_FUNCTIONS(TK_PRIMITIVE)
#undef TK_PRIMITIVE

PrimExpr sigmoid(const PrimExpr& x) { return apply(Op::sigmoid, {x}); }
PrimExpr sqrt(const PrimExpr& x) { return apply(Op::sqrt, {x}); }
PrimExpr rsqrt(const PrimExpr& x) { return 1 / sqrt(x); }

PrimExpr signbit(const PrimExpr& x) {
  const PrimExpr wide = wide_float("signbit", x);
  return lt(bitcast(FloatLayout(wide.dtype()).bits, wide), 0);
}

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

PrimExpr atan2(const PrimExpr& y, const PrimExpr& x) { return apply(Op::atan2, {y, x}); }

PrimExpr logaddexp(const PrimExpr& a, const PrimExpr& b) {
  return maximum(a, b) + log1p(exp(select(eq(a, b), 0, -abs(a - b))));
}

PrimExpr integer_power(const PrimExpr& base, const PrimExpr& exponent) {
  const PrimExpr one = make_constant(base.dtype(), 1);
  const auto known = as_constant(exponent);
  const auto is_set = [&](int bit) { return ne((exponent >> bit) & 1, 0); };
  PrimExpr result = one, square = base;
  for (int bit = 0; bit < 8 * itemsize(exponent.dtype()) && (!known || (known->bits >> bit) != 0); ++bit) {
    if (bit > 0) square = square * square;
    result = result * select(is_set(bit), square, one);
  }
  return select(lt(exponent, 0) & ne(abs(base), one), make_constant(base.dtype(), 0), result);
}

PrimExpr exp2(const PrimExpr& x) {
  const DType dtype = x.dtype();
  if (is_complex(dtype)) return exp(scale_parts(x, std::numbers::ln2));
  if (is_narrow_float(dtype)) return cast(dtype, exp2(cast(DType::float32, x)));
  const FloatLayout layout(dtype);
  // Each half of the exponent gives a normal number, and only the last product overflows or goes subnormal.
  const int limit = layout.bias * 3 / 2;
  const PrimExpr bounded = minimum(maximum(x, -limit), limit), whole = round(bounded);
  const PrimExpr n = cast(layout.bits, whole), half = n >> 1;
  return exp((bounded - whole) * std::numbers::ln2) * layout.power_of_two(half) *
         layout.power_of_two(n - half);
}

}  // namespace tensorkiln::expr
