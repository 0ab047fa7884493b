// The dtype in which an operation on expressions is done. The rules are TVM's.
#pragma once

#include "frontends/te/state.h"

namespace tensorkiln::te::detail {

/// What an operation can work on. Operands of an earlier kind are converted.
enum class Domain : std::uint8_t {
  any,
  numbers,  ///< A bool becomes an int32.
  floats,   ///< A bool or an integer becomes a float32. Complex numbers stay.
};

struct Promoted {
  expr::Exprs values;
  Typing typing;
};

/// The operands, cast to their common dtype.
Promoted promote(std::span<const PrimExpr> operands, Domain domain);

/// `operation` on the promoted operands.
PrimExpr combine(const Exprs& operands, Domain domain,
                 FunctionRef<expr::PrimExpr(const expr::Exprs&)> operation);
PrimExpr combine(const Exprs& operands, Domain domain, expr::Op op);

/// A bool. An integer counts as true unless it is zero.
expr::PrimExpr as_condition(const PrimExpr& e, std::string_view what);

}  // namespace tensorkiln::te::detail
