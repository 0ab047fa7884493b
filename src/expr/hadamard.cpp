#include "expr/hadamard.h"

#include <bit>

#include "expr/build.h"
#include "expr/reduce.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {
namespace {

/// A term is negated where the two indices share an odd number of bits.
PrimExpr signed_sum(const PrimExpr& term, const Dim& i, const Dim& j) {
  PrimExpr shared = cast(DType::int32, i) & cast(DType::int32, j);
  for (const int distance : {4, 2, 1}) shared = shared ^ (shared >> distance);
  return sum(select(eq(shared & 1, 0), term, -term), {j});
}

}  // namespace

PrimExpr hadamard(const PrimExpr& x, const Dim& i) {
  const Dim j = reduce_axis(extent_of(i), "j");
  return signed_sum(substitute(x, {{i, j}}), i, j);
}

PrimExpr hadamard_operand(const PrimExpr& e, const Dim& i) {
  if (e.op() != Op::reduce || e->axes.size() != 1 || e.arg(0).op() != Op::select) return {};
  const Dim &j = e->axes[0], &length = extent_of(j);
  const PrimExpr& term = e.arg(0).arg(1);
  const bool matches = length == extent_of(i) && length.is_constant() && length.value() <= 256 &&
                       std::has_single_bit(static_cast<std::uint64_t>(length.value())) &&
                       term.dtype() == DType::float32 && !term->has_reduce && !uses(term, i) &&
                       signed_sum(term, i, j).same_as(e);
  return matches ? substitute(term, {{j, i}}) : PrimExpr();
}

}  // namespace tensorkiln::expr
