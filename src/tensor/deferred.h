// Tensors whose elements are computed only if something reads them.
#pragma once

#include <functional>
#include <tuple>

#include "tensorkiln/tensor.h"

namespace tensorkiln {

/// A contiguous CPU tensor that takes only address space until its first read, which calls `fill` with the
/// address of the elements. `sample` is any tensor with typical elements of it, in any order.
Tensor deferred(IntList shape, DType dtype, Tensor sample, std::function<void(std::byte*)> fill);

/// The same elements. Those of a deferred tensor are computed into new memory and it stays deferred, so a
/// caller can go through many and hold one at a time.
Tensor materialised(const Tensor& tensor);

/// The sample of a deferred tensor. Any other is its own.
Tensor sample_of(const Tensor& tensor);

/// Equal for contiguous tensors that see the same memory, whatever their shapes. It reads no element.
using MemoryIdentity = std::tuple<const void*, std::int64_t, int>;
MemoryIdentity identity_of(const Tensor& tensor);

}  // namespace tensorkiln
