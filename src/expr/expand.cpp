#include "expr/expand.h"

#include "expr/expand_casts.h"
#include "expr/expand_math.h"

namespace tensorkiln::expr {

std::optional<PrimExpr> expand(const PrimExpr& e) {
  if (e.op() == Op::cast && (is_narrow(e.dtype()) || is_narrow(e.arg(0).dtype())))
    return expand_narrow_cast(e.dtype(), e.arg(0));
  if (is_float_function(e.op())) return expand_function(e.op(), e.arg(0));
  if (e.op() == Op::pow && e.dtype() == DType::float32) {
    if (const auto exponent = as_constant(e.arg(1))) return expand_power(e.arg(0), exponent->to_double());
  }
  return std::nullopt;
}

}  // namespace tensorkiln::expr
