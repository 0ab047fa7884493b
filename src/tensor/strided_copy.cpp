// A copy is cut into tiles that fit in the L1 cache, and the tiles are shared among threads. A tile whose
// rows are not runs of adjacent elements is gathered into a buffer before the cast, or scattered from one
// after it.
#include "tensor/strided_copy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/rounding.h"
#include "os/float_mode.h"
#include "os/thread_pool.h"
#include "tensor/tensor_impl.h"
#include "tensor/tile_copy.h"
#include "tensor/vector_cast.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace tensorkiln {
namespace {

constexpr std::int64_t tile_bytes = 16 << 10;
constexpr std::int64_t cache_line = 64;
// A row this long is worth a call of its own.
constexpr std::int64_t long_row = 32;
// Waking a worker takes as long as moving about this much.
constexpr std::int64_t bytes_per_thread = 256 << 10;
constexpr std::int64_t tiles_between_polls = 1024;
// For copies that come from main memory. Measured on Zen 3 with the casts of `bench tensors`: prefetching
// gains a fifth, and larger pieces lose that again.
constexpr std::int64_t piece_bytes = 1024, prefetch_bytes = 4096;

#if defined(__x86_64__)
// Past the size of a last-level cache the target will not be found there anyway, so it is written around the
// cache, which saves reading each line first.
constexpr std::int64_t streaming_bytes = 32 << 20;

void stream(std::byte* target, const std::byte* source, std::int64_t bytes) {
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < bytes / 16; ++i) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(target) + i,
                     _mm_load_si128(reinterpret_cast<const __m128i*>(source) + i));
  }
}
void finish_streaming() { _mm_sfence(); }
#else
// Arm cores notice whole-line writes by themselves.
constexpr std::int64_t streaming_bytes = INT64_MAX;
void stream(std::byte* target, const std::byte* source, std::int64_t bytes) {
  std::memcpy(target, source, bytes);
}
void finish_streaming() {}
#endif

struct Axis {
  std::int64_t size, target_stride, source_stride;
};

class Copy {
 public:
  Copy(std::span<const std::int64_t> shape, const StridedArray& target, const StridedArray& source)
      : target_(target.data),
        source_(source.data),
        target_size_(itemsize(target.dtype)),
        source_size_(itemsize(source.dtype)),
        cast_(source.dtype, target.dtype) {
    for (std::size_t i = 0; i < shape.size(); ++i) add_axis({shape[i], target.strides[i], source.strides[i]});
    sort_and_merge_axes();
    choose_tile();
    if (columns_.source_stride == 0 && rows_.size == 1 && rank_ == 0 && columns_.size > 2 * tile_columns_) {
      // A fill: each tile is a copy of one, which is cast once.
      cast_tile({filled_.data(), 0, 1}, {source_, 0, 0}, 1, tile_columns_);
      source_ = filled_.data();
      source_size_ = target_size_;
      cast_ = VectorCast(target.dtype, target.dtype);
      is_fill_ = true;
    }
  }

  void run() {
    std::int64_t tiles = divide_up(rows_.size, tile_rows_) * divide_up(columns_.size, tile_columns_);
    std::int64_t elements = rows_.size * columns_.size;
    for (int i = 0; i < rank_; ++i) {
      tiles *= axes_[i].size;
      elements *= axes_[i].size;
    }
    const std::int64_t element_bytes = target_size_ + source_size_;
    streaming_ = elements >= streaming_bytes / element_bytes;
    const std::int64_t threads =
        std::min<std::int64_t>(elements / (bytes_per_thread / element_bytes), ThreadLimit::current());
    if (threads <= 1 && tiles <= tiles_between_polls) return copy_tiles(0, tiles);
    run_chunks(
        tiles, static_cast<int>(threads),
        [&](std::int64_t first, std::int64_t last, int) { copy_tiles(first, last); }, tiles_between_polls);
  }

