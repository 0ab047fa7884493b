// Tile-level fusion: a softmax, attention or a chain of convolutions as one kernel.
#include <algorithm>

#include "ir/estimate.h"
#include "schedule/cpu/blocking.h"
#include "schedule/cpu/templates.h"

namespace tensorkiln::schedule {
namespace {

/// Near `wanted`, and if possible a divisor of the extent, so that every tile has one known size.
std::int64_t fitted_tile(const Dim& extent, std::int64_t wanted) {
  if (!extent.is_constant()) return wanted;
  for (std::int64_t size = wanted + wanted / 4; 2 * size > wanted; --size) {
    if (extent.value() % size == 0) return size;
  }
  return even_tile(extent, wanted).value();
}

std::int64_t rows_in_tile(const Kernel& kernel, const Target& target) {
  const Dim& extent = extent_of(kernel.stages.back().axes[kernel.rows().axes - 1]);
  if (kernel.rows().halo) return fitted_tile(extent, kernel.rows().halo->least_height());
  std::int64_t longest = 1, work = 1;
  for (const Stage& stage : kernel.stages) {
    const std::span inner = std::span(stage.axes).subspan(kernel.rows().axes);
    // A panel is read from L2 once and then used by a few register tiles.
    if (const Contraction* form = stage.contraction()) {
      std::int64_t each = 1;
      for (const Dim& axis : form->rows)
        each *=
            std::ranges::count(inner, axis) > 0 ? std::max<std::int64_t>(1, size_hint(extent_of(axis))) : 1;
      const bool has_weights = form->has_weights();
      const std::int64_t tiles = has_weights && form->batch.empty() ? 8 : 4;
      const std::int64_t rows =
          std::max<std::int64_t>(1, tiles * choose_register_tile({&form, 1}, target).rows / each);
      return has_weights ? fitted_tile(extent, rows) : rows;
    }
    longest = std::max(longest, size_hint(volume(inner)));
    work = std::max(
        work, size_hint(volume(inner) *
                        operation_count(stage.butterflies() != nullptr ? stage.usual_body() : stage.body)));
  }
  // A row's results are used while they are still in L1. Eight rows hide each one's latency; more are for
  // rows so short that a tile would otherwise be no work at all.
  const std::int64_t rows =
      std::clamp<std::int64_t>(target.l1_bytes / 16 / longest, 1, std::max<std::int64_t>(8, 4096 / work));
  return extent.is_constant() ? even_tile(extent, rows).value() : rows;
}

/// An earlier stage whose scratch stage `index` can overwrite: one that it is the last to read, element by
/// element.
const Stage* stage_to_overwrite(const Kernel& kernel, std::size_t index) {
  const Stage& stage = kernel.stages[index];
  const auto reads = [](const Stage& reader, const expr::Tensor& tensor) {
    Exprs found = expr::reads_of(reader.body);
    std::erase_if(found, [&](const PrimExpr& read) { return read->tensor != tensor; });
    return found;
  };
  for (const Stage& earlier : std::span(kernel.stages).first(index)) {
    const expr::Tensor& tensor = earlier.tensor;
    if (!earlier.is_in_scratch || stage.body->has_reduce ||
        (kernel.rows().halo && &earlier == kernel.stages.data()) || tensor.dtype() != stage.tensor.dtype() ||
        tensor.shape() != stage.tensor.shape())
      continue;
    const Exprs uses = reads(stage, tensor);
    const auto reads_it = [&](const Stage& later) { return !reads(later, tensor).empty(); };
    if (uses.size() == 1 && uses[0].same_as(tensor(stage.axes)) &&
        std::ranges::none_of(std::span(kernel.stages).subspan(index + 1), reads_it)) {
      return &earlier;
    }
  }
  return nullptr;
}

/// A stage in the middle of a kernel leaves memory idle, so it can fetch the rows that this tile will store,
/// and those that the next one will read.
Exprs elements_wanted_next(const Kernel& kernel, const Stage& stage, std::int64_t height,
                           const Storage& arguments) {
  if (kernel.rows().axes == 0 || kernel.rows().halo || &stage == &kernel.stages.back()) return {};
  Exprs elements;
  const auto add = [&](const expr::Tensor& tensor, std::int64_t rows_ahead) {
    if (!arguments.contains(tensor.get()) || tensor.shape() != stage.tensor.shape()) return;
    std::vector<Dim> at = stage.axes;
    at[kernel.rows().axes - 1] = at[kernel.rows().axes - 1] + rows_ahead;
    elements.push_back(arguments.at(tensor.get())(at));
  };
  for (const PrimExpr& read : expr::reads_of(kernel.stages.front().body)) add(read->tensor, height);
  add(kernel.stages.back().tensor, 0);
  return elements;
}

/// The rows of the first stage that a tile's windows cover, and the most that there can be.
std::pair<Span, Dim> rows_under_windows(Builder& b, const Kernel& kernel, const Span& tile,
                                        std::int64_t height) {
  const auto& [stride, low, high] = kernel.rows().halo.value();
  const Dim &extent = extent_of(kernel.stages[0].axes[kernel.rows().axes - 1]),
            most = stride * (height - 1) + high - low + 1;
  const Dim first = b.let("first", clamp(stride * tile.start + low, 0, extent), extent + 1);
  const Dim end = min(stride * (tile.start + tile.count - 1) + high + 1, extent);
  return {{first, b.let("count", max(end - first, 0), most + 1), extent}, most};
}

void schedule_tile(Builder& b, const Kernel& kernel, const Storage& arguments, const std::vector<Span>& tile,
                   std::int64_t height) {
  const std::size_t shared = kernel.rows().axes;
  // Within the tile, one axis takes the place of the shared ones.
  const auto after = [&](const auto& first, auto items) {
    items.erase(items.begin(), items.begin() + static_cast<std::ptrdiff_t>(shared));
    items.insert(items.begin(), first);
    return items;
  };
  const Span own = shared == 0 ? Span{0, 1, 1} : tile.back();
  const std::pair<Span, Dim> usual(own, height),
      leading = kernel.rows().halo ? rows_under_windows(b, kernel, own, height) : usual;

  Storage scratch;
  for (std::size_t i = 0; i < kernel.stages.size(); ++i) {
    const Stage& stage = kernel.stages[i];
    const auto& [rows, most_rows] = i == 0 ? leading : usual;
    const Dim row = make_variable("row", rows.count);

    Nest nest = nest_of(stage, arguments);
    const auto from_scratch = [&](const expr::Tensor& held, const PrimExpr& read) {
      const bool is_window = kernel.rows().halo && read->tensor == kernel.stages[0].tensor;
      return expr::make_read(
          held, after(is_window ? read.arg(shared - 1)->index - leading.first.start : row, read->args));
    };
    if (!nest.element.defined()) {
      const Stage* dead = stage_to_overwrite(kernel, i);
      const expr::Tensor held = dead != nullptr ? scratch.at(dead->tensor.get())
                                                : b.scratch(stage.tensor->name, stage.tensor.dtype(),
                                                            after(most_rows, stage.tensor.shape()));
      scratch[stage.tensor.get()] = held;
      nest.element = expr::make_read(held, after(row, Exprs(stage.axes.begin(), stage.axes.end())));
    }

    Substitution point = tile_origin(std::span(stage.axes).first(shared), tile);
    if (shared > 0) point.back().second = rows.start + row;
    nest.axes = after(row, stage.axes);
    nest.element = expr::substitute(nest.element, point);
    nest.rewrite([&](const PrimExpr& e) {
      return expr::substitute(expr::redirect_reads(e, scratch, from_scratch), point);
    });
    if (auto* form = std::get_if<Contraction>(&nest.form)) {
      for (std::size_t axis = 0; axis < shared; ++axis)
        form->replace_axis(stage.axes[axis], axis + 1 == shared ? row : make_variable("i", 1));
    }
    for (const PrimExpr& element : elements_wanted_next(kernel, stage, height, arguments))
      nest.wanted_next.push_back(expr::substitute(element, point));
    schedule_nest(b, nest);
  }
}

}  // namespace

void schedule_rows(Builder& b, const Kernel& kernel, const Storage& arguments) {
  const std::size_t shared = kernel.rows().axes;
  const std::int64_t height = shared == 0 ? 1 : rows_in_tile(kernel, b.target());
  b.note(
      {kernel.rows().halo ? Template::row_bands : Template::row_tiles, {height}, "", kernel.stages.size()});
  std::vector<Dim> sizes(shared, 1);
  if (shared > 0) sizes.back() = height;
  for_each_tile(b, extents_of(std::span(kernel.stages.back().axes).first(shared)), sizes,
                [&](const std::vector<Span>& tile) { schedule_tile(b, kernel, arguments, tile, height); });
}

}  // namespace tensorkiln::schedule
