// Reverse-mode differentiation of tensor expressions. A gradient is more tensor expressions, so the compiler
// fuses it and finds its contractions as it does any other's.
#pragma once

#include <functional>

#include "expr/operation.h"

namespace tensorkiln::autodiff {

using expr::Tensors;

/// The derivative of some real number by each element of `of`. For a complex element, its parts are the
/// derivatives by the element's parts.
struct Adjoint {
  expr::Tensor of, value;
};
using Adjoints = std::vector<Adjoint>;

/// Gives a size that each run reads from an integer. With none, as in a loop's body, the gradient of a
/// reduction whose length is data takes every row to be as long as the longest.
using SizeOf = std::function<Dim(const expr::PrimExpr&)>;

/// Whether it is real or complex floating point.
bool is_differentiable(DType dtype);

/// A new tensor with the same elements, whose reads stay reads even if those are known.
expr::Tensor copy_of(const expr::Tensor& tensor);

/// For each input, its adjoint, given those of some outputs. An input may be any tensor. Throws, and names
/// the cause, if the way from one to an output passes through something that has no gradient.
Tensors gradients(const Adjoints& outputs, const Tensors& inputs, const SizeOf& size_of = {});

/// The same for many adjoints of each output at once: they have the leading axes `batch`, as the results do.
Tensors batched_gradients(const Adjoints& outputs, const Tensors& inputs, const Shape& batch,
                          const SizeOf& size_of);

/// Of the tensors that `gradients` need and that do not depend on `heads`, those that are better kept from
/// the forward computation than computed again.
Tensors worth_saving(const Tensors& gradients, const Tensors& heads);

}  // namespace tensorkiln::autodiff
