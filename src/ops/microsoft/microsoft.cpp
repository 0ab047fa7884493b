#include "ops/microsoft/microsoft.h"

namespace tensorkiln::ops {

expr::Tensor microsoft::wide_sum(Call& call, Tensors terms) {
  std::erase(terms, expr::Tensor());
  const DType wide = widen(terms[0].dtype());
  if (terms.size() == 1) return cast_to(wide, terms[0]);
  const auto element = [&](const Exprs& values) {
    PrimExpr total = cast(wide, values[0]);
    for (const PrimExpr& value : std::span(values).subspan(1)) total = total + cast(wide, value);
    return total;
  };
  return zip(call, terms, element, "sum");
}

void define_microsoft(Table& table) {
  microsoft::define_attention(table);
  microsoft::define_block_quantized(table);
  microsoft::define_fused(table);
  microsoft::define_group_query_attention(table);
  microsoft::define_normalizations(table);
  microsoft::define_quantized(table);
}

}  // namespace tensorkiln::ops
