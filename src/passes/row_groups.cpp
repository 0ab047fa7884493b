#include "passes/row_groups.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "expr/traverse.h"
#include "ir/contraction.h"
#include "ir/estimate.h"
#include "passes/bands.h"
#include "schedule/gpu/rows.h"

namespace tensorkiln::passes {
namespace {

using schedule::volume;

constexpr std::size_t most_stages = 16;

Unit make_unit(std::span<const Stage* const> stages, std::size_t row_axes) {
  const Stage& root = *stages.back();
  Unit unit{{{}, stages.size() > 1 ? row_axes : 0},
            {},
            root.result,
            root.is_foldable() ? constant_block : root.block,
            root.why_stored,
            root.is_packing};
  std::unordered_set<std::string_view> seen;
  for (const Stage* stage : stages) {
    unit.group.stages.push_back(static_cast<const schedule::Stage&>(*stage));
    for (const std::string& origin : stage->origins) {
      if (seen.insert(origin).second) unit.origins.push_back(origin);
    }
  }
  return unit;
}

/// How many leading axes `reader` reads `tensor` at, unchanged, wherever it reads it.
std::size_t shared_axes(const Stage& reader, const expr::Tensor& tensor) {
  std::size_t shared = std::min(reader.axes.size(), tensor.shape().size());
  for (const PrimExpr& read : expr::reads_of(reader.body)) {
    for (std::size_t i = 0; read->tensor == tensor && i < shared; ++i) {
      const Dim* index = expr::as_index(read.arg(i));
      if (index == nullptr || *index != reader.axes[i] || tensor.shape()[i] != extent_of(*index)) shared = i;
    }
  }
  return shared;
}

/// Whether a product with weights has so many rows that it loses nothing by reading all the weights again for
/// each tile of them. With fewer, the weights are better streamed once, by a kernel of their own.
bool can_reread_weights(const schedule::Contraction& form, std::span<const Dim> rows, const Target& target) {
  const auto is_row = [&](const Dim& axis) {
    return extent_of(axis) == 1 || std::ranges::count(form.rows, axis) > 0;
  };
  if (rows.empty() || !std::ranges::all_of(rows, is_row) || !schedule::as_plain_operand(form.column_operand))
    return false;
  // An unknown first size is likely to be a batch, which may well be one.
  const std::int64_t images =
      extent_of(rows[0]).is_constant() ? 1 : std::max<std::int64_t>(1, size_hint(extent_of(rows[0])));
  const std::int64_t all = size_hint(volume(form.rows)) / images, shared = size_hint(volume(rows)) / images;
  const std::int64_t bytes =
      size_hint(volume(form.batch) * volume(form.columns) * volume(form.reduce->axes)) *
      itemsize(form.reduce.dtype());
  constexpr std::int64_t enough_tiles = 12, least_tile = 12;
  if (shared < enough_tiles || size_hint(extent_of(rows.back())) * (all / shared) < least_tile) return false;
  // A batch of products has wide rows, which are worth keeping in cache even where the weights are not.
  if (!form.batch.empty()) return all >= enough_tiles * least_tile && bytes <= 8 * target.l2_bytes;
  return all >= enough_tiles * 4 * least_tile && bytes <= 2 * target.l2_bytes;
}

/// Whether the stage runs well a few rows at a time, where a row is one value of its first `row_axes` axes.
bool runs_by_rows(const Stage& stage, std::size_t row_axes, const Target& target) {
  const std::span<const Dim> rows = std::span(stage.axes).first(row_axes),
                             inner = std::span(stage.axes).subspan(row_axes);
  const std::int64_t length = size_hint(volume(inner));
  if (stage.fits_any_rows) return true;
  if (!stage.unrolled.empty()) {
    // Each row would repeat the arithmetic that an unrolled axis shares.
    return !rows.empty() && std::ranges::find_first_of(rows, stage.unrolled) == rows.end() &&
           length * itemsize(stage.tensor.dtype()) <= 2 * target.l2_bytes;
  }
  if (const auto form = schedule::match_contraction(stage.axes, stage.body)) {
    if (expr::is_constant({}, form->column_operand)) return can_reread_weights(*form, rows, target);
    // Every tile of rows reads all the panels.
    const std::int64_t panel_bytes =
        size_hint(volume(form->columns) * volume(form->reduce->axes)) * itemsize(form->reduce.dtype());
    const auto is_column = [&](const Dim& axis) { return std::ranges::count(form->columns, axis) > 0; };
    return panel_bytes <= 2 * target.l2_bytes && !rows.empty() && !form->rows.empty() &&
           form->rows.back() == rows.back() && std::ranges::none_of(rows, is_column) &&
           (size_hint(volume(rows)) >= 96 || panel_bytes <= target.l1_bytes);
  }
  // A row is one thread's work, and with several axes in it, it may be all the work that there is.
  if (rows.empty() && !schedule::operation_count(stage.body).is_constant()) return false;
  std::int64_t terms = 1;
  for (const PrimExpr& reduce : expr::reductions_of(stage.body))
    terms = std::max(terms, size_hint(volume(reduce->axes)));
  const std::int64_t most = target.l2_bytes / 8;
  return length <= (inner.size() > 1 ? most / 8 : most) && terms <= most / std::max<std::int64_t>(length, 1);
}

/// A band is much more than a row, so only a product can object.
bool runs_by_bands(const Stage& stage, std::size_t row_axes, const Target& target) {
  return stage.unrolled.empty() &&
         (!schedule::match_contraction(stage.axes, stage.body) || runs_by_rows(stage, row_axes, target));
}

bool run_together(const std::set<const Stage*>& stages, std::size_t row_axes, const Target& target) {
  if (!target.device || (*stages.rbegin())->is_foldable()) {
    return std::ranges::all_of(stages,
                               [&](const Stage* stage) { return runs_by_rows(*stage, row_axes, target); });
  }
  schedule::Group group{.row_axes = row_axes};
  for (const Stage* stage : stages) group.stages.push_back(static_cast<const schedule::Stage&>(*stage));
  return schedule::gpu::runs_by_rows(group, *target.device);
}

}  // namespace

std::vector<Unit> separate_units(const Module& module) {
  std::vector<Unit> units;
  units.reserve(module.stages.size());
  for (const Stage& stage : module.stages) units.push_back(make_unit(std::array{&stage}, 0));
  return units;
}

std::vector<Unit> group_rows(const Module& module, const Target& target) {
  std::unordered_map<const expr::TensorNode*, const Stage*> definitions;
  std::unordered_map<const Stage*, std::set<const Stage*>> readers, operands;
  for (const Stage& stage : module.stages) {
    for (const PrimExpr& read : expr::reads_of(stage.body)) {
      const auto found = definitions.find(read->tensor.get());
      if (found == definitions.end()) continue;
      readers[found->second].insert(&stage);
      operands[&stage].insert(found->second);
    }
    definitions[stage.tensor.get()] = &stage;
  }

  std::vector<Unit> units;
  std::unordered_set<const Stage*> absorbed;
  for (const Stage& root : std::views::reverse(module.stages)) {
    if (absorbed.contains(&root)) continue;
    // Stages are in one array, so these sets are in program order.
    std::set<const Stage*> members = {&root}, candidates = operands[&root];
    std::size_t row_axes = root.axes.size();
    const auto may_join = [&](const Stage* candidate) {
      const std::set<const Stage*>& its_readers = readers[candidate];
      return candidate->result < 0 && !candidate->is_packing && !candidate->is_foldable() &&
             candidate->block == root.block && its_readers.size() <= members.size() &&
             std::ranges::includes(members, its_readers);
    };
    std::vector<const Stage*> left_out;
    while (!candidates.empty() && members.size() < most_stages && !root.is_packing) {
      const Stage* candidate = candidates.extract(std::prev(candidates.end())).value();
      if (!may_join(candidate)) continue;
      std::size_t shared = row_axes;
      for (const Stage* reader : readers[candidate])
        shared = std::min(shared, shared_axes(*reader, candidate->tensor));
      std::set<const Stage*> joined = members;
      joined.insert(candidate);
      if (!run_together(joined, shared, target)) {
        left_out.push_back(candidate);
        continue;
      }
      row_axes = shared;
      members = std::move(joined);
      absorbed.insert(candidate);
      candidates.insert(operands[candidate].begin(), operands[candidate].end());
    }
    std::vector stages(members.begin(), members.end());
    std::optional<Banding> bands;
    for (const Stage* producer : target.device ? std::vector<const Stage*>() : left_out) {
      const std::vector its_readers(readers[producer].begin(), readers[producer].end());
      bands = plan_bands(*producer, its_readers, row_axes, target);
      const auto fits = [&](const Stage* stage) { return runs_by_bands(*stage, bands->row_axes, target); };
      const auto is_member = [&](const Stage* operand) { return members.contains(operand); };
      if (bands && std::ranges::all_of(members, fits) &&
          std::ranges::none_of(operands[producer], is_member)) {
        stages.insert(stages.begin(), producer);
        absorbed.insert(producer);
        break;
      }
      bands.reset();
    }
    units.push_back(make_unit(stages, bands ? bands->row_axes : row_axes));
    if (bands) units.back().group.halo = bands->halo;
  }
  std::ranges::reverse(units);
  return units;
}

}  // namespace tensorkiln::passes
