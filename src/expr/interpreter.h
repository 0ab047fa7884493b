// The reference interpreter, which defines what tensor expressions mean. It is for tests and small constants.
#pragma once

#include <map>
#include <unordered_map>

#include "expr/function.h"

namespace tensorkiln::expr {

/// Values of tensors and symbols.
struct Environment {
  std::unordered_map<const TensorNode*, tensorkiln::Tensor> tensors;  ///< Contiguous.
  std::map<std::string, std::int64_t> symbols;
};

/// The tensor whose elements are `body` over `axes`. Each tensor that it reads is a constant or is in the
/// environment. Every read is bounds-checked.
tensorkiln::Tensor interpret(std::span<const Dim> axes, const PrimExpr& body, const Environment& environment);

/// The function's outputs, given its inputs in order; an undefined one takes its fallback.
std::vector<tensorkiln::Tensor> interpret(const Function& function,
                                          std::span<const tensorkiln::Tensor> inputs);

}  // namespace tensorkiln::expr
