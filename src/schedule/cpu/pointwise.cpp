// The pointwise template.
#include <algorithm>

#include "expr/build.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "schedule/cpu/interior.h"
#include "schedule/cpu/templates.h"

namespace tensorkiln::schedule {
namespace {

/// The largest subexpressions whose reads are all contiguous along `across`, and not along `inner`. A guard
/// stays with its reads.
Exprs crossing_parts(const PrimExpr& value, const Dim& inner, const Dim& across) {
  Exprs parts;
  expr::visit(value, [&](const PrimExpr& e) {
    if (!e->has_read) return false;
    bool crosses = false, fits = true;
    for (const PrimExpr& read : expr::reads_of(e)) {
      const auto along = stride_along(read, inner), other = stride_along(read, across);
      crosses = crosses || (along != 0 && along != 1 && other == 1);
      fits = fits && (other == 0 || other == 1);
    }
    if (crosses && fits) parts.push_back(e);
    return crosses && !fits && e.op() != Op::if_then_else && e.op() != Op::read;
  });
  return parts;
}

/// Transposes a square scratch tile in log2(width) rounds, each of which swaps the off-diagonal blocks of one
/// size.
void transpose_in_registers(Builder& b, const expr::Tensor& tile, int width) {
  b.lanes(width, width, [&](const Dim& lane) {
    expr::Tensor rows = b.registers("rows", tile.dtype(), width, width);
    for (int r = 0; r < width; ++r) b.store(rows(r * width + lane), tile(r, lane));
    for (int block = 1; block < width; block *= 2) {
      const expr::Tensor swapped = b.registers("rows", tile.dtype(), width, width);
      for (int r = 0; r < width; ++r) {
        const Dim towards = mod(floordiv(lane, block), 2) - (r / block) % 2;
        b.store(swapped(r * width + lane), rows(r * width + lane + towards * block * (width - 1)));
      }
      rows = swapped;
    }
    for (int r = 0; r < width; ++r) b.store(tile(r, lane), rows(r * width + lane));
  });
}

/// One square of the output: `across` and `inner` each span at most a vector.
void store_transposed_square(Builder& b, const Nest& nest, const Exprs& parts, const Substitution& origin,
                             const Span& across, const Span& inner) {
  const int width = b.target().lanes();
  const Dim &across_axis = nest.axes[nest.axes.size() - 2], &inner_axis = nest.axes.back();
  const Dim row = make_variable("row", width), column = make_variable("column", width);
  const Substitution square =
      origin + Substitution{{across_axis, across.start + row}, {inner_axis, inner.start + column}};

  std::vector<expr::Tensor> tiles;
  for (const PrimExpr& part : parts) {
    const expr::Tensor& tile = tiles.emplace_back(b.scratch("square", part.dtype(), {width, width}));
    const PrimExpr source = expr::substitute(part, square);
    b.loop("column", inner.count, [&](const Dim& c) {
      for_each_vector(b, {0, across.count, across.extent}, width, [&](const Dim& r, const Dim&) {
        b.store(tile(c, r), expr::substitute(source, {{row, r}, {column, c}}));
      });
    });
    transpose_in_registers(b, tile, width);
  }
  const PrimExpr value = expr::replace(nest.body, [&](const PrimExpr& e) {
    const auto found = std::ranges::find(parts, e.get(), &PrimExpr::get);
    return found == parts.end() ? PrimExpr() : tiles[found - parts.begin()](row, column);
  });
  b.loop("row", across.count, [&](const Dim& r) {
    for_each_vector(b, {0, inner.count, inner.extent}, width, [&](const Dim& c, const Dim&) {
      const auto at = [&](const PrimExpr& e) {
        return expr::substitute(expr::substitute(e, square), {{row, r}, {column, c}});
      };
      b.store(at(nest.element), at(value));
    });
  });
}

/// For a nest whose second-innermost axis is the one that `parts` are contiguous along.
void schedule_transposed(Builder& b, const Nest& nest, const Exprs& parts) {
  b.note({Template::transpose});
  const int width = b.target().lanes();
  const std::size_t outer = nest.axes.size() - 2;
  // A chunk is a square of squares, so that both sides use whole cache lines.
  std::vector<Dim> sizes(outer, 1);
  sizes.insert(sizes.end(), 2, 64);
  for_each_tile(b, extents_of(nest.axes), sizes, [&](const std::vector<Span>& tile) {
    const Substitution origin = tile_origin(std::span(nest.axes).first(outer), tile);
    const std::vector<Dim> extents = {tile[outer].count, tile[outer + 1].count}, square_sizes(2, width);
    for_each_tile(b, extents, square_sizes, [&](std::vector<Span> square) {
      for (std::size_t i = 0; i < 2; ++i) {
        square[i].start = square[i].start + tile[outer + i].start;
        square[i].extent = tile[outer + i].extent;
      }
      store_transposed_square(b, nest, parts, origin, square[0], square[1]);
    });
  });
}

/// Where the innermost axis is a few cache lines long and its operand goes on along an axis that is not the
/// next, as when a matrix is cut into panels: that axis.
std::optional<std::size_t> axis_that_continues(const Nest& nest) {
  const Dim& run = extent_of(nest.axes.back());
  if (nest.axes.size() < 3 || !run.is_constant() || run.value() > 64) return std::nullopt;
  for (const PrimExpr& read : expr::reads_of(nest.body)) {
    if (stride_along(read, nest.axes.back()) != 1) continue;
    for (std::size_t i = 0; i + 2 < nest.axes.size(); ++i) {
      if (stride_along(read, nest.axes[i]) == run) return i;
    }
  }
  return std::nullopt;
}

/// Works through blocks of runs, so that both sides go through memory in long stretches.
void schedule_short_runs(Builder& b, Nest nest, std::size_t continuing) {
  const auto moved = nest.axes.begin() + static_cast<std::ptrdiff_t>(continuing);
  std::rotate(moved, moved + 1, nest.axes.end() - 1);
  const std::size_t inner = nest.axes.size() - 1, next = inner - 1, row = next - 1;
  std::vector<Dim> sizes(nest.axes.size(), 1);
  sizes[row] = 8;  // More streams than this are too many for the prefetcher of Zen 3.
  sizes[next] = 64;
  sizes[inner] = extent_of(nest.axes[inner]);
  for_each_tile(b, extents_of(nest.axes), sizes, [&](const std::vector<Span>& tile) {
    Substitution point = tile_origin(nest.axes, tile);
    b.loop("run", tile[next].count, [&](const Dim& n) {
      b.loop("row", tile[row].count, [&](const Dim& r) {
        point[next].second = tile[next].start + n;
        point[row].second = tile[row].start + r;
        for_each_vector(b, tile[inner], b.target().lanes(), [&](const Dim& index, const Dim&) {
          point[inner].second = index;
          b.store(expr::substitute(nest.element, point), expr::substitute(nest.body, point));
        });
      });
    });
  });
}

/// Whether the innermost axis is a few channels, as of a pixel or a point, and the stores of neighbouring
/// rows follow one another.
bool has_few_channels(const Nest& nest, int width) {
  constexpr std::int64_t most_channels = 4, most_operations = 256;
  const Dim& channels = extent_of(nest.axes.back());
  if (nest.axes.size() < 2 || !channels.is_constant() || channels.value() < 2 ||
      channels.value() > std::min(most_channels, width - 1L))
    return false;
  const Dim& row = nest.axes[nest.axes.size() - 2];
  return stride_along(nest.element, nest.axes.back()) == 1 && stride_along(nest.element, row) == channels &&
         size_hint(extent_of(row)) >= width && size_hint(operation_count(nest.body)) <= most_operations;
}

/// Vectors lie along the rows, one for each channel, and are interleaved in registers to be stored.
void schedule_channels(Builder& b, const Nest& nest) {
  const int width = b.target().lanes();
  const std::size_t inner = nest.axes.size() - 1, row = inner - 1;
  const std::int64_t channels = extent_of(nest.axes[inner]).value();
  const Nest rows{{{nest.axes.begin(), nest.axes.end() - 1}, nest.body}, nest.element};
  for_each_tile(b, extents_of(rows.axes), chunk_sizes(b, rows, width), [&](const std::vector<Span>& tile) {
    b.loop("line", row > 0 ? tile[row - 1].count : 1, [&](const Dim& line) {
      const auto at = [&](const PrimExpr& e, const Dim& index, const Dim& channel) {
        Substitution point = tile_origin(rows.axes, tile) + Substitution{{nest.axes[inner], channel}};
        if (row > 0) point[row - 1].second = tile[row - 1].start + line;
        point[row].second = index;
        return expr::substitute(e, point);
      };
      const auto store_whole = [&](const Dim& first, const Dim& lane) {
        const expr::Tensor planes = b.registers("planes", nest.body.dtype(), channels, width);
        Exprs elements, values;
        for (std::int64_t c = 0; c < channels; ++c) {
          elements.push_back(planes(c * width + lane));
          values.push_back(at(nest.body, first + lane, c));
        }
        b.store_together(std::move(elements), std::move(values));
        for (std::int64_t vector = 0; vector < channels; ++vector) {
          const Dim place = vector * width + lane;
          b.store(at(nest.element, first, place),
                  planes(mod(place, channels) * width + floordiv(place, channels)));
        }
      };
      const auto store_rest = [&](const Span& rest, const Dim& lane) {
        b.loop("channel", channels, [&](const Dim& c) {
          b.store(at(nest.element, rest.start + lane, c), at(nest.body, rest.start + lane, c));
        });
      };
      for_each_step(
          b, tile[row], width,
          [&](const Dim& first) {
            b.lanes(width, width, [&](const Dim& lane) { store_whole(first, lane); });
          },
          [&](const Span& rest) {
            b.lanes(width, rest.count, [&](const Dim& lane) { store_rest(rest, lane); });
          });
    });
  });
}

/// Where the innermost axis is the few small integers of one word, and the operands run along the axis before
/// it, as when bytes are interleaved for a dot instruction: the nest that stores whole words.
std::optional<Nest> as_words(Builder& b, const Nest& nest) {
  const DType dtype = nest.body.dtype();
  const Dim &term = nest.axes.back(), bytes = extent_of(term) * itemsize(dtype);
  const Dim& offset = nest.element.arg(0)->index;
  if (nest.axes.size() < 2 || !is_integer(dtype) || is_narrow(dtype) || (bytes != 2 && bytes != 4) ||
      depends_on(offset - term, term) || !divide_exactly(offset - term, extent_of(term))) {
    return std::nullopt;
  }
  const auto runs_along = [&](const Dim& axis) {
    return std::ranges::all_of(expr::reads_of(nest.body), [&](const PrimExpr& read) {
      const auto stride = stride_along(read, axis);
      return stride == 0 || stride == 1;
    });
  };
  if (!runs_along(nest.axes[nest.axes.size() - 2])) return std::nullopt;
  const int width = bit_width(dtype);
  PrimExpr word = expr::make_constant(DType::int32, 0);
  for (int i = 0; i < extent_of(term).value(); ++i) {
    const PrimExpr part =
        expr::cast(DType::int32, expr::substitute(nest.body, {{term, i}})) & ((1 << width) - 1);
    word = i == 0 ? part : word | (part << (i * width));
  }
  const DType word_dtype = bytes == 4 ? DType::int32 : DType::int16;
  return Nest{{{nest.axes.begin(), nest.axes.end() - 1}, expr::cast(word_dtype, word)},
              b.word_at(expr::substitute(nest.element, {{term, 0}}), word_dtype)};
}

/// Runs the body at the start of each row of a tile, which spans at most the last three axes.
void for_each_row(Builder& b, const Nest& nest, const std::vector<Span>& tile,
                  FunctionRef<void(const Substitution&)> body) {
  const std::size_t rank = tile.size();
  b.loop("plane", rank > 2 ? tile[rank - 3].count : 1, [&](const Dim& plane) {
    b.loop("row", rank > 1 ? tile[rank - 2].count : 1, [&](const Dim& row) {
      Substitution point = tile_origin(nest.axes, tile);
      if (rank > 2) point[rank - 3].second = tile[rank - 3].start + plane;
      if (rank > 1) point[rank - 2].second = tile[rank - 2].start + row;
      body(point);
    });
  });
}

/// The formula of the indices from `first` to `end` of an axis.
struct Piece {
  Dim first, end;
  PrimExpr body;
};

/// Cuts a piece at each test that only compares the axis with a size, as those of a concatenation do.
void cut(const Piece& whole, const Dim& axis, std::vector<Piece>& pieces) {
  const PrimExpr& body = whole.body;
  if (body.op() == Op::if_then_else && body.arg(0).op() == Op::lt && expr::are_plain(body.arg(0)->args)) {
    const Dim bound = body.arg(0).arg(1)->index - body.arg(0).arg(0)->index + axis;
    if (!has_variables(bound) && has_coefficients_below(bound, 1LL << 31)) {
      cut({whole.first, min(whole.end, bound), body.arg(1)}, axis, pieces);
      return cut({max(whole.first, bound), whole.end, body.arg(2)}, axis, pieces);
    }
  }
  pieces.push_back(whole);
}

/// Index-set splitting: the pieces of the innermost axis that are worth a loop each, with no test in it.
std::vector<Piece> pieces_of(const Builder& b, const Nest& nest) {
  constexpr std::int64_t least_elements = 4096;
  const Piece whole{0, extent_of(nest.axes.back()), nest.body};
  std::vector<Piece> pieces;
  cut(whole, nest.axes.back(), pieces);
  const bool pays = b.economy() != Economy::short_code && size_hint(volume(nest.axes)) >= least_elements &&
                    size_hint(whole.end) >= std::ssize(pieces) * b.target().lanes();
  return pays ? pieces : std::vector{whole};
}

Span part_in(Builder& b, const Span& span, const Piece& piece) {
  if (piece.first == 0 && piece.end == span.extent) return span;
  const Dim end = span.start + span.count;
  const Dim first = b.let("first", min(max(span.start, piece.first), end), span.extent + 1);
  const Dim count = b.let("count", max(min(end, piece.end) - first, 0), span.extent + 1);
  return {first, count, count};
}

/// Stores a span of the row at `point`, `step` elements at a time.
void store_span(Builder& b, const Nest& nest, const PrimExpr& body, Substitution point, const Span& span,
                int step) {
  const int width = b.target().lanes();
  const auto store = [&](const Dim& index, const Dim& lane) {
    point.back().second = index;
    with_interior(b, expr::substitute(body, point), lane, {},
                  [&](const PrimExpr& value) { b.store(expr::substitute(nest.element, point), value); });
  };
  if (step == width) return for_each_vector(b, span, width, store);
  for_each_step(
      b, span, step,
      [&](const Dim& first) {
        for (const PrimExpr& element : nest.wanted_next) {
          for (std::int64_t i = 0; i < step; i += cache_line_bytes / itemsize(element.dtype())) {
            point.back().second = first + i;
            b.prefetch(expr::substitute(element, point));
          }
        }
        b.lanes(step, step, [&](const Dim& lane) { store(first + lane, lane); });
      },
      [&](const Span& rest) { for_each_vector(b, rest, width, store); });
}

}  // namespace

std::vector<Dim> chunk_sizes(const Builder& b, const Nest& nest, std::int64_t step) {
  std::vector<Dim> sizes(nest.axes.size(), 1);
  const std::size_t inner = sizes.size() - 1;
  const std::int64_t elements = 16384 / (size_hint(operation_count(nest.body)) + 1);
  const std::int64_t run = std::max(step, elements / step * step);
  const Dim& extent = extent_of(nest.axes[inner]);
  sizes[inner] = b.at_top() ? run : extent;
  if (inner > 0)
    sizes[inner - 1] = b.at_top() ? max(floordiv(run, max(extent, 1)), 1) : extent_of(nest.axes[inner - 1]);
  return sizes;
}

void schedule_pointwise(Builder& b, const Nest& whole) {
  Nest nest = collapse(b, whole);
  if (const auto words = nest.axes.empty() ? std::nullopt : as_words(b, nest)) nest = collapse(b, *words);
  if (nest.axes.empty()) {
    b.note({Template::pointwise});
    return b.parallel(1, [&](const Dim&) { b.store(nest.element, nest.body); });
  }
  const int width = b.target().lanes();
  const Dim inner = nest.axes.back();
  const std::size_t outer = nest.axes.size() - 1;
  const bool is_short = b.economy() == Economy::short_code;
  for (std::size_t i = outer; !is_short && i-- > 0;) {
    if (2 * std::min(size_hint(extent_of(nest.axes[i])), size_hint(extent_of(inner))) < width) continue;
    if (const Exprs parts = crossing_parts(nest.body, inner, nest.axes[i]); !parts.empty()) {
      const auto across = nest.axes.begin() + static_cast<std::ptrdiff_t>(i);
      std::rotate(across, across + 1, nest.axes.end() - 1);
      return schedule_transposed(b, nest, parts);
    }
  }

  b.note({Template::pointwise});
  if (!is_short && has_few_channels(nest, width)) return schedule_channels(b, nest);
  if (b.at_top()) {
    if (const auto next = axis_that_continues(nest)) return schedule_short_runs(b, std::move(nest), *next);
  }
  const int step = width * vectors_side_by_side(nest.body, extent_of(inner));
  std::vector<Dim> sizes = chunk_sizes(b, nest, step);
  // Where a plane may be much less than a chunk, a chunk has several.
  if (outer > 1 && b.at_top())
    sizes[outer - 2] = max(floordiv(sizes[outer - 1], max(extent_of(nest.axes[outer - 1]), 1)), 1);
  const std::vector<Piece> pieces = pieces_of(b, nest);
  for_each_tile(b, extents_of(nest.axes), sizes, [&](const std::vector<Span>& tile) {
    for_each_row(b, nest, tile, [&](const Substitution& point) {
      for (const Piece& piece : pieces)
        store_span(b, nest, piece.body, point, part_in(b, tile[outer], piece), step);
    });
  });
}

}  // namespace tensorkiln::schedule
