// Tensors whose surroundings give away a stray read or write.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "tensorkiln/tensor.h"

namespace tensorkiln::support {

/// The end of a tensor that touches an inaccessible page.
enum class Edge { start, end };

/// The other end has filler bytes beside it, as the elements are at first. A change to those fails the test
/// when the tensor dies.
inline Tensor guarded_empty(IntList shape, DType dtype, Edge edge) {
  constexpr unsigned char filler = 0xA5;
  std::size_t bytes = itemsize(dtype);
  for (const std::int64_t extent : shape) bytes *= extent;
  const std::size_t page = sysconf(_SC_PAGESIZE), fence = 16 * page, open = (bytes / page + 2) * page;
  void* const mapping = mmap(nullptr, open + 2 * fence, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  unsigned char* const first = static_cast<unsigned char*>(mapping) + fence;
  mprotect(first, open, PROT_READ | PROT_WRITE);
  std::memset(first, filler, open);
  return from_blob(edge == Edge::start ? first : first + open - bytes, shape, dtype, [=](void*) {
    const unsigned char* beside = edge == Edge::start ? first + bytes : first;
    const bool untouched = beside[0] == filler && std::memcmp(beside, beside + 1, open - bytes - 1) == 0;
    EXPECT_TRUE(untouched) << "a write " << (edge == Edge::start ? "after" : "before") << " a tensor";
    munmap(mapping, open + 2 * fence);
  });
}

/// Of a contiguous tensor.
inline Tensor guarded_copy(const Tensor& source, Edge edge) {
  Tensor copy = guarded_empty(source.shape(), source.dtype(), edge);
  if (source.numel() > 0) std::memcpy(copy.mutable_raw_data(), source.raw_data(), source.nbytes());
  return copy;
}

inline bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.nbytes() == b.nbytes() &&
         (a.nbytes() == 0 || std::memcmp(a.raw_data(), b.raw_data(), a.nbytes()) == 0);
}

}  // namespace tensorkiln::support
