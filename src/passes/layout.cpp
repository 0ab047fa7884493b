#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "expr/compute.h"
#include "expr/hadamard.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "passes/passes.h"
#include "passes/split_axes.h"

namespace tensorkiln::passes {
namespace {

/// Sorts the axes as the largest tensor in `e` stores them. An axis that it lacks stays after its neighbour.
void follow_largest_operand(std::vector<Dim>& axes, const PrimExpr& e) {
  const Exprs reads = expr::reads_of(e);
  const auto largest = std::ranges::max_element(reads, {}, [](const PrimExpr& read) {
    return std::pair(!read->tensor->is_constant, size_hint(product(read->tensor.shape())));
  });
  if (largest == reads.end()) return;
  std::unordered_map<Dim, std::ptrdiff_t, DimHash> position;
  std::ptrdiff_t previous = -1;
  for (const Dim& axis : axes) {
    for (std::ptrdiff_t i = 0; i < std::ssize((*largest)->args); ++i) {
      if (expr::uses(largest->arg(i), axis)) previous = i;
    }
    position[axis] = previous;
  }
  std::ranges::stable_sort(axes, {}, [&](const Dim& axis) { return position[axis]; });
  // A few reductions of each channel, such as both ends of its range, leave the vectors to the channels. So
  // do a few groups of channels that are interleaved.
  const std::size_t rank = axes.size();
  if (e->has_reduce && rank > 1 && range_of(extent_of(axes.back())).high <= 4 &&
      stride_along(*largest, axes.back()) != 1 && stride_along(*largest, axes[rank - 2]) == 1) {
    std::swap(axes[rank - 2], axes.back());
  }
}

Axes preferred_order(const Stage& stage) {
  Axes axes = stage.axes;
  if (stage.butterflies() != nullptr) return axes;
  if (const Attention* form = stage.attention()) {
    std::ranges::stable_partition(
        axes, [&](const Dim& axis) { return std::ranges::count(form->columns, axis) == 0; });
    return axes;
  }
  if (stage.contraction() == nullptr) {
    follow_largest_operand(axes, stage.body);
    return axes;
  }
  Contraction form = *stage.contraction();
  follow_largest_operand(form.rows, form.a.value);
  follow_largest_operand(form.columns, form.b.value);
  // Weights are packed in any order, so with no epilogue to suit, an axis that can fill a vector goes last:
  // the channels of a transposed convolution, and not its taps.
  const auto length = [](const Dim& axis) { return size_hint(extent_of(axis)); };
  if (stage.body.same_as(form.reduce) && form.has_weights() && length(form.columns.back()) < 8) {
    const auto longest = std::ranges::max_element(form.columns, {}, length);
    if (length(*longest) >= 8) std::rotate(longest, longest + 1, form.columns.end());
  }
  std::erase_if(axes, [](const Dim& axis) { return extent_of(axis) != 1; });
  // The groups of a convolution belong with its channels; the heads of attention are separate matrices.
  return axes + (form.has_weights() ? form.rows + form.batch : form.batch + form.rows) + form.columns;
}

/// Tensors that have been replaced, each as a read of its replacement.
class Views {
 public:
  /// The element of `original` at its axes is now `element`.
  void add(const Stage& original, PrimExpr element) {
    views_[original.tensor.get()] = {original.axes, std::move(element)};
  }

  PrimExpr operator()(const PrimExpr& e) const {
    return expr::redirect_reads(e, views_, [](const Definition& view, const PrimExpr& read) {
      return expr::substitute(view.body, view.axes, read->args);
    });
  }

