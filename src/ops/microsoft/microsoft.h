// The operators of ONNX Runtime's domain, com.microsoft, which its optimiser and quantiser put in models.
// Most are a few of ONNX's own operators under one name.
#pragma once

#include "ops/common.h"
#include "ops/views.h"

namespace tensorkiln::ops::microsoft {

inline Row row(std::string_view type, std::string_view ports, std::string_view attributes = "",
               std::string_view limits = "") {
  return {type, 1, ports, attributes, limits, "com.microsoft"};
}

/// The sum of those tensors that are defined, broadcast together and widened.
expr::Tensor wide_sum(Call& call, Tensors terms);
/// The dequantised product of a quantised A and B. `parameters` are their scales and then their zero points.
expr::Tensor scaled_product(Call& call, const expr::Tensor& a, const expr::Tensor& b,
                            const Tensors& parameters);

/// One of the codes in a byte, counted from its low end.
PrimExpr code_in(const PrimExpr& byte, int bits, const Dim& position);

struct Attended {
  expr::Tensor output;  ///< With the heads joined.
  expr::Tensor scores;  ///< [batch, heads, queries, keys]
};
/// ONNX's Attention on Q, K, V and any bias, with the call's `scale` and `softcap`. The scores are the
/// logits, or if `normalized` their softmax.
Attended attend(Call& call, const Tensors& inputs, bool normalized = false);

void define_attention(Table& table);
void define_block_quantized(Table& table);
void define_fused(Table& table);
void define_group_query_attention(Table& table);
void define_normalizations(Table& table);
void define_quantized(Table& table);

}  // namespace tensorkiln::ops::microsoft
