#include "tensor/tile_copy.h"

#include <utility>

#include "base/unaligned.h"

namespace tensorkiln {
namespace {

template <typename T>
Tile shifted(Tile tile, std::int64_t row, std::int64_t column) {
  tile.data += (row * tile.row_stride + column * tile.column_stride) * std::int64_t{sizeof(T)};
  return tile;
}

Tile transposed(Tile tile) { return {tile.data, tile.column_stride, tile.row_stride}; }

template <typename T>
void copy_each(Tile target, Tile source, std::int64_t rows, std::int64_t columns) {
  if (columns < 8 && rows > columns)
    return copy_each<T>(transposed(target), transposed(source), columns, rows);
  for (std::int64_t row = 0; row < rows; ++row) {
    std::byte* to = shifted<T>(target, row, 0).data;
    const std::byte* from = shifted<T>(source, row, 0).data;
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < columns; ++i) {
      store_element(to, load_element<T>(from, i * source.column_stride), i * target.column_stride);
    }
  }
}

/// Elements that the channel and fill loops move at a time.
constexpr int run = 32;

template <typename T>
void fill_rows(Tile target, Tile source, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    const T value = load_element<T>(shifted<T>(source, row, 0).data);
    std::byte* to = shifted<T>(target, row, 0).data;
    for (std::int64_t first = 0; first < columns; first += run) {
      for (int i = 0; i < run; ++i) store_element(to, value, first + i);
    }
  }
}

/// Between `count` pixels of `Channels` adjacent elements, and planes `stride` elements apart.
template <typename T, int Channels, bool ToPlanes>
[[gnu::flatten]] void move_channels(std::byte* pixels, std::byte* planes, std::int64_t stride,
                                    std::int64_t count) {
  for (std::int64_t first = 0; first < count; first += run) {
    // Going through an array tells the compiler that nothing overlaps.
    T block[Channels][run];
    std::byte* group = pixels + first * Channels * sizeof(T);
    const auto plane = [&](int channel) {
      return planes + (channel * stride + first) * std::int64_t{sizeof(T)};
    };
#pragma GCC unroll 4
    for (int c = 0; c < Channels && !ToPlanes; ++c) std::memcpy(block[c], plane(c), sizeof block[c]);
    for (int i = 0; i < run; ++i) {
#pragma GCC unroll 4
      for (int c = 0; c < Channels; ++c) {
        if constexpr (ToPlanes) {
          block[c][i] = load_element<T>(group, i * Channels + c);
        } else {
          store_element(group, block[c][i], i * Channels + c);
        }
      }
    }
#pragma GCC unroll 4
    for (int c = 0; c < Channels && ToPlanes; ++c) std::memcpy(plane(c), block[c], sizeof block[c]);
  }
}

template <typename T, bool ToPlanes>
auto channel_loop(std::int64_t channels, Simd simd) {
  if (channels == 2) return pick<move_channels<T, 2, ToPlanes>>(simd);
  return channels == 3 ? pick<move_channels<T, 3, ToPlanes>>(simd)
                       : pick<move_channels<T, 4, ToPlanes>>(simd);
}

/// Transposes a square of one 16-byte vector a side. Zipping the two halves of its rows log2(side) times
/// does that, and a zip is one instruction in SSE2 and NEON.
template <typename T, std::size_t... Lane>
void transpose_square(Tile target, Tile source, std::index_sequence<Lane...> /*lanes*/) {
  constexpr std::size_t side = sizeof...(Lane);
  typedef T Vector
      __attribute__((vector_size(16)));  // GCC drops the attribute from an alias of a dependent type.
  Vector rows[side] = {load_element<Vector>(shifted<T>(source, 0, Lane).data)...};
#pragma GCC unroll 4
  for (std::size_t round = 1; round < side; round *= 2) {
    const Vector before[side] = {rows[Lane]...};
#pragma GCC unroll 8
    for (std::size_t i = 0; i < side / 2; ++i) {
      const Vector a = before[i], b = before[i + side / 2];
      rows[2 * i] = __builtin_shufflevector(a, b, (Lane / 2 + Lane % 2 * side)...);
      rows[2 * i + 1] = __builtin_shufflevector(a, b, (side / 2 + Lane / 2 + Lane % 2 * side)...);
    }
  }
  (store_element(shifted<T>(target, Lane, 0).data, rows[Lane]), ...);
}

/// The top left corner of a tile.
struct Corner {
  std::int64_t rows, columns;
};

/// For a source that is adjacent down its columns and a target that is adjacent along its rows.
template <typename T>
Corner transpose(Tile target, Tile source, std::int64_t rows, std::int64_t columns, Simd simd) {
  if constexpr (sizeof(T) <= 4) {
    if (rows >= 2 && rows <= 4 && source.column_stride == rows && columns >= run) {
      channel_loop<T, true>(rows, simd)(source.data, target.data, target.row_stride, columns / run * run);
      return {rows, columns / run * run};
    }
    if (columns >= 2 && columns <= 4 && target.row_stride == columns && rows >= run) {
      channel_loop<T, false>(columns, simd)(target.data, source.data, source.column_stride, rows / run * run);
      return {rows / run * run, columns};
    }
  }
  constexpr std::int64_t side = 16 / sizeof(T);
  const Corner done{rows / side * side, columns / side * side};
  // The source is finished a few lines at a time: with a power-of-two stride the cache holds no more.
  for (std::int64_t column = 0; column < done.columns; column += side) {
    for (std::int64_t row = 0; row < done.rows; row += side) {
      transpose_square<T>(shifted<T>(target, row, column), shifted<T>(source, row, column),
                          std::make_index_sequence<side>());
    }
  }
  return done;
}

template <typename T>
void copy_typed(Tile target, Tile source, std::int64_t rows, std::int64_t columns, Simd simd) {
  Corner done{0, 0};
  if (target.column_stride != 1) {
    // No vector store fits.
  } else if (source.column_stride == 1 && columns * sizeof(T) >= 32) {
    for (std::int64_t row = 0; row < rows; ++row) {
      std::memcpy(shifted<T>(target, row, 0).data, shifted<T>(source, row, 0).data, columns * sizeof(T));
    }
    return;
  } else if (source.column_stride == 0) {
    done = {rows, columns / run * run};
    fill_rows<T>(target, source, done.rows, done.columns);
  } else if (source.row_stride == 1) {
    if constexpr (sizeof(T) < 16) done = transpose<T>(target, source, rows, columns, simd);
  }
  if (done.columns < columns && done.rows > 0) {
    copy_each<T>(shifted<T>(target, 0, done.columns), shifted<T>(source, 0, done.columns), done.rows,
                 columns - done.columns);
  }
  if (done.rows < rows) {
    copy_each<T>(shifted<T>(target, done.rows, 0), shifted<T>(source, done.rows, 0), rows - done.rows,
                 columns);
  }
}

}  // namespace

void copy_tile(Tile target, Tile source, std::int64_t rows, std::int64_t columns, std::int64_t size,
               Simd simd) {
  switch (size) {
    case 1: return copy_typed<std::uint8_t>(target, source, rows, columns, simd);
    case 2: return copy_typed<std::uint16_t>(target, source, rows, columns, simd);
    case 4: return copy_typed<std::uint32_t>(target, source, rows, columns, simd);
    case 8: return copy_typed<std::uint64_t>(target, source, rows, columns, simd);
    default: return copy_typed<__uint128_t>(target, source, rows, columns, simd);
  }
}

}  // namespace tensorkiln
