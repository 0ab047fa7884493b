#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "expr/quantise.h"
#include "expr/traverse.h"
#include "ir/estimate.h"

#include "ir/running.h"
#include "passes/passes.h"
#include "schedule/gpu/templates.h"

namespace tensorkiln::passes {
namespace {

constexpr std::size_t most_stages = 16;

template <typename Stages>
Kernel kernel_of(const Stages& stages, const RowTiling& tiling,
                 const std::set<const Stage*>& also_stored = {}) {
  Kernel kernel;
  for (const Stage* stage : stages)
    kernel.stages.emplace_back(*stage).is_in_scratch =
        stage != *stages.rbegin() && !also_stored.contains(stage);
  if (stages.size() > 1) kernel.tiling = tiling;
  return kernel;
}

/// Puts the kernels, which are in order, in the place of the blocks' `Compute` steps.
void place_kernels(Module& module, std::vector<Kernel> kernels) {
  module.stages.clear();
  std::vector<std::vector<Kernel*>> by_block(module.blocks.size());
  for (Kernel& kernel : kernels)
    by_block[kernel.root().is_foldable() ? constant_block : kernel.root().block].push_back(&kernel);

  for (std::size_t block = 0; block < by_block.size(); ++block) {
    std::vector<Step>& steps = module.blocks[block].steps;
    auto next = by_block[block].begin();
    const auto end = by_block[block].end();
    std::unordered_set<int> computed;
    for (Step& step : std::exchange(steps, {})) {
      const auto* compute = std::get_if<Compute>(&step);
      if (compute == nullptr) steps.push_back(std::move(step));
      for (; compute != nullptr && !computed.contains(compute->result); ++next) {
        TK_ASSERT(next != end);
        for (const Stage& stage : (*next)->stages) computed.insert(stage.result);
        steps.emplace_back(std::move(**next));
      }
    }
    for (; next != end; ++next) steps.emplace_back(std::move(**next));
  }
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

/// What an element of the panels counts for in the cache.
std::int64_t element_bytes(const Contraction& form) { return form.dot ? 1 : itemsize(form.reduce.dtype()); }

/// Whether the stage rounds its operand to bytes, or measures the range for that, or sums such bytes. That is
/// so little arithmetic that it is best done while the operand is in cache, even if others need it stored.
bool is_quantising(const Stage& stage) {
  const auto is_of_integers = [](const PrimExpr& reduce) { return reduce.dtype() == DType::int32; };
  return stage.contraction() == nullptr &&
         (expr::is_byte(stage.tensor.dtype()) ||
          std::ranges::any_of(expr::reductions_of(stage.body), is_of_integers));
}

/// Whether a product with weights has so many rows that it loses nothing by reading all the weights again for
/// each tile of them. With fewer, the weights are better streamed once, by a kernel of their own.
bool can_reread_weights(const Contraction& form, std::span<const Dim> rows, const Target& target) {
  const auto is_row = [&](const Dim& axis) {
    return extent_of(axis) == 1 || std::ranges::count(form.rows, axis) > 0;
  };
  if (rows.empty() || !std::ranges::all_of(rows, is_row) || !as_plain_operand(form.b.value)) return false;
  // An unknown first size is likely to be a batch, which may well be one.
  const std::int64_t images =
      extent_of(rows[0]).is_constant() ? 1 : std::max<std::int64_t>(1, size_hint(extent_of(rows[0])));
  const std::int64_t all = size_hint(volume(form.rows)) / images, shared = size_hint(volume(rows)) / images;
  const std::int64_t bytes =
      size_hint(volume(form.batch) * volume(form.columns) * volume(form.depth())) * element_bytes(form);
  constexpr std::int64_t enough_tiles = 12, least_tile = 12;
  if (shared < enough_tiles || size_hint(extent_of(rows.back())) * (all / shared) < least_tile) return false;
  // A batch of products has wide rows, which are worth keeping in cache even where the weights are not.
  if (!form.batch.empty()) return all >= enough_tiles * least_tile && bytes <= 8 * target.l2_bytes;
  return all >= enough_tiles * 4 * least_tile && bytes <= 2 * target.l2_bytes;
}

/// The hint, or the default one if that is less. A long example must not leave a softmax's scores in memory.
std::int64_t modest_hint(const Dim& size) {
  const std::int64_t hinted = size_hint(size);
  const SizeHintScope defaults(nullptr);
  return std::min(hinted, size_hint(size));
}

/// Whether the stage runs well a few rows at a time, where a row is one value of its first `row_axes` axes.
bool runs_by_rows(const Stage& stage, std::size_t row_axes, const Target& target) {
  const std::span<const Dim> rows = std::span(stage.axes).first(row_axes),
                             inner = std::span(stage.axes).subspan(row_axes);
  const std::int64_t length = size_hint(volume(inner));
  if (stage.fits_any_rows) return true;
  if (stage.attention() != nullptr) return false;
  if (stage.butterflies() != nullptr) return !rows.empty() && !inner.empty() && length <= target.l2_bytes / 8;
  if (!stage.unrolled_axes().empty()) {
    // Each row would repeat the arithmetic that an unrolled axis shares.
    return !rows.empty() && std::ranges::find_first_of(rows, stage.unrolled_axes()) == rows.end() &&
           length * itemsize(stage.tensor.dtype()) <= 2 * target.l2_bytes;
  }
  if (const Contraction* form = stage.contraction()) {
    if (form->has_weights()) return can_reread_weights(*form, rows, target);
    // Every tile of rows reads all the panels.
    const std::int64_t panel_bytes =
        modest_hint(volume(form->columns) * volume(form->depth())) * element_bytes(*form);
    const auto is_column = [&](const Dim& axis) { return std::ranges::count(form->columns, axis) > 0; };
    return panel_bytes <= 2 * target.l2_bytes && !rows.empty() && !form->rows.empty() &&
           form->rows.back() == rows.back() && std::ranges::none_of(rows, is_column) &&
           (size_hint(volume(rows)) >= 96 || panel_bytes <= target.l1_bytes);
  }
  // Each row would start its run again.
  if (const auto runs = Runs::match(stage.axes, stage.body); runs && runs->axis < row_axes) return false;
  // A row is one thread's work, and with several axes in it, it may be all the work that there is.
  if (rows.empty() && !operation_count(stage.body).is_constant()) return false;
  const std::int64_t terms = most_terms(stage.body);
  for (const PrimExpr& reduce : expr::reductions_of(stage.body)) {
    // Vectors would lie along an axis that may be very short. Alone, the stage merges it with those before.
    const auto runs_across = [&](const PrimExpr& read) { return stride_along(read, rows.back()) == 1; };
    if (inner.empty() && rows.size() > 1 && !extent_of(rows.back()).is_constant() &&
        std::ranges::all_of(expr::reads_of(reduce), runs_across))
      return false;
  }
  const std::int64_t most = target.l2_bytes / 8;
  return length <= (inner.size() > 1 ? most / 8 : most) && terms <= most / std::max<std::int64_t>(length, 1);
}

/// The rows that an index covers around a multiple of `row`.
std::optional<Halo> reach_of(const PrimExpr& index, const Dim& row) {
  const auto stride = index.op() == Op::index ? stride_of(index->index, row) : std::nullopt;
  if (!stride || !stride->is_constant() || stride->value() < 1) return std::nullopt;
  const Interval rest = range_of(index->index - *stride * row);
  constexpr std::int64_t farthest = 16;
  if (stride->value() > farthest || rest.low < -farthest || rest.high > farthest) return std::nullopt;
  return Halo{stride->value(), rest.low, rest.high};
}

/// Overlapped tiling: how `producer` could lead a kernel whose stages share `row_axes`, if that pays. It must
/// be a product with few weights and an output too large for the caches, and `readers` must take a window of
/// its rows for each of theirs. The rows that two bands share are computed twice.
std::optional<RowTiling> plan_bands(const Stage& producer, const std::set<const Stage*>& readers,
                                    std::size_t row_axes, const Target& target) {
  if (producer.axes.empty() || !producer.unrolled_axes().empty()) return std::nullopt;
  // An unknown first size is likely to be a batch, which may well be one; any other may well be small.
  const std::size_t batch = extent_of(producer.axes[0]).is_constant() ? 0 : 1;
  const Dim bytes = volume(std::span(producer.axes).subspan(batch)) * itemsize(producer.tensor.dtype());
  if (!bytes.is_constant() || bytes.value() <= 4 * target.l2_bytes) return std::nullopt;
  const Contraction* form = producer.contraction();
  if (form == nullptr || !form->has_weights() || !form->batch.empty() ||
      size_hint(volume(form->columns) * volume(form->depth())) * element_bytes(*form) > target.l2_bytes / 2) {
    return std::nullopt;
  }

  std::optional<RowTiling> bands;
  for (const Stage* reader : readers) {
    for (const PrimExpr& read : expr::reads_of(reader->body)) {
      if (read->tensor != producer.tensor) continue;
      std::size_t axis = 0;
      const auto is_shared = [&] {
        return read.arg(axis).same_as(reader->axes[axis]) &&
               extent_of(reader->axes[axis]) == extent_of(producer.axes[axis]);
      };
      const std::size_t limit = std::min(row_axes, form->rows.size());
      while (axis < limit && is_shared()) ++axis;
      const auto halo = axis < limit ? reach_of(read.arg(axis), reader->axes[axis]) : std::nullopt;
      if (!halo || producer.axes[axis] != form->rows[axis] ||
          (bands && (bands->axes != axis + 1 || bands->halo != halo)))
        return std::nullopt;
      bands = RowTiling{axis + 1, halo};
    }
  }
  if (!bands || bands->axes <= batch) return std::nullopt;
  // Enough bands for the threads, each of which fits the last level of cache with room to spare.
  constexpr std::int64_t enough_bands = 8;
  const std::span<const Dim> rows = std::span((*readers.begin())->axes).first(bands->axes).subspan(batch);
  const std::int64_t count = size_hint(volume(rows)) / bands->halo->least_height();
  const bool suits = count >= enough_bands && bytes.value() / count <= 4 * target.l2_bytes;
  return suits ? bands : std::nullopt;
}

/// A band is much more than a row, so only a product can object.
bool runs_by_bands(const Stage& stage, std::size_t row_axes, const Target& target) {
  return stage.unrolled_axes().empty() && stage.attention() == nullptr &&
         (stage.contraction() == nullptr || runs_by_rows(stage, row_axes, target));
}

bool run_together(const std::set<const Stage*>& stages, std::size_t row_axes, const Target& target) {
  if (!target.device || (*stages.rbegin())->is_foldable()) {
    return std::ranges::all_of(stages,
                               [&](const Stage* stage) { return runs_by_rows(*stage, row_axes, target); });
  }
  return schedule::gpu::runs_by_rows(kernel_of(stages, {row_axes}), *target.device);
}

}  // namespace

void make_kernels(Module& module, const Target&) {
  std::vector<Kernel> kernels(module.stages.size());
  for (std::size_t i = 0; i < kernels.size(); ++i) kernels[i].stages.push_back(std::move(module.stages[i]));
  place_kernels(module, std::move(kernels));
}

void fuse_rows(Module& module, const Target& target) {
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

  // Where a function has only stages, nothing waits for a result, which may then be computed later.
  const bool is_straight = std::ranges::all_of(module.blocks[main_block].steps, [](const Step& step) {
    return std::holds_alternative<Compute>(step);
  });
  const auto is_generic = [](const Stage* stage) { return std::holds_alternative<Generic>(stage->form); };

  std::vector<Kernel> kernels;
  std::unordered_set<const Stage*> absorbed;
  for (const Stage& root : std::views::reverse(module.stages)) {
    if (absorbed.contains(&root)) continue;
    // Stages are in one array, so these sets are in program order.
    std::set<const Stage*> members = {&root}, candidates = operands[&root];
    std::size_t row_axes = root.axes.size();
    const auto is_private = [&](const Stage* candidate) {
      const std::set<const Stage*>& its_readers = readers[candidate];
      return its_readers.size() <= members.size() && std::ranges::includes(members, its_readers);
    };
    const auto has_quantising = [&] {
      return std::ranges::any_of(members, [](const Stage* member) { return is_quantising(*member); });
    };
    // A stage that later kernels read too is stored as well, if the kernel is bound by memory.
    const auto may_be_stored = [&](const Stage* candidate) {
      const auto runs_in_time = [&](const Stage* reader) {
        return reader >= &root || absorbed.contains(reader);
      };
      const bool streams = is_generic(candidate) && std::ranges::all_of(members, is_generic);
      return !target.device && (streams || has_quantising()) &&
             std::ranges::all_of(readers[candidate], runs_in_time);
    };
    const auto may_join = [&](const Stage* candidate) {
      if (candidate->is_packing || candidate->is_foldable() || candidate->block != root.block) return false;
      if (candidate->result < 0) return is_private(candidate) || may_be_stored(candidate);
      return is_straight && root.block == main_block && may_be_stored(candidate);
    };
    std::set<const Stage*> also_stored;
    std::vector<const Stage*> left_out;
    while (!candidates.empty() && members.size() < most_stages && !root.is_packing) {
      const Stage* candidate = candidates.extract(std::prev(candidates.end())).value();
      if (!may_join(candidate)) continue;
      std::size_t shared = row_axes;
      for (const Stage* reader : readers[candidate]) {
        if (members.contains(reader)) shared = std::min(shared, shared_axes(*reader, candidate->tensor));
      }
      std::set<const Stage*> joined = members;
      joined.insert(candidate);
      // With no rows, one thread would do it all, and save no store.
      const bool is_stored = candidate->result >= 0 || !is_private(candidate);
      if ((is_stored && shared == 0 && !has_quantising()) || !run_together(joined, shared, target)) {
        if (!is_stored) left_out.push_back(candidate);
        continue;
      }
      if (is_stored) also_stored.insert(candidate);
      row_axes = shared;
      members = std::move(joined);
      absorbed.insert(candidate);
      candidates.insert(operands[candidate].begin(), operands[candidate].end());
    }
    std::vector stages(members.begin(), members.end());
    std::optional<RowTiling> bands;
    if (target.device) left_out.clear();
    for (const Stage* producer : left_out) {
      bands = plan_bands(*producer, readers[producer], row_axes, target);
      const auto fits = [&](const Stage* stage) { return runs_by_bands(*stage, bands->axes, target); };
      const auto is_member = [&](const Stage* operand) { return members.contains(operand); };
      if (bands && std::ranges::all_of(members, fits) &&
          std::ranges::none_of(operands[producer], is_member)) {
        stages.insert(stages.begin(), producer);
        absorbed.insert(producer);
        break;
      }
      bands.reset();
    }
    kernels.push_back(kernel_of(stages, bands.value_or(RowTiling{row_axes}), also_stored));
  }
  std::ranges::reverse(kernels);
  place_kernels(module, std::move(kernels));
}

}  // namespace tensorkiln::passes
