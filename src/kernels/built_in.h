// The precompiled kernels behind built-in operators. Their definitions in src/ops check ranks, sizes and
// indices first, and widen the types that a kernel does not take.
#pragma once

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/function_ref.h"
#include "base/unaligned.h"
#include "kernels/registry.h"
#include "os/cancellation.h"
#include "tensor/attribute.h"
#include "tensorkiln/dispatch.h"
#include "tensorkiln/parallel.h"

namespace tensorkiln::kernels {

using Arguments = std::span<const Argument>;
using Define = FunctionRef<void(const std::string& name, HostKernel kernel)>;

void define_concat(Define define);
void define_coupling(Define define);
void define_determinant(Define define);
void define_fourier(Define define);
void define_ngrams(Define define);
void define_ordering(Define define);
void define_products(Define define);
void define_random(Define define);
void define_scatters(Define define);
void define_sorting(Define define);
void define_suppression(Define define);
void define_trees(Define define);

inline std::int64_t count_of(std::span<const std::int64_t> shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

inline std::int64_t integer(const Attributes& attributes, std::string_view name) {
  return required_attribute<std::int64_t>(attributes, name);
}

/// A grain for `parallel_for` that gives each range some tens of microseconds of work.
inline std::int64_t grain_for(std::int64_t steps_for_each) {
  return 1 + 16384 / std::max<std::int64_t>(steps_for_each, 1);
}

/// A shape seen as the lines that run along one axis.
struct Lines {
  Lines(std::span<const std::int64_t> shape, std::int64_t axis)
      : length(shape[axis]),
        stride(count_of(shape.subspan(axis + 1))),
        count(count_of(shape.first(axis)) * stride) {}

  /// The offset of a line's first element.
  std::int64_t start(std::int64_t line) const { return line / stride * length * stride + line % stride; }

  std::int64_t length, stride, count;
};

/// `dispatch` over the types that arithmetic is done in.
template <typename F>
void dispatch_number(DType dtype, F&& function) {
  dispatch<std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t, std::uint32_t,
           std::uint64_t, float, double>(dtype == DType::bool_ ? DType::uint8 : dtype, function);
}

}  // namespace tensorkiln::kernels