 private:
  /// Makes the target's stride positive. Where it is zero, only the last write counts.
  void add_axis(Axis axis) {
    if (axis.size == 1) return;
    if (axis.target_stride <= 0) {
      target_ += (axis.size - 1) * axis.target_stride * target_size_;
      source_ += (axis.size - 1) * axis.source_stride * source_size_;
      axis = {axis.size, -axis.target_stride, -axis.source_stride};
    }
    if (axis.target_stride != 0) axes_[rank_++] = axis;
  }

  /// Leaves the axes in the target's memory order, innermost first.
  void sort_and_merge_axes() {
    std::sort(axes_.begin(), axes_.begin() + rank_,
              [](const Axis& a, const Axis& b) { return a.target_stride < b.target_stride; });
    int kept = 0;
    for (int i = 1; i < rank_; ++i) {
      Axis& inner = axes_[kept];
      const Axis outer = axes_[i];
      if (outer.target_stride - inner.target_stride == (inner.size - 1) * inner.target_stride &&
          outer.source_stride == static_cast<__int128_t>(inner.size) * inner.source_stride) {
        inner.size *= outer.size;
      } else {
        axes_[++kept] = outer;
      }
    }
    rank_ = std::min(rank_, kept + 1);
  }

  Axis take_axis(int index) {
    if (rank_ == 0) return {1, 1, 1};
    const Axis axis = axes_[index];
    std::copy(axes_.begin() + index + 1, axes_.begin() + rank_, axes_.begin() + index);
    --rank_;
    return axis;
  }

  /// Columns run along the target's memory. Rows run along the source's, if that is another axis.
  void choose_tile() {
    columns_ = take_axis(0);
    int row_axis = 0;
    std::int64_t closest = std::abs(columns_.source_stride);
    bool transposing = false;
    for (int i = 0; i < rank_; ++i) {
      const std::int64_t stride = std::abs(axes_[i].source_stride);
      if (stride == 0 || stride >= closest) continue;
      closest = stride;
      row_axis = i;
      transposing = true;
    }
    // A tile of a few elements would be all overhead.
    for (int i = 0; i < rank_ && axes_[row_axis].size * columns_.size < 2 * long_row; ++i) {
      if (axes_[i].size > axes_[row_axis].size) row_axis = i;
    }
    rows_ = take_axis(row_axis);

    const std::int64_t capacity = tile_bytes / std::max(target_size_, source_size_);
    const std::int64_t wanted_rows = transposing ? std::min(rows_.size, capacity / cache_line) : 1;
    tile_columns_ = std::min(columns_.size, capacity / wanted_rows / cache_line * cache_line);
    tile_rows_ = capacity / tile_columns_;
    if (tile_rows_ > long_row) tile_rows_ -= tile_rows_ % long_row;
  }

  void copy_tiles(std::int64_t first, std::int64_t last) const {
    const std::int64_t across = divide_up(columns_.size, tile_columns_);
    const std::int64_t down = divide_up(rows_.size, tile_rows_);
    for (std::int64_t tile = first; tile < last; ++tile) {
      const std::int64_t column = tile % across * tile_columns_;
      const std::int64_t row = tile / across % down * tile_rows_;
      std::int64_t to = row * rows_.target_stride + column * columns_.target_stride;
      std::int64_t from = row * rows_.source_stride + column * columns_.source_stride;
      std::int64_t outer = tile / across / down;
      for (int i = 0; i < rank_; outer /= axes_[i++].size) {
        to += outer % axes_[i].size * axes_[i].target_stride;
        from += outer % axes_[i].size * axes_[i].source_stride;
      }
      cast_tile({target_ + to * target_size_, rows_.target_stride, columns_.target_stride},
                {source_ + from * source_size_, rows_.source_stride, is_fill_ ? 1 : columns_.source_stride},
                std::min(tile_rows_, rows_.size - row), std::min(tile_columns_, columns_.size - column));
    }
    if (streaming_) finish_streaming();
  }

