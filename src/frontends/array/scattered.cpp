#include "frontends/array/scattered.h"

#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "base/error.h"
#include "base/unaligned.h"
#include "frontends/array/common.h"
#include "tensor/tensor_impl.h"
#include "tensorkiln/parallel.h"

namespace tensorkiln::array {
namespace {

Ints shape_of_all(std::span<const Tensor> arrays) {
  Ints shape;
  std::vector<std::string> shapes;
  bool fits = true;
  for (const Tensor& array : arrays) fits = broadcast_into(shape, array.shape()) && fits;
  if (fits) return shape;
  for (const Tensor& array : arrays) shapes.push_back(list_text(array.shape()));
  fail(ErrorKind::index, "indexing: the indices do not broadcast: their shapes are {}", join(shapes));
}

/// The offset in bytes of each element of these axes, in row-major order.
Ints offsets_along(const Tensor& x, std::span<const int> axes) {
  Ints offsets = {0};
  for (const int axis : axes) {
    const std::int64_t size = x.size(axis), stride = x.stride(axis) * itemsize(x.dtype());
    Ints longer;
    longer.reserve(offsets.size() * size);
    for (const std::int64_t start : offsets) {
      for (std::int64_t i = 0; i < size; ++i) longer.push_back(start + i * stride);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

/// Calls `function` with `bytes`, as a constant if that makes a copy one instruction.
template <std::size_t Bytes = 16, typename Function>
void with_width(std::size_t bytes, const Function& function) {
  if constexpr (Bytes == 0) {
    function(bytes);
  } else if (bytes == Bytes) {
    function(std::integral_constant<std::size_t, Bytes>());
  } else {
    with_width<Bytes / 2>(bytes, function);
  }
}

}  // namespace

ScatteredElements::ScatteredElements(Tensor view, std::span<const Tensor> arrays, const ArrayAxes& axes)
    : view_(std::move(view)), position_(axes.position) {
  for (int axis = 0; axis < view_.ndim(); ++axis) {
    if (std::ranges::count(axes.of_view, axis) > 0) continue;
    kept_.push_back(axis);
    shape_.push_back(view_.size(axis));
  }
  const Ints picked = shape_of_all(arrays);
  shape_.insert(shape_.begin() + position_, picked.begin(), picked.end());

  offsets_ = empty(picked, DType::int64);
  auto* const offsets = offsets_.data<std::int64_t>();
  for (std::size_t k = 0; k < arrays.size(); ++k) {
    const auto axis = static_cast<int>(axes.of_view[k]);
    const std::int64_t size = view_.size(axis), stride = view_.stride(axis) * itemsize(view_.dtype());
    const bool is_signed = is_signed_integer(arrays[k].dtype());
    const Tensor indices = arrays[k].to(Device(), DType::int64).broadcast_to(picked).contiguous();
    const void* const data = indices.raw_data();
    for (std::int64_t i = 0, count = indices.numel(); i < count; ++i) {
      const auto given = load_element<std::int64_t>(data, i);
      const std::int64_t index = given + (is_signed ? size & (given >> 63) : 0);
      if (index < 0 || index >= size) {
        fail(ErrorKind::index, "index {} is out of range for axis {} with size {}",
             is_signed ? std::to_string(given) : std::to_string(static_cast<std::uint64_t>(given)),
             axes.of_source[k], size);
      }
      offsets[i] = (k == 0 ? 0 : offsets[i]) + index * stride;
    }
  }
}

template <bool Writes>
void ScatteredElements::copy(std::byte* view, std::byte* packed) const {
  // The last axes that are contiguous are copied as one run.
  std::span<const int> inner_axes = std::span(kept_).subspan(position_);
  std::int64_t run = 1;
  for (;
       !inner_axes.empty() && (view_.stride(inner_axes.back()) == run || view_.size(inner_axes.back()) == 1);
       inner_axes = inner_axes.first(inner_axes.size() - 1))
    run *= view_.size(inner_axes.back());
  const Ints outer = offsets_along(view_, std::span(kept_).first(position_)),
             inner = offsets_along(view_, inner_axes);
  const std::int64_t* const offsets = offsets_.data<std::int64_t>();
  const std::int64_t count = offsets_.numel(), runs = std::ssize(inner), rows = std::ssize(outer) * count;

  with_width(run * itemsize(view_.dtype()), [&](const auto width) {
    const auto copy_rows = [&, offsets, count, runs](std::int64_t first, std::int64_t last) {
      std::byte* next = packed + first * runs * width;
      const auto copy_run = [&](std::byte* place) {
        std::memcpy(Writes ? place : next, Writes ? next : place, width);
        next += width;
      };
      for (std::int64_t block = first / count; block * count < last; ++block) {
        std::byte* const base = view + outer[block];
        const std::int64_t begin = std::max<std::int64_t>(first - block * count, 0),
                           end = std::min(last - block * count, count);
        if (runs == 1) {
          for (std::int64_t i = begin; i < end; ++i) copy_run(base + offsets[i]);
          continue;
        }
        for (std::int64_t i = begin; i < end; ++i) {
          for (const std::int64_t offset : inner) copy_run(base + offsets[i] + offset);
        }
      }
    };
    const std::int64_t grain = 1 + (1 << 15) / (runs * (1 + run / 8));
    if (!Writes) return parallel_for(0, rows, grain, copy_rows);
    // In order, so that the last of two values for one element stays.
    copy_rows(0, rows);
  });
}

Tensor ScatteredElements::read() const {
  Tensor result = empty(shape_, view_.dtype());
  if (result.numel() > 0) {
    copy<false>(static_cast<std::byte*>(const_cast<void*>(view_.raw_data())),
                static_cast<std::byte*>(result.mutable_raw_data()));
  }
  return result;
}

void ScatteredElements::write(const Tensor& value) const {
  const Tensor packed = empty(shape_, view_.dtype());
  packed.copy_from(value);
  auto* const view = static_cast<std::byte*>(view_.mutable_raw_data());
  if (packed.numel() > 0) copy<true>(view, static_cast<std::byte*>(packed.mutable_raw_data()));
}

}  // namespace tensorkiln::array
