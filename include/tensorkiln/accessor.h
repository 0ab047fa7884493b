#pragma once

#include <cstdint>

namespace tensorkiln {

/// Indexes a tensor of known type and rank with no checks, as `acc[i][j]`. It keeps its own copy of the sizes
/// and strides, so they stay in registers, but does not keep the elements alive.
template <typename T, int Rank>
class Accessor {
  static_assert(Rank >= 1, "a rank-0 tensor has no axis to index: use item<T>()");

 public:
  Accessor(T* data, const std::int64_t* sizes, const std::int64_t* strides) noexcept : data_(data) {
    for (int axis = 0; axis < Rank; ++axis) {
      sizes_[axis] = sizes[axis];
      strides_[axis] = strides[axis];
    }
  }

  decltype(auto) operator[](std::int64_t index) const noexcept {
    if constexpr (Rank == 1) {
      return data_[index * strides_[0]];
    } else {
      return Accessor<T, Rank - 1>(data_ + index * strides_[0], sizes_ + 1, strides_ + 1);
    }
  }

  std::int64_t size(int axis) const noexcept { return sizes_[axis]; }
  std::int64_t stride(int axis) const noexcept { return strides_[axis]; }
  T* data() const noexcept { return data_; }

 private:
  T* data_;
  std::int64_t sizes_[Rank];
  std::int64_t strides_[Rank];
};

}  // namespace tensorkiln
