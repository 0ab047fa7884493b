// The types of a call's arguments, as a key.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <string_view>

#include "tensor/tensor_impl.h"

namespace tensorkiln::array {

/// A few words, built without allocating. One that was given too much, or something that words cannot
/// describe, is invalid.
class Signature {
 public:
  bool is_valid() const { return size_ <= capacity; }
  void invalidate() { size_ = capacity + 1; }
  /// Only of a valid one.
  std::span<const std::int64_t> words() const { return {words_.data(), size_}; }
  std::uint64_t hash() const { return hash_; }
  bool matches(std::span<const std::int64_t> other) const { return std::ranges::equal(words(), other); }

  void add(std::int64_t word) {
    if (size_ >= capacity) return invalidate();
    words_[size_++] = word;
    hash_ = (std::rotl(hash_, 23) ^ static_cast<std::uint64_t>(word)) * 0x9E3779B97F4A7C15;
  }

  void add(std::string_view bytes) {
    add(std::ssize(bytes));
    for (; !bytes.empty() && is_valid(); bytes.remove_prefix(std::min<std::size_t>(bytes.size(), 8))) {
      std::uint64_t word = 0;
      for (const char byte : bytes.substr(0, 8)) word = word << 8 | static_cast<unsigned char>(byte);
      add(static_cast<std::int64_t>(word));
    }
  }

  /// Its dtype, shape and strides. It must be ready to read on the CPU, and in no special format.
  void add(const TensorImpl& tensor) {
    if (!tensor.is_direct() || tensor.formatted) return invalidate();
    add(static_cast<int>(tensor.dtype) << 16 | tensor.ndim << 1 | static_cast<int>(tensor.read_only));
    for (int axis = 0; axis < tensor.ndim; ++axis) {
      add(tensor.shape[axis]);
      add(tensor.strides[axis]);
    }
  }

 private:
  static constexpr std::size_t capacity = 96;

  std::array<std::int64_t, capacity> words_;
  std::size_t size_ = 0;
  std::uint64_t hash_ = 0;
};

}  // namespace tensorkiln::array
