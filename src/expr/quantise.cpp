#include "expr/quantise.h"

#include "expr/build.h"

namespace tensorkiln::expr {
namespace {

/// Adding this to a small float32 rounds it to an integer, which is left in the low bits of the sum.
constexpr double rounder = 0x1.8p23;

bool is_value_of(DType dtype, const PrimExpr& x) {
  if (const auto number = as_constant(x)) return number->cast(dtype).to_double() == number->to_double();
  return x.op() == Op::cast && x.arg(0).dtype() == dtype;
}

/// The bounds are integers, so clamping before rounding gives the same. Each choice is one instruction.
PrimExpr clamped(const Quantisation& q) {
  const auto bound = [&](const PrimExpr& code) { return cast(DType::float32, code) - q.zero_point; };
  const PrimExpr low = bound(lowest_value(q.dtype)), high = bound(highest_value(q.dtype));
  // A NaN fails the first test, and so takes the lowest code, which is 0 only if it is unsigned.
  const PrimExpr x = q.dtype == DType::uint8 ? q.scaled : select(is_nan(q.scaled), -q.zero_point, q.scaled);
  const PrimExpr raised = select(gt(x, low), x, low);
  return select(lt(raised, high), raised, high);
}

}  // namespace

std::optional<Quantisation> Quantisation::of(const PrimExpr& e) {
  if (e.op() != Op::cast || !is_byte(e.dtype()) || e.arg(0).dtype() != DType::float32) return std::nullopt;
  const PrimExpr& sum = e.arg(0);
  if (sum.op() == Op::round) return Quantisation{e.dtype(), sum.arg(0), make_constant(DType::float32, 0)};
  if (sum.op() != Op::add || sum.arg(0).op() != Op::round || !is_value_of(e.dtype(), sum.arg(1)))
    return std::nullopt;
  return Quantisation{e.dtype(), sum.arg(0).arg(0), sum.arg(1)};
}

PrimExpr Quantisation::formula() const { return cast(dtype, round(scaled) + zero_point); }

PrimExpr Quantisation::expansion() const {
  const auto known = as_constant(zero_point);
  // An odd offset would send ties the other way.
  if (known && known->to_int() % 2 == 0)
    return round_to_byte(dtype, clamped(*this), static_cast<int>(known->to_int()));
  const PrimExpr offset = cast(DType::int32, known ? zero_point : zero_point.arg(0));
  return cast(dtype, bitcast(DType::int32, clamped(*this) + rounder) + offset);
}

PrimExpr Quantisation::centred() const { return (clamped(*this) + rounder) - rounder; }

PrimExpr round_to_byte(DType dtype, const PrimExpr& x, int offset) {
  return cast(dtype, bitcast(DType::int32, x + (rounder + offset)));
}

}  // namespace tensorkiln::expr
