// The math functions.
#include "base/error.h"
#include "expr/build.h"
#include "expr/complex.h"
#include "frontends/te/promotion.h"

namespace tensorkiln::te {
namespace {

using detail::combine;
using detail::Domain;
using expr::Op;

PrimExpr unary(const PrimExpr& x, Domain domain, expr::PrimExpr (*function)(const expr::PrimExpr&)) {
  return combine({x}, domain, [&](const expr::Exprs& values) { return function(values[0]); });
}

PrimExpr binary(const PrimExpr& a, const PrimExpr& b,
                expr::PrimExpr (*function)(const expr::PrimExpr&, const expr::PrimExpr&)) {
  return combine({a, b}, Domain::floats,
                 [&](const expr::Exprs& values) { return function(values[0], values[1]); });
}

PrimExpr to_whole(const PrimExpr& x, Op op) {
  return is_integer(x.dtype()) || x.dtype() == DType::bool_ ? x : combine({x}, Domain::floats, op);
}

}  // namespace

PrimExpr abs(const PrimExpr& x) { return combine({x}, Domain::numbers, Op::abs); }
PrimExpr floor(const PrimExpr& x) { return to_whole(x, Op::floor); }
PrimExpr ceil(const PrimExpr& x) { return to_whole(x, Op::ceil); }
PrimExpr trunc(const PrimExpr& x) { return to_whole(x, Op::trunc); }
PrimExpr round(const PrimExpr& x) { return to_whole(x, Op::round); }

PrimExpr popcount(const PrimExpr& x) {
  const DType dtype = x.dtype();
  if (!is_integer(dtype))
    fail(ErrorKind::type, "popcount: {} is {}, expected an integer", x.str(), dtype_name(dtype));
  // Counts are summed in fields of 2, 4 and 8 bits, and the product gathers the bytes in the highest.
  constexpr std::uint64_t ones = ~std::uint64_t{0}, bytes = ones / 255;
  const auto word = [](std::uint64_t bits) { return constant(bits, DType::uint64); };
  PrimExpr v = x.astype(DType::uint64) & word(ones >> (64 - bit_width(dtype)));
  v = v - ((v >> 1) & word(0x55 * bytes));
  v = (v & word(0x33 * bytes)) + ((v >> 2) & word(0x33 * bytes));
  v = (v + (v >> 4)) & word(0x0f * bytes);
  return ((v * word(bytes)) >> 56).astype(dtype);
}

PrimExpr isnan(const PrimExpr& x) { return unary(x, Domain::any, expr::is_nan); }
PrimExpr isinf(const PrimExpr& x) { return unary(x, Domain::any, expr::is_inf); }
PrimExpr isfinite(const PrimExpr& x) { return !(isnan(x) || isinf(x)); }

#define TK_UNARY(name, description) \
  PrimExpr name(const PrimExpr& x) { return unary(x, Domain::floats, expr::name); }
#define TK_BINARY(name, description) \
  PrimExpr name(const PrimExpr& a, const PrimExpr& b) { return binary(a, b, expr::name); }
TENSORKILN_UNARY_MATH_FUNCTIONS(TK_UNARY)
TENSORKILN_BINARY_MATH_FUNCTIONS(TK_BINARY)
#undef TK_BINARY
#undef TK_UNARY

PrimExpr exp2(const PrimExpr& x) { return unary(x, Domain::floats, expr::exp2); }
PrimExpr exp10(const PrimExpr& x) { return power(10.0, x); }

PrimExpr real(const PrimExpr& x) { return unary(x, Domain::any, expr::real_part); }
PrimExpr imag(const PrimExpr& x) { return unary(x, Domain::any, expr::imag_part); }
PrimExpr conj(const PrimExpr& x) { return unary(x, Domain::any, expr::conj); }

}  // namespace tensorkiln::te
