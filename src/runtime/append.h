// Tensors with spare room along one axis, such as the filled part of a key-value cache.
#pragma once

#include <optional>

#include "base/function_ref.h"
#include "tensor/strided_copy.h"

namespace tensorkiln::runtime {

/// By how much `axis` would have to grow for the tensor to be contiguous, if that is all that it lacks.
std::optional<std::int64_t> spare_capacity_of(const Tensor& tensor, int axis);

/// Whether `whole` is the same memory as `prefix`, and goes on along `axis`.
bool extends_in_place(const Tensor& whole, const Tensor& prefix, int axis);

/// Row-major elements, with `spare` more along an axis than the shape says.
struct ArrayWithCapacity {
  std::byte* data;
  IntList shape;
  std::int64_t spare_capacity;
};

/// Fills `whole` with `prefix`, unless that is there already, and then with the contiguous `tail`.
void append(const ArrayWithCapacity& whole, const ArrayWithCapacity& prefix, std::byte* tail, int axis,
            DType dtype,
            FunctionRef<void(IntList shape, const StridedArray& target, const StridedArray& source)> copy);

}  // namespace tensorkiln::runtime
