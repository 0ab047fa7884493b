#include "schedule/gpu/threads.h"

#include <algorithm>
#include <bit>

#include "devices/device_code.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "schedule/accumulate.h"

namespace tensorkiln::schedule::gpu {
namespace {

/// Memory moves in sectors of 32 bytes, so floats that lie further apart than this cost no more.
constexpr std::int64_t elements_in_sector = 8;

Shape extents_in_vectors(const Vectors& vectors) {
  Shape extents = extents_of(vectors.axes);
  if (!extents.empty()) extents.back() = floordiv(extents.back(), vectors.width);
  return extents;
}

Substitution place(const Vectors& vectors, std::vector<Dim> indices, const Dim& lane) {
  if (!indices.empty()) indices.back() = indices.back() * vectors.width + (vectors.width == 1 ? 0 : lane);
  return assign(vectors.axes, indices);
}

}  // namespace

// Every GPU runs 256 threads of any kernel, whatever registers they need.
int most_threads(const DeviceInfo& device) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::min(device.max_workgroup_size, 256))));
}

std::int64_t threads_to_fill(const DeviceInfo& device) { return std::int64_t{1024} * device.compute_units; }

int workgroup_size(std::int64_t threads, const DeviceInfo& device) {
  int size = most_threads(device);
  while (size > 64 && threads < std::int64_t{2} * size * device.compute_units) size /= 2;
  return size;
}

std::int64_t step_along(const PrimExpr& read, const Dim& axis) {
  const auto offset = offset_along(read, axis);
  if (!offset) return elements_in_sector;
  // The very first step may be lost in a clamp.
  const std::int64_t first = size_hint(extent_of(axis)) > 2 ? 1 : 0;
  const auto offset_at = [&](std::int64_t position) {
    Substitution point;
    for (const Dim& variable : expr::free_variables(*offset))
      point.emplace_back(variable, variable == axis ? position : 0);
    return substitute(*offset, point);
  };
  return std::abs(size_hint(offset_at(first + 1) - offset_at(first)));
}

std::int64_t traffic_along(const PrimExpr& e, const Dim& axis) {
  std::int64_t traffic = 0;
  for (const PrimExpr& read : expr::reads_of(e)) {
    if (expr::uses(read, axis))
      traffic += std::clamp<std::int64_t>(step_along(read, axis), 1, elements_in_sector);
  }
  return traffic;
}

int widest_vector(std::span<const PrimExpr> expressions, const Dim& axis) {
  std::int64_t size = 1, operations = 0;
  for (const PrimExpr& e : expressions) {
    operations += size_hint(operation_count(e));
    for (const PrimExpr& read : expr::reads_of(e)) {
      if (expr::uses(read, axis)) size = std::max(size, itemsize(read.dtype()));
    }
  }
  // Each lane is written out, and a kernel with that much arithmetic is not waiting for memory.
  const std::int64_t most = operations > 256 ? 2 : operations > 48 ? 4 : 8;
  return static_cast<int>(std::min(device_buffer_alignment / size, most));
}

int vector_width(std::span<const PrimExpr> expressions, const Dim& axis) {
  int width = widest_vector(expressions, axis);
  while (mod(extent_of(axis), width) != 0) width /= 2;
  return width;
}

Dim Vectors::count() const { return product(extents_in_vectors(*this)); }

Substitution Vectors::at(const Dim& vector, const Dim& lane) const {
  return place(*this, unflatten_index(vector, extents_in_vectors(*this)), lane);
}

Substitution Vectors::locate(Builder& b, const Dim& vector, const Dim& lane) const {
  return place(*this, b.let_indices("i", vector, extents_in_vectors(*this)), lane);
}

void store_lanes(Builder& b, const Dim& lane, const PrimExpr& element, const PrimExpr& value) {
  const auto width = static_cast<int>(extent_of(lane).value());
  b.lanes(width, width, [&](const Dim& own) {
    b.store(expr::substitute(element, {{lane, own}}),
            accumulate_vector(b, expr::substitute(value, {{lane, own}}), own));
  });
}

}  // namespace tensorkiln::schedule::gpu