 private:
  expr::TensorMap<Definition> views_;
};

/// The same definition, stored with its axes in another order.
Stage permuted(const Stage& stage, const Axes& axes) {
  Stage placed = derive_stage(stage, stage.tensor->name, axes, stage.body);
  placed.why_stored = stage.why_stored;
  placed.form = stage.form;
  if (auto* form = std::get_if<Contraction>(&placed.form)) {
    for (Axes* part : {&form->batch, &form->rows, &form->columns})
      std::ranges::sort(*part, {}, [&](const Dim& axis) { return std::ranges::find(axes, axis); });
  }
  return placed;
}

/// Where a reduction reads a tensor many times over, at places that are data and the same for each channel:
/// a copy of it with the channels last, so that a vector of them is one load. The stage then reads that.
std::optional<Stage> gather_by_channels(Stage& stage, const Target& target) {
  if (target.device || !stage.body->has_reduce || !std::holds_alternative<Generic>(stage.form))
    return std::nullopt;
  Exprs reads = expr::reads_of(stage.body);
  std::erase_if(
      reads, [](const PrimExpr& read) { return read->args.empty() || read->args.back().op() == Op::index; });
  if (reads.empty()) return std::nullopt;
  const expr::Tensor source = reads[0]->tensor;
  constexpr std::int64_t least_reads_of_each = 4;
  const double uses = static_cast<double>(size_hint(volume(stage.axes))) *
                      static_cast<double>(most_terms(stage.body) * std::ssize(reads));
  if (uses < least_reads_of_each * static_cast<double>(size_hint(product(source.shape()))))
    return std::nullopt;

  for (int position = 0; position + 1 < source.rank(); ++position) {
    const auto channel = std::ranges::find_if(
        stage.axes, [&](const Dim& axis) { return reads[0].arg(position).same_as(axis); });
    if (channel == stage.axes.end() || size_hint(extent_of(*channel)) < target.lanes()) continue;
    const auto is_by_channel = [&](const PrimExpr& read) {
      const auto uses_it = [&](const PrimExpr& index) { return expr::uses(index, *channel); };
      return read->tensor == source && read.arg(position).same_as(*channel) &&
             std::ranges::count_if(read->args, uses_it) == 1;
    };
    if (!std::ranges::all_of(reads, is_by_channel)) continue;
    const auto moved_last = [&](auto items) {
      std::rotate(items.begin() + position, items.begin() + position + 1, items.end());
      return items;
    };
    Axes axes;
    for (const Dim& size : source.shape()) axes.push_back(make_variable("i", size));
    Stage copy = derive_stage(stage, source->name + ".by_channels", moved_last(axes), source(axes));
    copy.why_stored = "its reader needs its channels last";
    stage.body = expr::rewrite(stage.body, [&](const PrimExpr& e) {
      return e.op() == Op::read && e->tensor == source
                 ? expr::make_read(copy.tensor, moved_last(Exprs(e->args.begin(), e->args.end())))
                 : e;
    });
    return copy;
  }
  return std::nullopt;
}

Form form_of(const Stage& stage, const Target& target) {
  if (!target.device && !stage.axes.empty()) {
    const PrimExpr operand = expr::hadamard_operand(stage.body, stage.axes.back());
    if (operand.defined()) return Butterflies{operand};
    if (auto attention = Attention::match(stage.axes, stage.body)) return std::move(*attention);
  }
  auto match = match_contraction(stage.axes, stage.body);
  auto* form = std::get_if<Contraction>(&match);
  if (form == nullptr) return Generic{std::get<std::string>(match)};
  if (target.device && form->group_sum.defined()) return Generic{"it has several reductions"};
  return std::move(*form);
}

}  // namespace

void split_reshaped_axes(Module& module, const Target&) {
  TensorSet gathered;
  for (const Stage& stage : module.stages) {
    for (const PrimExpr& read : expr::reads_of(stage.body)) {
      if (!expr::are_plain(read->args)) gathered.insert(read->tensor.get());
    }
  }
  Views views;
  for (const Stage& stage : std::exchange(module.stages, {})) {
    const SplitDefinition split = split_axes(stage.axes, views(stage.body));
    Axes axes = split.axes;
    // An index that depends on data carries its range check, so it must not be dropped with its axis.
    if (!gathered.contains(stage.tensor.get()))
      std::erase_if(axes, [](const Dim& axis) { return extent_of(axis) == 1; });
    Stage& finer = module.stages.emplace_back(
        derive_stage(stage, stage.tensor->name, axes, expr::substitute(split.body, units_at_zero(split.axes)),
                     stage.result));
    finer.why_stored = stage.why_stored;
    views.add(stage, expr::substitute(finer.tensor(axes), assign(split.axes, split.indices)));
  }
}

void recognise_forms(Module& module, const Target& target) {
  for (Stage& stage : module.stages) stage.form = form_of(stage, target);
}

void choose_layouts(Module& module, const Target& target) {
  // A reduction that picks whole rows of a tensor by data needs those rows to stay contiguous.
  TensorSet picked_by_rows;
  for (const Stage& stage : module.stages) {
    for (const PrimExpr& reduce : expr::reductions_of(stage.body)) {
      for (const PrimExpr& read : expr::reads_of(reduce)) {
        if (!expr::are_plain(read->args) && !stage.axes.empty() &&
            read->args.back().same_as(stage.axes.back()))
          picked_by_rows.insert(read->tensor.get());
      }
    }
  }
  Views views;
  for (Stage& stage : std::exchange(module.stages, {})) {
    const bool stays =
        picked_by_rows.contains(stage.tensor.get()) && std::holds_alternative<Generic>(stage.form);
    stage.rewrite(views);
    if (std::optional<Stage> copy = gather_by_channels(stage, target))
      module.stages.push_back(std::move(*copy));
    const Axes preferred = stays ? stage.axes : preferred_order(stage);
    const bool is_copied = stage.result >= 0 && stage.body->has_reduce && !preferred.empty() &&
                           preferred.back() != stage.axes.back();
    if (preferred == stage.axes || (stage.result >= 0 && !is_copied)) {
      module.stages.push_back(std::move(stage));
      continue;
    }
    Stage& placed = module.stages.emplace_back(permuted(stage, preferred));
    const PrimExpr element = placed.tensor(preferred);
    views.add(stage, element);
    if (!is_copied) continue;
    placed.why_stored = "the result has another layout";
    module.stages.push_back(derive_stage(stage, stage.tensor->name, stage.axes, element, stage.result));
  }
}

}  // namespace tensorkiln::passes
