#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "expr/compute.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "ir/running.h"
#include "passes/passes.h"

namespace tensorkiln::passes {
namespace {

/// The positions `first + stride * i`, for i below `count`.
struct Slice {
  Dim first, stride, count;
  bool operator==(const Slice&) const = default;
};

/// What the readers so far want of one axis.
struct Demand {
  std::optional<Slice> slice;  ///< Empty once they differ.
  bool is_inside = true;       ///< Whether the slice is known to lie in the axis.
};

bool has_only_symbols_of(const Dim& x, const Shape& shape) {
  bool only = true;
  for_each_atom(x, [&](const AtomPtr& atom) {
    const auto has_it = [&](const Dim& size) { return depends_on(size, to_dim(atom)); };
    only = only && (!atom->is_leaf() || std::ranges::any_of(shape, has_it));
  });
  return only;
}

class Narrower {
 public:
  /// Stages come last first.
  void narrow(Stage& stage) {
    if (const auto found = demands_.find(stage.tensor.get());
        found != demands_.end() && stage.result < 0 && !stage.tensor->is_constant) {
      shrink(stage, found->second);
    }
    std::unordered_set<const expr::ExprNode*> guarded;
    expr::visit(stage.body, [&](const PrimExpr& e) {
      if (e.op() != Op::if_then_else) return e->has_read;
      for (const PrimExpr& read : expr::reads_of(e)) guarded.insert(read.get());
      return false;
    });
    for (const PrimExpr& read : expr::reads_of(stage.body)) note(read, guarded.contains(read.get()));
  }

  /// Points the stage's reads at the tensors that have shrunk.
  void redirect(Stage& stage) const {
    if (shrunk_.empty()) return;
    stage.body = expr::redirect_reads(stage.body, shrunk_, [&](const Shrunk& shrunk, const PrimExpr& read) {
      Exprs indices = read->args;
      for (const std::size_t axis : shrunk.axes) indices[axis] = counter_of(indices[axis]).value();
      return expr::make_read(shrunk.tensor, std::move(indices));
    });
  }

 private:
  /// The one variable that an index counts with, or 0 if it has none.
  std::optional<Dim> counter_of(const PrimExpr& index) const {
    if (index.op() != Op::index) return std::nullopt;
    Axes variables = expr::free_variables(index);
    std::erase_if(variables, [&](const Dim& variable) { return count_of(variable) == 1; });
    if (variables.size() > 1) return std::nullopt;
    return variables.empty() ? Dim(0) : variables[0];
  }

  /// A variable's extent, unless that is 0.
  Dim count_of(const Dim& variable) const {
    const auto found = counts_.find(variable);
    return found != counts_.end()                    ? found->second
           : range_of(extent_of(variable)).high == 1 ? 1
                                                     : extent_of(variable);
  }

  std::optional<Slice> slice_of(const PrimExpr& index) const {
    const auto counter = counter_of(index);
    if (!counter) return std::nullopt;
    Substitution origin;
    for (const Dim& variable : expr::free_variables(index)) origin.emplace_back(variable, 0);
    const Dim first = substitute(index->index, origin);
    if (*counter == 0) return Slice{first, 0, 1};
    const auto stride = stride_of(index->index, *counter);
    if (!stride || has_variables(*stride) || range_of(*stride).low < 0) return std::nullopt;
    return Slice{first, *stride, count_of(*counter)};
  }

  void note(const PrimExpr& read, bool is_guarded) {
    const Shape& shape = read->tensor.shape();
    const auto [entry, is_first] = demands_.try_emplace(read->tensor.get(), shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      Demand& demand = entry->second[axis];
      if (!is_first && !demand.slice) continue;
      const std::optional<Slice> slice = slice_of(read.arg(axis));
      const bool is_useful = slice && (is_first || slice == demand.slice) && slice->count != shape[axis] &&
                             4 * size_hint(slice->count) <= 3 * size_hint(shape[axis]);
      demand.is_inside = demand.is_inside && is_useful && fits(*slice, shape[axis]) == 1;
      // A read that is always made is in range whenever its stage has any elements. A guarded one need not
      // be.
      demand.slice = is_useful && (demand.is_inside || !is_guarded) ? slice : std::nullopt;
    }
  }

  static Dim fits(const Slice& slice, const Dim& extent) {
    return is_less_equal(0, slice.first) *
           is_less_equal(slice.first + slice.stride * (slice.count - 1) + 1, extent);
  }

  void shrink(Stage& stage, const std::vector<Demand>& demands) {
    const Shape& shape = stage.tensor.shape();
    Axes axes = stage.axes;
    Substitution positions;
    std::vector<std::size_t> changed;
    const auto runs = Runs::match(stage.axes, stage.body);
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      const std::optional<Slice>& slice = demands[axis].slice;
      // Any other symbol might not have its value yet when the stage runs.
      const auto is_known = [&](const Dim& x) { return has_only_symbols_of(x, shape); };
      if (!slice || !is_known(slice->first) || !is_known(slice->stride) || !is_known(slice->count)) continue;
      // Each element that is left would cost a whole run, where all of them together cost one pass.
      if (runs && runs->axis == axis && size_hint(slice->count * runs->period) > 8 * size_hint(shape[axis]))
        continue;
      axes[axis] = make_variable("i", slice->count * fits(*slice, shape[axis]));
      counts_[axes[axis]] = slice->count;
      positions.emplace_back(stage.axes[axis], slice->first + slice->stride * axes[axis]);
      changed.push_back(axis);
    }
    if (changed.empty()) return;
    const expr::Tensor original = stage.tensor;
    stage = derive_stage(stage, original->name, axes, expr::substitute(stage.body, positions));
    shrunk_[original.get()] = {original, stage.tensor, std::move(changed)};
  }

  struct Shrunk {
    expr::Tensor original, tensor;
    std::vector<std::size_t> axes;
  };

  expr::TensorMap<std::vector<Demand>> demands_;
  expr::TensorMap<Shrunk> shrunk_;
  std::unordered_map<Dim, Dim, DimHash> counts_;
};

}  // namespace

void narrow_stages(Module& module, const Target&) {
  Narrower narrower;
  for (Stage& stage : std::views::reverse(module.stages)) narrower.narrow(stage);
  for (Stage& stage : module.stages) narrower.redirect(stage);
  remove_dead_stages(module);
}

}  // namespace tensorkiln::passes
