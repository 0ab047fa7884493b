// The reduction template.
#include <algorithm>

#include "expr/build.h"
#include "expr/ragged.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "schedule/accumulate.h"
#include "schedule/cpu/interior.h"
#include "schedule/cpu/templates.h"

namespace tensorkiln::schedule {
namespace {

/// Whether a reduction's length depends on data, and changes along `axis`. Lanes that lay along it would all
/// go on to the longest row's end.
bool is_ragged_along(const PrimExpr& value, const Dim& axis) {
  for (const PrimExpr& reduce : expr::reductions_of(value)) {
    for (const Dim& k : reduce->axes) {
      const PrimExpr length = ragged_length(expr::Reduction(reduce), k, {});
      if (length.defined() && expr::uses(length, axis)) return true;
    }
  }
  return false;
}

bool prefers_along(const Nest& nest, int width) {
  if (nest.axes.empty() || is_ragged_along(nest.body, nest.axes.back())) return true;
  double along = 0, across = 0;
  for (const PrimExpr& original : expr::reductions_of(nest.body)) {
    const PrimExpr reduce = order_for_vectors(original, width);
    const auto terms = static_cast<double>(size_hint(volume(reduce->axes)));
    constexpr double cost_of_joining_lanes = 12;
    along += terms * cost_along(reduce, reduce->axes.back(), width) + cost_of_joining_lanes;
    across += terms * cost_along(reduce, nest.axes.back(), width);
  }
  return along < across;
}

void schedule_along(Builder& b, const Nest& nest) {
  b.note({Template::reduction_along});
  std::vector<Dim> sizes(nest.axes.size(), 1);
  if (!sizes.empty()) sizes.back() = chunk_sizes(b, nest, 1).back();
  for_each_tile(b, extents_of(nest.axes), sizes, [&](const std::vector<Span>& tile) {
    b.loop("row", tile.empty() ? 1 : tile.back().count, [&](const Dim& row) {
      Substitution point = tile_origin(nest.axes, tile);
      if (!point.empty()) point.back().second = tile.back().start + row;
      b.store(expr::substitute(nest.element, point), accumulate_along(b, expr::substitute(nest.body, point)));
    });
  });
}

/// Whether neighbours along `axis` read some of the same elements: a broadcast operand, or a sliding window.
bool shares_loads(const PrimExpr& value, const Dim& axis) {
  for (const PrimExpr& reduce : expr::reductions_of(value)) {
    for (const PrimExpr& read : expr::reads_of(reduce)) {
      const auto step = stride_along(read, axis), tap = stride_along(read, reduce->axes.back());
      if (step == 0) return true;
      const auto taps_apart = step && tap ? divide_exactly(*step, *tap) : std::nullopt;
      if (taps_apart && provably_lt(*taps_apart, extent_of(reduce->axes.back()))) return true;
    }
  }
  return false;
}

/// Half the registers hold accumulators; a count that divides the axis leaves no slow remainder.
std::int64_t rows_in_tile(const Target& target, const Dim& extent) {
  const std::int64_t most = std::min(target.vector_registers / 2, 8);
  if (!extent.is_constant()) return most / 2;
  for (std::int64_t rows = most; rows >= most / 2; --rows) {
    if (extent.value() % rows == 0) return rows;
  }
  return std::clamp<std::int64_t>(extent.value(), 1, most);
}

void store_bundle(Builder& b, const Nest& nest, const Substitution& point, const Bundle& bundle) {
  const PrimExpr element = expr::substitute(nest.element, point);
  const auto store = [&](const PrimExpr& formula) {
    const PrimExpr value = accumulate_across(b, formula, bundle);
    const std::int64_t together = chains_side_by_side(value);
    for (std::int64_t first = 0; first < bundle.size(); first += together) {
      Exprs elements, values;
      for (std::int64_t copy = first; copy < std::min(first + together, bundle.size()); ++copy) {
        elements.push_back(expr::substitute(element, {{bundle.copy, copy}}));
        values.push_back(expr::substitute(value, {{bundle.copy, copy}}));
      }
      b.store_together(std::move(elements), std::move(values));
    }
  };
  with_interior(b, expr::substitute(nest.body, point), bundle.lane, {bundle.copy}, store);
}

/// Whether the padding in `value` depends on where it is along `axis`, but not along `other`.
bool is_padded_only_along(const PrimExpr& value, const Dim& axis, const Dim& other) {
  bool along = false, along_other = false;
  expr::visit(value, [&](const PrimExpr& e) {
    if (e.op() == Op::if_then_else) {
      along = along || expr::uses(e.arg(0), axis);
      along_other = along_other || expr::uses(e.arg(0), other);
    }
    return true;
  });
  return along && !along_other;
}

/// Runs the body on one of the `count` whole tiles of an axis. The first and the last get code of their own,
/// which settles every test for padding when it is compiled.
void with_ends_apart(Builder& b, const Dim& tile, std::int64_t count, Builder::IndexedBody body) {
  const auto after_first = [&] {
    b.branch(
        expr::lt(tile, count - 1),
        [&] {
          if (count > 2) body(count == 3 ? 1 : b.let("inside", tile - 1, count - 2) + 1);
        },
        [&] { body(count - 1); });
  };
  if (count == 1) return body(0);
  b.branch(expr::lt(tile, 1), [&] { body(0); }, after_first);
}

/// A register tile of several rows by one vector.
void schedule_window(Builder& b, const Nest& nest) {
  const int width = b.target().lanes();
  const std::size_t inner = nest.axes.size() - 1, row = inner - 1;
  const Dim& extent = extent_of(nest.axes[row]);
  const std::int64_t rows = rows_in_tile(b.target(), extent);
  b.note({Template::reduction_window, {rows, width}});
  std::vector<Dim> sizes(nest.axes.size(), 1);
  sizes[row] = rows;
  sizes[inner] = 32 * width;
  const bool peels =
      extent.is_constant() && is_padded_only_along(nest.body, nest.axes[row], nest.axes[inner]);
  for_each_tile(b, extents_of(nest.axes), sizes, [&](const std::vector<Span>& tile) {
    const auto store_rows = [&](const Dim& first, std::int64_t count) {
      for_each_vector(b, tile[inner], width, [&](const Dim& index, const Dim& lane) {
        const Bundle bundle{lane, make_variable("copy", count)};
        Substitution point = tile_origin(nest.axes, tile);
        point[row].second = first + bundle.copy;
        point[inner].second = index;
        store_bundle(b, nest, point, bundle);
      });
    };
    for_each_step(
        b, tile[row], rows,
        [&](const Dim& first) {
          if (!peels) return store_rows(first, rows);
          with_ends_apart(b, floordiv(first, rows), extent.value() / rows,
                          [&](const Dim& position) { store_rows(position * rows, rows); });
        },
        [&](const Span& rest) {
          if (extent.is_constant()) return store_rows(extent - rest.count, rest.count.value());
          b.loop("row", rest.count, [&](const Dim& r) { store_rows(rest.start + r, 1); });
        });
  });
}

/// A register tile of several vectors in one row.
void schedule_across(Builder& b, const Nest& nest) {
  b.note({Template::reduction_across});
  const int width = b.target().lanes();
  constexpr std::int64_t vectors = 4;
  std::vector<Dim> sizes(nest.axes.size(), 1);
  sizes.back() = chunk_sizes(b, nest, vectors * width).back();
  for_each_tile(b, extents_of(nest.axes), sizes, [&](const std::vector<Span>& tile) {
    const auto store_vectors = [&](const Dim& index, const Dim& lane, std::int64_t count) {
      const Bundle bundle{lane, make_variable("copy", count)};
      Substitution point = tile_origin(nest.axes, tile);
      point.back().second = index + bundle.copy * width;
      store_bundle(b, nest, point, bundle);
    };
    for_each_step(
        b, tile.back(), vectors * width,
        [&](const Dim& first) {
          b.lanes(width, width, [&](const Dim& lane) { store_vectors(first + lane, lane, vectors); });
        },
        [&](const Span& rest) {
          for_each_vector(b, rest, width,
                          [&](const Dim& index, const Dim& lane) { store_vectors(index, lane, 1); });
        });
  });
}

}  // namespace

void schedule_reduction(Builder& b, const Nest& whole) {
  const Nest nest = collapse(b, whole);
  if (try_running(b, nest)) return;
  if (prefers_along(nest, b.target().lanes())) return schedule_along(b, nest);
  if (nest.axes.size() > 1) {
    const Dim& row = nest.axes[nest.axes.size() - 2];
    if (shares_loads(nest.body, row) && !is_ragged_along(nest.body, row)) return schedule_window(b, nest);
  }
  schedule_across(b, nest);
}

}  // namespace tensorkiln::schedule
