// What the device templates share: how many threads there are, and which elements each of them takes.
#pragma once

#include "schedule/tiling.h"

namespace tensorkiln::schedule::gpu {

/// Threads read shared memory four elements at a time.
inline constexpr std::int64_t quad = 4;
/// Of the matrices that the threads of a warp multiply together, on tensor cores.
inline constexpr std::int64_t matrix_side = 16, threads_in_warp = 32;

inline const DeviceInfo& device_of(const Builder& b) { return b.target().device.value(); }

/// The size of the largest workgroup that the templates use: a power of two.
int most_threads(const DeviceInfo& device);
/// How many threads hide the latency of memory on the whole device.
std::int64_t threads_to_fill(const DeviceInfo& device);
/// A workgroup size for that many threads in all: smaller if some compute units would otherwise have none.
int workgroup_size(std::int64_t threads, const DeviceInfo& device);

/// How many workgroups a compute unit like NVIDIA's holds at once.
double resident_workgroups(int threads, std::int64_t registers, std::int64_t shared_bytes);

/// Latency matters most at the smallest sizes, and tiles for those are not far from the best at large ones.
/// So symbolic axes are taken to hold, between them, just a short sequence.
std::int64_t modest_volume(std::span<const Dim> axes, std::int64_t least_if_symbolic);

/// Relative memory traffic of the reads in `e`, if neighbouring threads take neighbouring values of `axis`.
std::int64_t traffic_along(const PrimExpr& e, const Dim& axis);
/// How far apart the first few elements that `read` takes along `axis` lie. Where data decides, far.
std::int64_t step_along(const PrimExpr& read, const Dim& axis);

/// How many neighbouring values of `axis` a thread takes to make accesses of 16 bytes.
int widest_vector(std::span<const PrimExpr> expressions, const Dim& axis);
/// The same, but no more than divide the axis evenly.
int vector_width(std::span<const PrimExpr> expressions, const Dim& axis);

/// The points of some axes in row-major order, as vectors along the last, whose extent the width divides.
struct Vectors {
  std::vector<Dim> axes;
  int width = 1;

  Dim count() const;
  /// The axes' values at a lane of a vector.
  Substitution at(const Dim& vector, const Dim& lane) const;
  /// The same for a vector that exists, with its place worked out once, ahead of the current statement.
  Substitution locate(Builder& b, const Dim& vector, const Dim& lane) const;
};

/// `element = value` for every value of the variable `lane`, with any reductions done by this thread alone.
void store_lanes(Builder& b, const Dim& lane, const PrimExpr& element, const PrimExpr& value);

/// A thread's row and column in a grid of threads, which may have more layers.
std::pair<Dim, Dim> place_in_grid(Builder& b, const Dim& thread, std::int64_t down, std::int64_t across);

/// A tile of results whose totals are in shared memory.
struct TileOutput {
  std::vector<Dim> rows, columns;  ///< The axes of the whole result.
  Dim row, column;                 ///< Variables for a place in the tile.
  PrimExpr element, value;         ///< Flattened formulas of all those.
  Dim first_row, column_tile;
};

/// Stores it, with neighbouring threads on neighbouring elements.
void store_tile(Builder& b, const TileOutput& output, int threads, const Dim& thread);

}  // namespace tensorkiln::schedule::gpu
