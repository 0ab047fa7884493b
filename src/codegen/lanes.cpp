#include "codegen/lanes.h"

#include <cstdlib>

#include "expr/build.h"

namespace tensorkiln::codegen {

using expr::Op;

expr::PrimExpr same_in_all_lanes(const expr::PrimExpr& e, const Dim& lane) {
  if ((e.op() != Op::lt && e.op() != Op::le) || e.arg(0).op() != Op::index || e.arg(1).op() != Op::index)
    return {};
  const Dim &a = e.arg(0)->index, &b = e.arg(1)->index;
  const auto is_moderate = [](const Dim& x) { return std::abs(constant_term(x) / 2) < (1LL << 40); };
  if ((!depends_on(a, lane) && !depends_on(b, lane)) || !is_moderate(a) || !is_moderate(b)) return {};
  const Dim vectors_to_spare = floordiv(b - a - (e.op() == Op::lt ? 1 : 0), extent_of(lane));
  return depends_on(vectors_to_spare, lane) ? expr::PrimExpr() : expr::le(0, vectors_to_spare);
}

}  // namespace tensorkiln::codegen
