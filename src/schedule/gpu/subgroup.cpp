#include "schedule/gpu/subgroup.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "expr/build.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "schedule/accumulate.h"

namespace tensorkiln::schedule::gpu {
namespace {

/// The most totals that one thread folds. A workgroup has at most the square of this many threads.
constexpr std::int64_t fan_in = 16;
/// That many neighbours, with a float each, read a whole line of the cache.
constexpr std::int64_t floats_in_line = 32;
/// With fewer terms than this for each member, most of the time would go in folding their totals.
constexpr std::int64_t least_share = 4;
constexpr std::int64_t shortest_shared_reduction = 16;

/// The reduction with its axes merged and the most contiguous last, and those as vectors.
std::pair<PrimExpr, Vectors> in_vectors(const PrimExpr& original, bool is_along) {
  PrimExpr reduce = order_for_vectors(original, 4);
  Vectors terms{reduce->axes,
                is_along ? vector_width(expr::Reduction(reduce).sources, reduce->axes.back()) : 1};
  return {std::move(reduce), std::move(terms)};
}

/// A symbolic count serves only where the subgroup's size is going to be symbolic anyway.
Dim known_unless_symbolic(const Dim& count, const Dim& terms) {
  return max(terms.is_constant() ? Dim(size_hint(count)) : count, 1);
}

SubgroupShape make_shape(bool is_along, const Dim& size, const Dim& subgroups, const DeviceInfo& device) {
  if (!size.is_constant()) return {is_along, size, most_threads(device)};
  const auto members = static_cast<unsigned>(size.value());
  const auto rounded = static_cast<int>(is_along ? std::bit_ceil(members) : std::bit_floor(members));
  const int threads =
      is_along ? workgroup_size(size_hint(subgroups) * rounded, device) : most_threads(device);
  return {is_along, rounded, std::max(rounded, threads)};
}

/// The stages of one reduction. Each gives a tuple of registers, as reads at a lane.
class TeamReduction {
 public:
  TeamReduction(Builder& b, const Subgroup& subgroup, const PrimExpr& reduce, const Dim& lane)
      : b_(b), subgroup_(subgroup), lane_(lane) {
    std::tie(reduce_, terms_) = in_vectors(reduce, subgroup.is_along);
  }

  Exprs run() {
    Exprs own = own_share();
    if (subgroup_.size == 1) return own;
    const PrimExpr always = expr::make_constant(DType::bool_, true);
    const PrimExpr needs_result = subgroup_.is_along ? always : expr::eq(subgroup_.member, 0);
    const Tensors totals = share(own, always);
    if (provably_le(subgroup_.size, fan_in)) return gather(totals, 0, 1, subgroup_.size, needs_result);

    // Some members each fold a part of the totals, and then there are few enough.
    const Dim parts = subgroup_.size.is_constant()
                          ? Dim(std::max<std::int64_t>(subgroup_.size.value() / fan_in, 4))
                          : ceildiv(subgroup_.size, fan_in);
    const PrimExpr has_part = expr::lt(subgroup_.member, parts);
    const Tensors folded = share(gather(totals, subgroup_.member, parts, subgroup_.size, has_part), has_part);
    return gather(folded, 0, 1, parts, needs_result);
  }

 private:
  using Tensors = std::vector<expr::Tensor>;

  Exprs own_share() {
    const Dim lane = terms_.width > 1 ? make_variable("lane", terms_.width) : lane_;
    const Dim step = make_variable("step", ceildiv(terms_.count(), subgroup_.size));
    const Dim vector = step * subgroup_.size + subgroup_.member;
    Exprs sources;
    for (const PrimExpr& source : expr::Reduction(reduce_).sources)
      sources.push_back(expr::substitute(source, terms_.at(vector, lane)));
    Exprs totals = registers(lane);
    fold(totals, only_where(expr::lt(vector, terms_.count()), sources), step, lane);
    if (terms_.width == 1) return totals;
    Exprs total = registers(lane_);
    fold(total, totals, lane, lane_);
    return total;
  }

  /// Puts each thread's tuple in shared memory, and waits for the others.
  Tensors share(const Exprs& tuple, const PrimExpr& condition) {
    Tensors buffers;
    for (const PrimExpr& member : tuple)
      buffers.push_back(b_.scratch("totals", member.dtype(), {subgroup_.threads, extent_of(lane_)}));
    b_.branch(condition, [&] {
      for (std::size_t i = 0; i < tuple.size(); ++i)
        store_lanes(b_, lane_, buffers[i](subgroup_.thread, lane_), tuple[i]);
    });
    b_.barrier();
    return buffers;
  }

  /// Folds what the members `first`, `first + stride` and so on, below `end`, have shared.
  Exprs gather(const Tensors& buffers, const Dim& first, const Dim& stride, const Dim& end,
               const PrimExpr& condition) {
    const Dim step = make_variable("member", ceildiv(end, stride)), member = first + step * stride;
    Exprs sources;
    for (const expr::Tensor& buffer : buffers) sources.push_back(buffer(subgroup_.thread_of(member), lane_));
    if (!end.is_constant()) sources = only_where(expr::lt(member, end), sources);
    Exprs totals = registers(lane_);
    b_.branch(condition, [&] { fold(totals, sources, step, lane_); });
    return totals;
  }

  Exprs only_where(const PrimExpr& condition, Exprs sources) const {
    for (std::size_t i = 0; i < sources.size(); ++i)
      sources[i] = expr::if_then_else(condition, sources[i], expr::Reduction(reduce_).identities[i]);
    return sources;
  }

