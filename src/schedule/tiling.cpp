#include "schedule/tiling.h"

#include "expr/build.h"
#include "expr/traverse.h"

namespace tensorkiln::schedule {
namespace {

void nest_tile_loops(Builder& b, std::span<const Dim> counts, std::vector<Dim>& positions,
                     Builder::Body body) {
  if (counts.empty()) return body();
  b.loop("tile", counts[0], [&](const Dim& position) {
    positions.push_back(position);
    nest_tile_loops(b, counts.subspan(1), positions, body);
    positions.pop_back();
  });
}

}  // namespace

Nest nest_of(const Stage& stage, const Storage& arguments) {
  const auto stored = arguments.find(stage.tensor.get());
  Nest nest{stage, stored == arguments.end() ? PrimExpr() : stored->second(stage.axes)};
  nest.rewrite([&](const PrimExpr& e) { return expr::redirect_reads(e, arguments); });
  return nest;
}

void merge_axes(std::vector<Dim>& axes, Exprs& expressions) {
  for (std::size_t i = axes.size(); i-- > 1;) {
    const Dim outer = axes[i - 1], inner = axes[i];
    const Dim merged = make_variable(as_atom(inner)->name, extent_of(outer) * extent_of(inner));
    const Substitution join = {{outer, 0}, {inner, merged}},
                       part = {{merged, outer * extent_of(inner) + inner}};
    bool mergeable = true;
    for (const PrimExpr& e : expressions) {
      expr::for_each_dim(
          e, [&](const Dim& x) { mergeable = mergeable && substitute(substitute(x, join), part) == x; });
    }
    if (!mergeable) continue;
    for (PrimExpr& e : expressions) e = expr::substitute(e, join);
    axes[i - 1] = merged;
    axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

Nest collapse(const Builder& b, const Nest& nest) {
  const Substitution units = units_at_zero(nest.axes);
  std::vector<Dim> axes = nest.axes;
  std::erase_if(axes, [](const Dim& axis) { return extent_of(axis) == 1; });
  Exprs parts = nest.wanted_next;
  parts.insert(parts.begin(), {nest.element, nest.body});
  for (PrimExpr& part : parts) part = b.flatten(expr::substitute(part, units));
  merge_axes(axes, parts);
  return {{axes, parts[1]}, parts[0], {parts.begin() + 2, parts.end()}};
}

void for_each_tile(Builder& b, std::span<const Dim> extents, std::span<const Dim> sizes,
                   FunctionRef<void(const std::vector<Span>&)> body) {
  std::vector<Dim> counts, positions;
  const auto is_whole = [&](std::size_t i) {
    return provably_le(extents[i], sizes[i]) && range_of(extents[i]).low > 0;
  };
  for (std::size_t i = 0; i < extents.size(); ++i) {
    counts.push_back(is_whole(i)              ? 1
                     : extents[i] == sizes[i] ? min(extents[i], 1)
                                              : ceildiv(extents[i], sizes[i]));
  }
  const auto run_tile = [&] {
    std::vector<Span> tile;
    for (std::size_t i = 0; i < extents.size(); ++i) {
      const Dim start = positions[i] * sizes[i];
      if (is_whole(i) || extents[i] == sizes[i]) {
        tile.push_back({0, extents[i], extents[i]});
      } else {
        const bool even = mod(extents[i], sizes[i]) == 0;
        tile.push_back({start,
                        even ? sizes[i] : b.let("count", min(sizes[i], extents[i] - start), sizes[i] + 1),
                        extents[i]});
      }
    }
    body(tile);
  };
  if (!b.at_top()) return nest_tile_loops(b, counts, positions, run_tile);
  b.parallel(product(counts), [&](const Dim& chunk) {
    positions = b.let_indices("tile", chunk, counts);
    run_tile();
  });
}

Dim even_tile(const Dim& extent, const Dim& limit) {
  return max(ceildiv(extent, max(ceildiv(extent, limit), 1)), 1);
}

void for_each_step(Builder& b, const Span& span, std::int64_t step, Builder::IndexedBody whole,
                   FunctionRef<void(const Span&)> rest) {
  const Dim steps = floordiv(span.count, step), done = steps * step;
  b.loop("step", steps, [&](const Dim& i) { whole(span.start + i * step); });
  const Dim left = mod(span.count.is_constant() ? span.count : span.extent, step);
  if (left == 0) return;
  const Dim count = left.is_constant() ? left : mod(span.count, step);
  b.branch(expr::lt(0, mod(span.count, step)), [&] { rest({span.start + done, count, count}); });
}

void for_each_vector(Builder& b, const Span& span, int width,
                     FunctionRef<void(const Dim&, const Dim&)> body) {
  const auto vector = [&](const Dim& first, const Dim& active) {
    b.lanes(width, active, [&](const Dim& lane) { body(first + lane, lane); });
  };
  // Two vectors cost less written out than looped over.
  if (span.count == 2 * width) {
    vector(span.start, width);
    return vector(span.start + width, width);
  }
  for_each_step(
      b, span, width, [&](const Dim& first) { vector(first, width); },
      [&](const Span& rest) { vector(rest.start, rest.count); });
}

Substitution tile_origin(std::span<const Dim> axes, std::span<const Span> tile) {
  Substitution origin;
  for (std::size_t i = 0; i < axes.size(); ++i) origin.emplace_back(axes[i], tile[i].start);
  return origin;
}

}  // namespace tensorkiln::schedule
