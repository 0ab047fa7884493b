// Tensors in a guard's message.
#pragma once

#include "expr/expr.h"
#include "symbolic/guard.h"

namespace tensorkiln::expr {

/// Appends the dtype and the shape, as in "f32[8, 64]", with a hole for each size.
inline void append_type(Message& message, const Tensor& tensor) {
  message.emplace_back(std::string(short_name(tensor.dtype())) + "[");
  for (const Dim& size : tensor.shape()) {
    if (&size != tensor.shape().data()) message.emplace_back(std::string(", "));
    message.emplace_back(size);
  }
  message.emplace_back(std::string("]"));
}

}  // namespace tensorkiln::expr
