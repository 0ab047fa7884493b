// What the device templates share: how many threads there are, and which elements each of them takes.
#pragma once

#include "schedule/tiling.h"

namespace tensorkiln::schedule::gpu {

inline const DeviceInfo& device_of(const Builder& b) { return b.target().device.value(); }

/// The size of the largest workgroup that the templates use: a power of two.
int most_threads(const DeviceInfo& device);
/// How many threads hide the latency of memory on the whole device.
std::int64_t threads_to_fill(const DeviceInfo& device);
/// A workgroup size for that many threads in all: smaller if some compute units would otherwise have none.
int workgroup_size(std::int64_t threads, const DeviceInfo& device);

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

}  // namespace tensorkiln::schedule::gpu
