// Numbers, and the members of PrimExpr.
#include <limits>
#include <ostream>

#include "base/error.h"
#include "expr/build.h"
#include "expr/complex.h"
#include "expr/printer.h"
#include "expr/traverse.h"
#include "frontends/te/state.h"

namespace tensorkiln::te {

using detail::derive;
using detail::Typing;

PrimExpr::PrimExpr(std::complex<double> value)
    : PrimExpr(derive(expr::make_complex(value.real(), value.imag()), {}, Typing::number)) {}

PrimExpr PrimExpr::number(bool value) { return derive(expr::make_constant(DType::bool_, value), {}); }
PrimExpr PrimExpr::number(std::int64_t value) { return derive(value, {}, Typing::number); }
PrimExpr PrimExpr::number(double value) { return derive(value, {}, Typing::number); }

PrimExpr PrimExpr::number(std::uint64_t value) {
  if (value <= std::numeric_limits<std::int64_t>::max()) return number(static_cast<std::int64_t>(value));
  return derive(expr::make_constant(expr::Scalar{DType::uint64, value}), {});
}

DType PrimExpr::dtype() const { return detail::settled(*this).dtype(); }

PrimExpr PrimExpr::astype(DType dtype) const {
  const expr::PrimExpr& x = api::unwrap(*this);
  // A cast would look at the real part alone.
  const bool is_truth = dtype == DType::bool_ && is_complex(x.dtype());
  return derive(is_truth ? expr::ne(x, 0) : expr::cast(dtype, x), {this, 1});
}

std::optional<std::int64_t> PrimExpr::as_integer() const {
  const auto value = expr::as_constant(api::unwrap(*this));
  if (!value || !is_integer(value->dtype) || (value->dtype == DType::uint64 && value->to_int() < 0))
    return std::nullopt;
  return value->to_int();
}

bool PrimExpr::same_as(const PrimExpr& other) const { return api::unwrap(*this).same_as(api::unwrap(other)); }

std::string PrimExpr::str() const {
  if (defined() && state_->tensor.defined())
    return fmt::format("{}[{}]", state_->tensor.name(), join(state_->indices, "][", &PrimExpr::str));
  // Whether a check is needed is not known until the expression is part of a tensor.
  return expr::to_string(expr::rewrite(api::unwrap(*this), [](const expr::PrimExpr& e) {
    return e.op() == expr::Op::checked_index ? e.arg(0) : e;
  }));
}

std::ostream& operator<<(std::ostream& out, const PrimExpr& e) { return out << e.str(); }
std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << tensor.str(); }

PrimExpr constant(const PrimExpr& number, DType dtype) {
  const expr::PrimExpr &given = api::unwrap(number), value = expr::cast(dtype, given);
  const auto before = expr::as_constant(given), after = expr::as_constant(value);
  if (before && is_integer(before->dtype) && is_integer(dtype) && before->to_double() != after->to_double())
    fail(ErrorKind::overflow, "const: {} does not fit in {}", before->str(), dtype_name(dtype));
  return derive(value, {&number, 1});
}

}  // namespace tensorkiln::te
