// The pointwise template, for a device.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "expr/build.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "schedule/gpu/templates.h"
#include "schedule/gpu/threads.h"

namespace tensorkiln::schedule::gpu {
namespace {

/// A row of a transposed tile is one access by 32 threads.
constexpr std::int64_t tile_side = 32;
/// Along a shorter axis, the cache keeps what neighbouring threads skip.
constexpr std::int64_t shortest_transposed_axis = 12;
/// Each takes at most 8 KB of shared memory, and every device has 32.
constexpr std::size_t most_transposed_reads = 3;

void store_at(Builder& b, const Nest& nest, const Substitution& point, const Dim& lane) {
  store_lanes(b, lane, expr::substitute(nest.element, point), expr::substitute(nest.body, point));
}

void store_one(Builder& b, const Nest& nest, const Dim& index) {
  const Dim lane = make_variable("lane", 1);
  store_at(b, nest, Vectors{nest.axes}.locate(b, index, lane), lane);
}

/// A thread takes `copies` vectors that are a workgroup's width apart, and starts all their loads at once.
/// Only a lone axis may have elements left over, and the thread after the last vector takes those.
void schedule_vectors(Builder& b, const Nest& nest, int width, int copies) {
  const Vectors vectors{nest.axes, width};
  const Dim count = vectors.count(), left = mod(volume(nest.axes), width);
  const int size = copies > 1 ? most_threads(device_of(b)) : workgroup_size(size_hint(count), device_of(b));
  const int span = size * copies;
  b.note({nest.body->has_reduce ? Template::reduction_in_thread : Template::pointwise,
          {width},
          fmt::format("{} threads by vectors of {}{}", size, width,
                      copies > 1 ? fmt::format(", {} at once", copies) : "")});
  b.workgroups(ceildiv(count + min(left, 1), span), size, [&](const Dim& group, const Dim& thread) {
    const Dim first = group * span + thread;
    const auto all_at_once = [&] {
      const Dim lane = make_variable("lane", copies * width);
      store_at(b, nest, vectors.at(first + floordiv(lane, width) * size, mod(lane, width)), lane);
    };
    const auto in_turn = [&] {
      b.loop("copy", copies, [&](const Dim& copy) {
        const Dim vector = first + copy * size, lane = make_variable("lane", width);
        b.branch(expr::lt(vector, count), [&] { store_at(b, nest, vectors.locate(b, vector, lane), lane); });
        if (left == 0) return;
        b.branch(expr::eq(vector, count),
                 [&] { b.loop("left", left, [&](const Dim& i) { store_one(b, nest, count * width + i); }); });
      });
    };
    copies == 1 ? in_turn() : b.branch(expr::le((group + 1) * span, count), all_at_once, in_turn);
  });
}

/// One load for each thread keeps too few bytes in flight to use all of a GPU's bandwidth.
int vectors_for_thread(const Nest& nest, int width, const DeviceInfo& device) {
  const Dim count = volume(nest.axes);
  const std::int64_t operations = size_hint(operation_count(nest.body));
  if (nest.body->has_reduce || operations > 48) return 1;
  // A choice that differed from one vector to the next would be made, and its operands read, lane by lane.
  bool has_choice = false;
  expr::visit(nest.body, [&](const PrimExpr& e) { return !(has_choice |= e.op() == Op::if_then_else); });
  if (has_choice && width > 1) return 1;
  const int copies = width == 1 || (width <= 4 && operations <= 4) ? 4 : 2;
  return !count.is_constant() || count.value() >= threads_to_fill(device) * width * copies ? copies : 1;
}

/// Reads that every element makes, and that run along an axis other than the innermost.
struct Transposed {
  std::size_t axis = 0;
  Exprs reads;
};

Transposed find_transposed(const Nest& nest) {
  const auto is_long = [](const Dim& axis) { return size_hint(extent_of(axis)) >= shortest_transposed_axis; };
  if (nest.axes.size() < 2 || nest.body->has_reduce || !is_long(nest.axes.back())) return {};
  Exprs scattered;
  expr::visit(nest.body, [&](const PrimExpr& e) {
    if (e.op() == Op::read && expr::are_plain(e->args) && step_along(e, nest.axes.back()) >= 4)
      scattered.push_back(e);
    return e.op() != Op::if_then_else;
  });
  Transposed best;
  for (std::size_t axis = 0; axis + 1 < nest.axes.size(); ++axis) {
    Exprs reads = scattered;
    std::erase_if(reads, [&](const PrimExpr& read) { return stride_along(read, nest.axes[axis]) != 1; });
    reads.resize(std::min(reads.size(), most_transposed_reads));
    if (is_long(nest.axes[axis]) && reads.size() > best.reads.size()) best = {axis, std::move(reads)};
  }
  return best;
}

void schedule_transposed(Builder& b, const Nest& nest, const Transposed& transposed) {
  const int size = most_threads(device_of(b));
  const std::int64_t rows_at_once = size / tile_side, turns = tile_side / rows_at_once;
  const std::size_t down = transposed.axis, across = nest.axes.size() - 1;
  const Shape extents = extents_of(nest.axes);
  Shape tiles = extents;
  for (const std::size_t axis : {down, across}) tiles[axis] = ceildiv(extents[axis], tile_side);
  if (nest.body->has_reduce) b.note({Template::reduction_in_thread});
  b.note({Template::transpose,
          {tile_side, tile_side},
          fmt::format("{} threads on {}x{} in shared memory", size, tile_side, tile_side)});

  b.workgroups(product(tiles), size, [&](const Dim& group, const Dim& thread) {
    const std::vector<Dim> tile = b.let_indices("tile", group, tiles);
    const auto index = [&](std::size_t axis, const Dim& offset) { return tile[axis] * tile_side + offset; };
    const auto at = [&](const Dim& row, const Dim& column) {
      Substitution point = assign(nest.axes, tile);
      point[down].second = row;
      point[across].second = column;
      return point;
    };
    const Dim fast = mod(thread, tile_side), slow = floordiv(thread, tile_side);
    const Dim turn = make_variable("turn", turns), lane = make_variable("lane", 1);
    const Dim line = slow + turn * rows_at_once;

    PrimExpr value = nest.body;
    for (const PrimExpr& read : transposed.reads) {
      // The extra column puts a column's elements in different banks. Past an edge, a thread repeats a read.
      const expr::Tensor held = b.scratch("tile", read.dtype(), {tile_side, tile_side + 1});
      const Substitution point =
          at(min(index(down, fast), extents[down] - 1), min(index(across, line), extents[across] - 1));
      store_lanes(b, turn, held(line, fast), expr::substitute(read, point));
      value = expr::replace(value, read, held(fast, line));
    }
    b.barrier();
    b.unrolled(turns, [&](const Dim& i) {
      const Dim row = index(down, slow + i * rows_at_once), column = index(across, fast);
      b.branch(expr::lt(row, extents[down]) & expr::lt(column, extents[across]), [&] {
        store_at(b, {{nest.axes, value}, nest.element}, at(row, column) + Substitution{{turn, i}}, lane);
      });
    });
  });
}

}  // namespace

void schedule_pointwise(Builder& b, const Nest& nest) {
  const DeviceInfo& device = device_of(b);
  if (const Transposed transposed = find_transposed(nest);
      !transposed.reads.empty() && most_threads(device) >= tile_side)
    return schedule_transposed(b, nest, transposed);
  if (nest.axes.empty()) return schedule_vectors(b, nest, 1, 1);

  const Dim count = volume(nest.axes);
  const bool is_large = !count.is_constant() || count.value() >= threads_to_fill(device);
  const std::array parts = {nest.element, nest.body};
  // A second body for the last few elements is worth compiling only where there are many.
  const int width = nest.axes.size() == 1 && is_large ? widest_vector(parts, nest.axes[0])
                                                      : vector_width(parts, nest.axes.back());
  schedule_vectors(b, nest, width, device.is_gpu ? vectors_for_thread(nest, width, device) : 1);
}

}  // namespace tensorkiln::schedule::gpu
