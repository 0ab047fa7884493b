// Moving a small two-dimensional block of elements, with no cast.
#pragma once

#include <cstddef>
#include <cstdint>

#include "target/simd.h"

namespace tensorkiln {

struct Tile {
  std::byte* data;
  std::int64_t row_stride, column_stride;  ///< In elements.
};

/// Copies `rows` by `columns` elements of `size` bytes. Transposes, and going between interleaved channels
/// and planes, are vectorised.
void copy_tile(Tile target, Tile source, std::int64_t rows, std::int64_t columns, std::int64_t size,
               Simd simd = best_simd());

}  // namespace tensorkiln
