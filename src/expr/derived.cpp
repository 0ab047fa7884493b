#include "expr/derived.h"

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

}  // namespace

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
  const PrimExpr angle = apply(Op::atan, {slope});
  return cast(y.dtype(), copysign(select(signbit(x), std::numbers::pi - angle, angle), y));
}

PrimExpr log_add_exp(const PrimExpr& a, const PrimExpr& b) {
  return maximum(a, b) + apply(Op::log1p, {exp(select(eq(a, b), 0, -abs(a - b)))});
}

}  // namespace tensorkiln::expr
