// What the attention operators share. A tensor "by heads" is [batch, heads, length, head size].
#pragma once

#include "ops/views.h"

namespace tensorkiln::ops {

/// From [batch, length, heads × head size]. `name` is what errors call `x`.
inline expr::Tensor split_heads(Call& call, const expr::Tensor& x, const Dim& heads,
                                const std::string& name = "the hidden size") {
  if (x.rank() != 3) fail(ErrorKind::value, "{} must have 3 axes", x.type_str());
  const Dim size = divide_evenly(call, x.shape()[2], heads, name + " does not divide into heads");
  return transpose(reshape(call, x, {x.shape()[0], x.shape()[1], heads, size}), {0, 2, 1, 3});
}

inline expr::Tensor join_heads(Call& call, const expr::Tensor& y) {
  const Shape& s = y.shape();
  return reshape(call, transpose(y, {0, 2, 1, 3}), {s[0], s[2], s[1] * s[3]});
}

/// An input by heads. One of rank 3 has as many as the attribute says, side by side in its last axis.
inline expr::Tensor input_by_heads(Call& call, std::size_t input, std::string_view attribute) {
  if (call.input(input).rank() == 4) return call.input(input);
  const expr::Tensor& x = input_of_rank(call, input, 3);
  return split_heads(call, x, positive_attribute(call, attribute), call.label(input));
}

/// A tensor by heads, in the form that input 0 has.
inline expr::Tensor like_first_input(Call& call, const expr::Tensor& y) {
  return call.input(0).rank() == 4 ? y : join_heads(call, y);
}

}  // namespace tensorkiln::ops