  Exprs registers(const Dim& lane) {
    Exprs tuple;
    const auto width = static_cast<int>(extent_of(lane).value());
    for (const PrimExpr& source : expr::Reduction(reduce_).sources)
      tuple.push_back(b_.registers("total", source.dtype(), 1, width)(lane));
    return tuple;
  }

  /// `totals` = `sources` folded over `axis`, in each lane.
  void fold(const Exprs& totals, const Exprs& sources, const Dim& axis, const Dim& lane) {
    if (extent_of(axis) == 1) {
      for (std::size_t i = 0; i < totals.size(); ++i)
        store_lanes(b_, lane, totals[i], expr::substitute(sources[i], {{axis, 0}}));
      return;
    }
    const auto width = static_cast<int>(extent_of(lane).value());
    b_.lanes(width, width, [&](const Dim& own) {
      const Bundle bundle{own, make_variable("copy", 1)};
      const PrimExpr reduce = expr::substitute(expr::with_sources(reduce_, sources, {axis}), {{lane, own}});
      const Exprs results = accumulate_tuple(b_, reduce, bundle);
      for (std::size_t i = 0; i < totals.size(); ++i)
        b_.store(expr::substitute(totals[i], {{lane, own}}),
                 expr::substitute(results[i], {{bundle.copy, 0}}));
    });
  }

  Builder& b_;
  const Subgroup& subgroup_;
  Dim lane_;
  PrimExpr reduce_;
  Vectors terms_;
};

}  // namespace

std::string SubgroupShape::str() const {
  return fmt::format("{} threads in subgroups of {} {}", threads,
                     size.is_constant() ? size.str() : "a size to suit",
                     is_along ? "along the terms" : "across the outputs");
}

bool reduces_along(const PrimExpr& reduce, std::span<const Dim> output_axes) {
  const Dim* last = innermost_axis(output_axes);
  if (last == nullptr) return true;
  const PrimExpr ordered = order_for_vectors(reduce, 4);
  const Dim& inner = ordered->axes.back();
  // The short rows of a window are no run of terms.
  if (ordered->axes.size() > 1 && size_hint(extent_of(inner)) < shortest_shared_reduction) return false;
  return traffic_along(ordered, inner) < traffic_along(ordered, *last);
}

Dim vectors_of_terms(const PrimExpr& reduce) { return in_vectors(reduce, true).second.count(); }

SubgroupShape subgroups_along(const Dim& rows, const Dim& vectors, const DeviceInfo& device) {
  const Dim idle = floordiv(threads_to_fill(device), known_unless_symbolic(rows, vectors));
  const Dim wanted = max(max(idle, floats_in_line), floordiv(vectors, 4 * least_share));
  const Dim most = max(ceildiv(vectors, least_share), min(vectors, idle));
  return make_shape(true, clamp(min(wanted, most), 1, most_threads(device)), rows, device);
}

SubgroupShape teams_across(const Vectors& outputs, const Dim& terms, const DeviceInfo& device) {
  if (provably_lt(terms, shortest_shared_reduction)) return make_shape(false, 1, outputs.count(), device);
  const Dim idle = floordiv(threads_to_fill(device), known_unless_symbolic(outputs.count(), terms));
  const Dim row = known_unless_symbolic(floordiv(extent_of(outputs.axes.back()), outputs.width), terms);
  const Dim most = floordiv(most_threads(device), min(row, floats_in_line / outputs.width));
  const Dim size = clamp(min(min(idle, floordiv(terms, least_share)), most), 1, most_threads(device));
  return make_shape(false, size, outputs.count(), device);
}

Subgroup::Subgroup(Builder& b, const SubgroupShape& shape, const Dim& work, const Dim& group,
                   const Dim& own_thread)
    : is_along(shape.is_along), threads(shape.threads), thread(own_thread) {
  const bool is_even = shape.size.is_constant();
  size = is_even ? shape.size : b.let("size", shape.size - 1, threads) + 1;
  count = is_even ? shape.count() : b.let("count", floordiv(threads, size) - 1, threads) + 1;
  const Dim &inner = is_along ? size : count, &outer = is_along ? count : size;
  // A size that does not divide the workgroup leaves a few threads over.
  const Dim fast = b.let("fast", mod(thread, inner), is_even ? inner : threads);
  const Dim slow = b.let("slow", min(floordiv(thread, inner), outer - 1), is_even ? outer : threads);
  index = is_along ? slow : fast;
  member = is_along ? fast : slow;
  const Dim wanted = group * count + index;
  has_work = expr::lt(wanted, work) & expr::lt(thread, size * count);
  position = b.let("position", min(wanted, work - 1), work);
}

Dim Subgroup::thread_of(const Dim& other_member) const {
  return is_along ? index * size + other_member : other_member * count + index;
}

std::int64_t subgroup_bytes(const PrimExpr& value, int width, const DeviceInfo& device) {
  std::int64_t bytes = 0;
  replace_reductions(value, [&](const PrimExpr& reduce) {
    const expr::Reduction reduction(reduce);
    for (const PrimExpr& source : reduction.sources)
      bytes += 2 * std::max(itemsize(source.dtype()) * width * most_threads(device), cache_line_bytes);
    return Exprs(reduction.identities.begin(), reduction.identities.end());
  });
  return bytes;
}

PrimExpr reduce_in_subgroup(Builder& b, const PrimExpr& value, const Subgroup& subgroup, const Dim& lane) {
  return replace_reductions(
      value, [&](const PrimExpr& reduce) { return TeamReduction(b, subgroup, reduce, lane).run(); });
}

}  // namespace tensorkiln::schedule::gpu
