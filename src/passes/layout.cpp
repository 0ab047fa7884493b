#include "passes/layout.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "expr/compute.h"
#include "expr/redirect.h"
#include "expr/traverse.h"
#include "ir/contraction.h"
#include "ir/estimate.h"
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
}

std::vector<Dim> preferred_order(std::vector<Dim> axes, const PrimExpr& body) {
  auto form = schedule::match_contraction(axes, body);
  if (!form) {
    follow_largest_operand(axes, body);
    return axes;
  }
  follow_largest_operand(form->rows, form->row_operand);
  follow_largest_operand(form->columns, form->column_operand);
  // Weights are packed in any order, so with no consumer to suit, an axis that can fill a vector goes last:
  // the channels of a transposed convolution, and not its taps.
  const auto length = [](const Dim& axis) { return size_hint(extent_of(axis)); };
  if (body.same_as(form->reduce) && expr::is_constant({}, form->column_operand) &&
      length(form->columns.back()) < 8) {
    const auto longest = std::ranges::max_element(form->columns, {}, length);
    if (length(*longest) >= 8) std::rotate(longest, longest + 1, form->columns.end());
  }
  std::erase_if(axes, [](const Dim& axis) { return extent_of(axis) != 1; });
  // The groups of a convolution belong with its channels; the heads of attention are separate matrices.
  const bool has_weights = expr::is_constant({}, form->column_operand);
  for (const auto* part :
       {has_weights ? &form->rows : &form->batch, has_weights ? &form->batch : &form->rows, &form->columns}) {
    axes.insert(axes.end(), part->begin(), part->end());
  }
  return axes;
}

class Layouts {
 public:
  explicit Layouts(const Module& module) {
    for (const Stage& stage : module.stages) {
      for (const PrimExpr& read : expr::reads_of(stage.body)) {
        if (!expr::are_plain(read->args)) gathered_.insert(read->tensor.get());
      }
    }
  }

  /// Appends the stage as it is to be stored, and after it any copy that a result needs.
  void place(const Stage& stage, std::vector<Stage>& stages) {
    const SplitDefinition split = split_axes(stage.axes, with_placed_reads(stage.body));
    std::vector<Dim> axes = split.axes;
    // An index that depends on data carries its range check, so it must not be dropped with its axis.
    if (!gathered_.contains(stage.tensor.get()))
      std::erase_if(axes, [](const Dim& axis) { return extent_of(axis) == 1; });
    const PrimExpr body = expr::substitute(split.body, schedule::units_at_zero(split.axes));

    const std::vector<Dim> preferred = preferred_order(axes, body);
    const bool is_copied =
        stage.result >= 0 && body->has_reduce && !axes.empty() && preferred.back() != axes.back();
    Stage placed = derive_stage(stage, stage.tensor->name, stage.result < 0 || is_copied ? preferred : axes,
                                body, is_copied ? -1 : stage.result);
    placed.why_stored = is_copied ? "the result has another layout" : stage.why_stored;
    const PrimExpr element = placed.tensor(placed.axes);
    views_[stage.tensor.get()] = {stage.axes,
                                  expr::substitute(element, schedule::assign(split.axes, split.indices))};
    stages.push_back(std::move(placed));

    if (is_copied) stages.push_back(derive_stage(stage, stage.tensor->name, axes, element, stage.result));
  }

 private:
  /// An original tensor, as a read of the one that replaces it.
  struct View {
    std::vector<Dim> axes;
    PrimExpr element;
  };

  PrimExpr with_placed_reads(const PrimExpr& body) const {
    return expr::redirect_reads(body, views_, [](const View& view, const PrimExpr& read) {
      return expr::substitute(view.element, view.axes, read->args);
    });
  }

  std::unordered_set<const expr::TensorNode*> gathered_;
  expr::TensorMap<View> views_;
};

}  // namespace

void choose_layouts(Module& module) {
  Layouts layouts(module);
  std::vector<Stage> stages;
  for (const Stage& stage : module.stages) layouts.place(stage, stages);
  module.stages = std::move(stages);
}

}  // namespace tensorkiln::passes
