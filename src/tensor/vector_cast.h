// Vectorised casts between dtypes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "target/simd.h"
#include "tensorkiln/dtype.h"

namespace tensorkiln {

/// Casts the one-byte dtypes that have no C++ type, by looking up what `cast_element` gives.
class TableCast {
 public:
  TableCast() = default;
  /// From such a dtype to its `arithmetic_type`; or to it, from uint8, float32 or float64.
  TableCast(DType from, DType to);

  void operator()(std::byte* target, const std::byte* source, std::int64_t count) const {
    loop_(target, source, count, table_);
  }

 private:
  void (*loop_)(std::byte* target, const std::byte* source, std::int64_t count,
                const std::byte* table) = nullptr;
  const std::byte* table_ = nullptr;
};

/// Casts runs of adjacent elements, to the same values as `cast_element`.
class VectorCast {
 public:
  /// Casts `blocks` blocks of elements.
  using Kernel = void (*)(std::byte* target, const std::byte* source, std::int64_t blocks);

  VectorCast(DType from, DType to, Simd simd = best_simd());

  /// The runs need not be aligned, and must not overlap.
  void operator()(std::byte* target, const std::byte* source, std::int64_t count) const;

 private:
  /// Between two dtypes that have C++ types.
  void add_kernels(DType from, DType to, Simd simd);
  void cast_blocks(std::byte* target, const std::byte* source, std::int64_t blocks) const;

  struct Step {
    Kernel kernel = nullptr;
    TableCast table;  ///< If there is no kernel.
  };

  std::int64_t source_size_, target_size_;
  Step steps_[4];
  int step_count_ = 0;  ///< Zero when the bits do not change.
};

}  // namespace tensorkiln