  void cast_tile(Tile target, Tile source, std::int64_t rows, std::int64_t columns) const {
    alignas(cache_line) std::byte gathered[tile_bytes], to_scatter[tile_bytes];
    const auto is_dense = [&](Tile tile) {
      return tile.column_stride == 1 && (rows == 1 || tile.row_stride == columns);
    };
    const auto has_runs = [&](Tile tile) {
      return is_dense(tile) || (tile.column_stride == 1 && columns >= long_row);
    };
    if (!has_runs(source)) {
      copy_tile({gathered, columns, 1}, source, rows, columns, source_size_);
      source = {gathered, columns, 1};
    }
    const bool scatter = !has_runs(target);
    const Tile result = scatter ? Tile{to_scatter, columns, 1} : target;
    const bool one_run = is_dense(source) && is_dense(result);
    for (std::int64_t row = 0; row < (one_run ? 1 : rows); ++row) {
      std::byte* to = result.data + row * result.row_stride * target_size_;
      const std::byte* from = source.data + row * source.row_stride * source_size_;
      const std::int64_t count = one_run ? rows * columns : columns;
      if (streaming_ && !scatter) {
        cast_around_cache(to, from, count);
      } else {
        cast_(to, from, count);
      }
    }
    if (scatter) copy_tile(target, result, rows, columns, target_size_);
  }

  /// In pieces so small that the reads of one overlap the writes of the last.
  void cast_around_cache(std::byte* target, const std::byte* source, std::int64_t count) const {
    const auto head_bytes = static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(target) % cache_line);
    const std::int64_t head = head_bytes / target_size_;
    const std::int64_t per_line = cache_line / target_size_;
    const std::int64_t end = head + (count - head) / per_line * per_line;
    if (head_bytes % target_size_ != 0 || end - head < long_row) return cast_(target, source, count);

    alignas(cache_line) std::byte piece[piece_bytes];
    const std::int64_t per_piece = piece_bytes / std::max(target_size_, source_size_);
    if (head != 0) cast_(target, source, head);
    for (std::int64_t i = head; i < end; i += per_piece) {
      const std::int64_t length = std::min(per_piece, end - i);
      for (std::int64_t byte = i * source_size_; byte < (i + length) * source_size_; byte += cache_line) {
        __builtin_prefetch(source + byte + prefetch_bytes, 0, 2);
      }
      cast_(piece, source + i * source_size_, length);
      stream(target + i * target_size_, piece, length * target_size_);
    }
    if (end != count) cast_(target + end * target_size_, source + end * source_size_, count - end);
  }

  std::byte* target_;
  std::byte* source_;
  std::int64_t target_size_, source_size_;
  VectorCast cast_;
  std::array<Axis, max_tensor_rank> axes_;  ///< Those outside the tile.
  int rank_ = 0;
  Axis rows_{}, columns_{};
  std::int64_t tile_rows_ = 0, tile_columns_ = 0;
  bool streaming_ = false, is_fill_ = false;
  alignas(cache_line) std::array<std::byte, tile_bytes> filled_;
};

/// The size of a copy that is one plain run and too short to be worth planning, or else 0.
std::int64_t bytes_of_short_run(std::span<const std::int64_t> shape, const StridedArray& target,
                                const StridedArray& source) {
  std::int64_t count = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; count *= shape[axis]) {
    if (count > tile_bytes / shape[axis] ||
        (shape[axis] != 1 && (target.strides[axis] != count || source.strides[axis] != count)))
      return 0;
  }
  return target.dtype == source.dtype ? count * itemsize(source.dtype) : 0;
}

}  // namespace

Extent extent_of(std::span<const std::int64_t> shape, const StridedArray& array) {
  const std::int64_t size = itemsize(array.dtype);
  Extent extent{0, size};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t reach = (shape[axis] - 1) * array.strides[axis] * size;
    (reach < 0 ? extent.first : extent.last) += reach;
  }
  return extent;
}

void strided_copy(std::span<const std::int64_t> shape, const StridedArray& target,
                  const StridedArray& source) {
  if (std::ranges::count(shape, 0) > 0) return;
  if (const std::int64_t bytes = bytes_of_short_run(shape, target, source)) {
    std::memmove(target.data, source.data, bytes);
    return;
  }
  const FloatMode mode;
  Copy(shape, target, source).run();
}

}  // namespace tensorkiln
