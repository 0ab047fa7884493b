#include "frontends/te/promotion.h"

#include <algorithm>

#include "base/error.h"
#include "expr/build.h"
#include "expr/complex.h"
#include "expr/traverse.h"

namespace tensorkiln::te::detail {
namespace {

DType wider(DType a, DType b) {
  if (a == b || b == DType::bool_) return a;
  if (a == DType::bool_) return b;
  if (is_complex(a) || is_complex(b)) {
    const bool is_wide = expr::part_dtype(a) == DType::float64 || expr::part_dtype(b) == DType::float64;
    return is_wide ? DType::complex128 : DType::complex64;
  }
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (bit_width(a) != bit_width(b)) return bit_width(a) > bit_width(b) ? a : b;
  if (is_float(a)) return DType::float32;
  return is_unsigned_integer(a) ? a : b;
}

bool fits(const expr::PrimExpr& number, DType dtype) {
  return expr::cast(DType::float64, expr::cast(dtype, number)).same_as(expr::cast(DType::float64, number));
}

/// The dtype for an operation between `dtype` and a number or an index.
DType widened_for(DType dtype, const ExprState& weak) {
  const DType own = weak.value.dtype();
  if (is_complex(own)) return wider(dtype, DType::complex64);
  if (is_inexact(dtype)) return dtype;
  if (is_float(own)) return DType::float32;
  if (weak.typing == Typing::index) {
    // Were the size known, the result's dtype would depend on whether it fits.
    if (bit_width(dtype) < 32 && api::UnrelatedSizes::apply() && expr::free_variables(weak.value).empty())
      fail(ErrorKind::type, "a size beside {} data must be known", dtype_name(dtype));
    return wider(dtype, DType::int32);
  }
  if (dtype != DType::bool_ && fits(weak.value, dtype)) return dtype;
  return bit_width(dtype) < 32 && fits(weak.value, DType::int32) ? DType::int32 : DType::int64;
}

}  // namespace

Promoted promote(std::span<const PrimExpr> operands, Domain domain) {
  const bool has_index =
      std::ranges::any_of(operands, [](const PrimExpr& e) { return state_of(e).typing == Typing::index; });
  // Adding te.const(1) to an index leaves an index.
  const auto typing_of = [&](const ExprState& state) {
    const bool is_offset =
        has_index && is_signed_integer(state.value.dtype()) && expr::as_constant(state.value);
    return is_offset ? Typing::index : state.typing;
  };
  Typing typing = Typing::number;
  for (const PrimExpr& operand : operands) typing = std::max(typing, typing_of(state_of(operand)));

  DType dtype = DType::bool_;
  for (const PrimExpr& operand : operands) {
    if (typing_of(state_of(operand)) == typing) dtype = wider(dtype, api::unwrap(operand).dtype());
  }
  for (const PrimExpr& operand : operands) {
    if (typing_of(state_of(operand)) != typing) dtype = widened_for(dtype, state_of(operand));
  }
  if (domain == Domain::numbers && dtype == DType::bool_) dtype = DType::int32;
  if (domain == Domain::floats && !is_inexact(dtype))
    dtype = typing == Typing::number ? DType::float64 : DType::float32;
  // `n ** -0.5` is a number whether or not n is known, so it neither widens float16 data nor rounds float64.
  if (typing == Typing::index && is_inexact(dtype) && std::ranges::none_of(operands, api::uses_index)) {
    typing = Typing::number;
    dtype = is_complex(dtype) ? DType::complex128 : DType::float64;
  }

  Promoted result{{}, typing == Typing::index && dtype != DType::int64 ? Typing::fixed : typing};
  for (const PrimExpr& operand : operands) result.values.push_back(expr::cast(dtype, api::unwrap(operand)));
  return result;
}

PrimExpr combine(const Exprs& operands, Domain domain,
                 FunctionRef<expr::PrimExpr(const expr::Exprs&)> operation) {
  const auto [values, typing] = promote(operands, domain);
  const expr::PrimExpr result = operation(values);
  return derive(result, operands, result.dtype() == DType::bool_ ? Typing::fixed : typing);
}

PrimExpr combine(const Exprs& operands, Domain domain, expr::Op op) {
  return combine(operands, domain, [op](const expr::Exprs& values) { return expr::apply(op, values); });
}

expr::PrimExpr as_condition(const PrimExpr& e, std::string_view what) {
  const expr::PrimExpr& value = api::unwrap(e);
  if (is_inexact(value.dtype())) {
    fail(ErrorKind::type, "{}: the condition {} is {}, expected bool; compare it, as in x != 0", what,
         e.str(), dtype_name(e.dtype()));
  }
  return value.dtype() == DType::bool_ ? value : expr::ne(value, 0);
}

}  // namespace tensorkiln::te::detail

namespace tensorkiln {

bool api::is_weak(const te::PrimExpr& e) {
  return te::detail::state_of(e).typing != te::detail::Typing::fixed;
}

te::PrimExpr api::beside(const te::PrimExpr& e, DType dtype) {
  return is_weak(e) ? e.astype(te::detail::widened_for(dtype, te::detail::state_of(e))) : e;
}

}  // namespace tensorkiln
