// What the attention operators share. A tensor "by heads" is [batch, heads, length, head size].
#pragma once

#include "ops/microsoft/microsoft.h"

namespace tensorkiln::ops::microsoft {

/// From [batch, length, heads × head size].
inline expr::Tensor split_heads(Call& call, const expr::Tensor& x, const Dim& heads) {
  if (x.rank() != 3) fail(ErrorKind::value, "{} must have 3 axes", x.type_str());
  const Dim size = divide_evenly(call, x.shape()[2], heads, "the hidden size does not divide into heads");
  return transpose(reshape(call, x, {x.shape()[0], x.shape()[1], heads, size}), {0, 2, 1, 3});
}

inline expr::Tensor join_heads(Call& call, const expr::Tensor& y) {
  const Shape& s = y.shape();
  return reshape(call, transpose(y, {0, 2, 1, 3}), {s[0], s[2], s[1] * s[3]});
}

/// ONNX's Attention on Q, K, V and any bias, with the call's `scale` and `softcap`. Gives its result with the
/// heads joined, and the logits.
inline std::pair<expr::Tensor, expr::Tensor> attend(Call& call, const Tensors& inputs) {
  Attributes attributes = {{"softcap", call.real("softcap", 0)}, {"qk_matmul_output_mode", 2}};
  if (call.real("scale", 0) != 0) attributes.emplace("scale", call.real("scale"));
  const Tensors results = delegate_all(call, "Attention", inputs, attributes);
  return {join_heads(call, results[0]), results[3]};
}

}  // namespace tensorkiln::ops::microsoft
