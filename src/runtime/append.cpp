#include "runtime/append.h"

#include <algorithm>

namespace tensorkiln::runtime {
namespace {

const std::int64_t* strides_of(const ArrayWithCapacity& array, int axis, AxisArray& strides) {
  AxisArray sizes;
  std::ranges::copy(array.shape, sizes.begin());
  sizes[axis] += array.spare_capacity;
  return contiguous_strides(std::span(sizes).first(array.shape.size()), strides).data();
}

}  // namespace

std::optional<std::int64_t> spare_capacity_of(const Tensor& tensor, int axis) {
  if (tensor.is_contiguous()) return 0;
  std::int64_t expected = 1, spare_capacity = 0;
  bool is_measured = false;
  for (int k = tensor.ndim() - 1; k >= 0; --k) {
    const std::int64_t size = tensor.shape()[k], stride = tensor.strides()[k];
    if (size == 1) continue;
    if (k < axis && !std::exchange(is_measured, true)) {
      const std::int64_t step = expected / std::max<std::int64_t>(tensor.shape()[axis], 1);
      if (step == 0 || stride < expected || stride % step != 0) return std::nullopt;
      spare_capacity = (stride - expected) / step;
      expected = stride;
    }
    if (stride != expected) return std::nullopt;
    expected *= size;
  }
  return spare_capacity;
}

bool extends_in_place(const Tensor& whole, const Tensor& prefix, int axis) {
  if (whole.device() != prefix.device() || impl_of(whole).data != impl_of(prefix).data) return false;
  for (int k = 0; k < whole.ndim(); ++k) {
    if (k != axis && whole.shape()[k] != prefix.shape()[k]) return false;
    if (prefix.shape()[k] > 1 && whole.strides()[k] != prefix.strides()[k]) return false;
  }
  return true;
}

void append(const ArrayWithCapacity& whole, const ArrayWithCapacity& prefix, std::byte* tail, int axis,
            DType dtype, FunctionRef<void(IntList, const StridedArray&, const StridedArray&)> copy) {
  AxisArray sizes, to, from;
  std::ranges::copy(whole.shape, sizes.begin());
  const std::span part = std::span(sizes).first(whole.shape.size());
  const std::int64_t length = prefix.shape[axis];
  strides_of(whole, axis, to);
  part[axis] = length;
  if (whole.data != prefix.data)
    copy(part, {whole.data, to.data(), dtype}, {prefix.data, strides_of(prefix, axis, from), dtype});
  part[axis] = whole.shape[axis] - length;
  copy(part, {whole.data + length * to[axis] * itemsize(dtype), to.data(), dtype},
       {tail, contiguous_strides(part, from).data(), dtype});
}

}  // namespace tensorkiln::runtime
