#include "schedule/schedule.h"

#include <fmt/core.h>

#include <algorithm>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "schedule/contraction.h"
#include "schedule/estimate.h"
#include "schedule/pointwise.h"
#include "schedule/reduction.h"
#include "schedule/unrolled.h"

namespace tensorkiln::schedule {
namespace {

/// The kernel's own tensors, by those of the group that they stand for.
using Storage = std::unordered_map<const expr::TensorNode*, expr::Tensor>;

void schedule_nest(Builder& b, const Nest& nest) {
  if (!nest.unrolled.empty()) return schedule_unrolled(b, nest);
  if (!nest.value->has_reduce) return schedule_pointwise(b, nest);
  if (const auto form = match_contraction(nest.axes, nest.value)) {
    const auto panels = as_panels(*form);
    if (panels && fits_register_tile(*form, *panels, b.target()))
      return schedule_contraction(b, nest, *form, *panels);
  }
  schedule_reduction(b, nest);
}

Nest nest_of(const Stage& stage, const Storage& arguments) {
  const auto localise = [&](const PrimExpr& root) {
    return expr::rewrite(root, [&](const PrimExpr& e) {
      const auto found = e.op() == Op::read ? arguments.find(e->tensor.get()) : arguments.end();
      return found == arguments.end() ? e : expr::make_read(found->second, e->args);
    });
  };
  const auto stored = arguments.find(stage.tensor.get());
  return {stage.axes,
          stored == arguments.end() ? PrimExpr() : stored->second(stage.axes),
          localise(stage.body),
          {},
          stage.unrolled};
}

/// Near `wanted`, and if possible a divisor of the extent, so that every tile has one known size.
std::int64_t fitted_tile(const Dim& extent, std::int64_t wanted) {
  if (!extent.is_constant()) return wanted;
  for (std::int64_t size = wanted + wanted / 4; 2 * size > wanted; --size) {
    if (extent.value() % size == 0) return size;
  }
  return even_tile(extent, wanted).value();
}

std::int64_t rows_in_tile(const Group& group, const Target& target) {
  const Dim& extent = extent_of(group.stages.back().axes[group.row_axes - 1]);
  if (group.halo) return fitted_tile(extent, group.halo->least_height());
  std::int64_t longest = 1, work = 1;
  for (const Stage& stage : group.stages) {
    const std::span inner = std::span(stage.axes).subspan(group.row_axes);
    // A panel is read from L2 once and then used by a few register tiles.
    if (const auto form = match_contraction(stage.axes, stage.body)) {
      std::int64_t each = 1;
      for (const Dim& axis : form->rows)
        each *= std::ranges::count(inner, axis) > 0 ? std::max<std::int64_t>(1, typical(extent_of(axis))) : 1;
      const bool has_weights = expr::is_constant({}, form->column_operand);
      const std::int64_t tiles = has_weights && form->batch.empty() ? 8 : 4;
      const std::int64_t rows =
          std::max<std::int64_t>(1, tiles * choose_register_tile(*form, target).rows / each);
      return has_weights ? fitted_tile(extent, rows) : rows;
    }
    longest = std::max(longest, typical(volume(inner)));
    work = std::max(work, typical(volume(inner) * operation_count(stage.body)));
  }
  // A row's results are used while they are still in L1. Eight rows hide each one's latency; more are for
  // rows so short that a tile would otherwise be no work at all.
  const std::int64_t rows =
      std::clamp<std::int64_t>(target.l1_bytes / 16 / longest, 1, std::max<std::int64_t>(8, 4096 / work));
  return extent.is_constant() ? even_tile(extent, rows).value() : rows;
}

/// An earlier stage whose scratch stage `index` can overwrite: one that it is the last to read, element by
/// element.
const Stage* stage_to_overwrite(const Group& group, std::size_t index) {
  const Stage& stage = group.stages[index];
  const auto reads = [](const Stage& reader, const expr::Tensor& tensor) {
    Exprs found = expr::reads_of(reader.body);
    std::erase_if(found, [&](const PrimExpr& read) { return read->tensor != tensor; });
    return found;
  };
  for (const Stage& earlier : std::span(group.stages).first(index)) {
    const expr::Tensor& tensor = earlier.tensor;
    if (stage.body->has_reduce || (group.halo && &earlier == group.stages.data()) ||
        tensor.dtype() != stage.tensor.dtype() || tensor.shape() != stage.tensor.shape())
      continue;
    const Exprs uses = reads(stage, tensor);
    const auto reads_it = [&](const Stage& later) { return !reads(later, tensor).empty(); };
    if (uses.size() == 1 && uses[0].same_as(tensor(stage.axes)) &&
        std::ranges::none_of(std::span(group.stages).subspan(index + 1), reads_it)) {
      return &earlier;
    }
  }
  return nullptr;
}

/// A stage in the middle of a group leaves memory idle, so it can fetch the rows that this tile will store,
/// and those that the next one will read.
Exprs elements_wanted_next(const Group& group, const Stage& stage, std::int64_t height,
                           const Storage& arguments) {
  if (group.row_axes == 0 || group.halo || &stage == &group.stages.back()) return {};
  Exprs elements;
  const auto add = [&](const expr::Tensor& tensor, std::int64_t rows_ahead) {
    if (!arguments.contains(tensor.get()) || tensor.shape() != stage.tensor.shape()) return;
    std::vector<Dim> at = stage.axes;
    at[group.row_axes - 1] = at[group.row_axes - 1] + rows_ahead;
    elements.push_back(arguments.at(tensor.get())(at));
  };
  for (const PrimExpr& read : expr::reads_of(group.stages.front().body)) add(read->tensor, height);
  add(group.stages.back().tensor, 0);
  return elements;
}

/// The rows of the first stage that a tile's windows cover, and the most that there can be.
std::pair<Span, Dim> rows_under_windows(Builder& b, const Group& group, const Span& tile,
                                        std::int64_t height) {
  const auto& [stride, low, high] = group.halo.value();
  const Dim &extent = extent_of(group.stages[0].axes[group.row_axes - 1]),
            most = stride * (height - 1) + high - low + 1;
  const Dim first = b.let("first", clamp(stride * tile.start + low, 0, extent), extent + 1);
  const Dim end = min(stride * (tile.start + tile.count - 1) + high + 1, extent);
  return {{first, b.let("count", max(end - first, 0), most + 1), extent}, most};
}

/// For each tile of rows, runs every stage's own template on those rows.
void schedule_rows(Builder& b, const Group& group, const Storage& arguments) {
  const std::size_t shared = group.row_axes;
  const std::int64_t height = shared == 0 ? 1 : rows_in_tile(group, b.target());
  b.note(
      fmt::format("{} stages by {} of {} rows", group.stages.size(), group.halo ? "bands" : "tiles", height));
  std::vector<Dim> sizes(shared, 1);
  if (shared > 0) sizes.back() = height;

  for_each_tile(
      b, extents_of(std::span(group.stages.back().axes).first(shared)), sizes,
      [&](const std::vector<Span>& tile) {
        Storage scratch;
        const Span own = shared == 0 ? Span{0, 1, 1} : tile.back();
        const std::pair<Span, Dim> usual(own, height),
            leading = group.halo ? rows_under_windows(b, group, own, height) : usual;
        for (std::size_t i = 0; i < group.stages.size(); ++i) {
          const Stage& stage = group.stages[i];
          const auto& [rows, most_rows] = i == 0 ? leading : usual;
          const Dim row = make_variable("row", rows.count);
          const auto in_scratch = [&](const expr::Tensor& tensor, Exprs indices) {
            const bool is_window = group.halo && i > 0 && tensor == group.stages[0].tensor;
            const Dim position = is_window ? indices[shared - 1]->index - leading.first.start : row;
            indices.erase(indices.begin(), indices.begin() + static_cast<std::ptrdiff_t>(shared));
            indices.insert(indices.begin(), position);
            return expr::make_read(scratch.at(tensor.get()), std::move(indices));
          };

          Nest nest = nest_of(stage, arguments);
          nest.value = expr::rewrite(nest.value, [&](const PrimExpr& e) {
            return e.op() == Op::read && scratch.contains(e->tensor.get()) ? in_scratch(e->tensor, e->args)
                                                                           : e;
          });
          if (!nest.element.defined()) {
            Shape shape = {most_rows};
            shape.insert(shape.end(), stage.tensor.shape().begin() + static_cast<std::ptrdiff_t>(shared),
                         stage.tensor.shape().end());
            const Stage* dead = stage_to_overwrite(group, i);
            scratch[stage.tensor.get()] = dead != nullptr
                                              ? scratch.at(dead->tensor.get())
                                              : b.scratch(stage.tensor->name, stage.tensor.dtype(), shape);
            nest.element = in_scratch(stage.tensor, Exprs(stage.axes.begin(), stage.axes.end()));
          }
          Substitution point = tile_origin(std::span(stage.axes).first(shared), tile);
          if (shared > 0) point.back().second = rows.start + row;
          nest.axes.erase(nest.axes.begin(), nest.axes.begin() + static_cast<std::ptrdiff_t>(shared));
          nest.axes.insert(nest.axes.begin(), row);
          nest.element = expr::substitute(nest.element, point);
          nest.value = expr::substitute(nest.value, point);
          for (const PrimExpr& element : elements_wanted_next(group, stage, height, arguments))
            nest.wanted_next.push_back(expr::substitute(element, point));
          schedule_nest(b, nest);
        }
      });
}

void schedule_stages(Builder& b, const Group& group, const Storage& arguments) {
  if (group.stages.size() > 1) return schedule_rows(b, group, arguments);
  schedule_nest(b, nest_of(group.stages[0], arguments));
}

void add_shortcut(Builder& b, Kernel& kernel, const Group& group, const Storage& arguments) {
  const auto& [condition, stages] = group.shortcut.value();
  const Dim chunks = std::exchange(kernel.chunks, stages.empty() ? 0 : 1);
  if (!stages.empty()) {
    Block usual = std::exchange(kernel.body, {});
    b.note("and for one row");
    schedule_stages(b, {stages, group.row_axes}, arguments);
    Block shortcut = std::exchange(kernel.body, {});
    kernel.body.emplace_back(Branch{expr::lt(0, condition), std::move(shortcut), std::move(usual)});
  }
  kernel.chunks = choose(condition, kernel.chunks, chunks);
}

}  // namespace

Kernel schedule(const Group& group, const Target& target) {
  Signature signature = signature_of(group);
  Kernel kernel{.symbols = std::move(signature.symbols), .checks = std::move(signature.checks)};
  Builder b(target, kernel);
  Storage arguments;
  for (const expr::Tensor& tensor : signature.tensors) arguments[tensor.get()] = b.argument(tensor);

  schedule_stages(b, group, arguments);
  if (group.shortcut) add_shortcut(b, kernel, group, arguments);
  for (const Stage& stage : group.stages)
    kernel.cost = kernel.cost + evaluations(stage) * (operation_count(usual_body(stage)) + 2);
  kernel.cost = floordiv(kernel.cost, 2 * target.lanes());
  return kernel;
}

}  // namespace tensorkiln::schedule
