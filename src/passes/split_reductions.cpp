#include <algorithm>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "passes/passes.h"
#include "schedule/accumulate.h"
#include "schedule/gpu/contraction_tile.h"
#include "schedule/gpu/templates.h"
#include "schedule/gpu/threads.h"

namespace tensorkiln::passes {
namespace {

namespace gpu = schedule::gpu;

/// A fused kernel that has this few rows of a symbolic length could leave the device all but idle.
constexpr std::int64_t few_outputs = 4;

/// A reduction's terms, as parts of one length. The last may be short.
class Parts {
 public:
  /// Each part starts at a whole vector.
  Parts(const std::vector<Dim>& axes, const Dim& count)
      : Parts(axes, count, ceildiv(volume(axes), count * gpu::quad) * gpu::quad, {}) {}

  /// Only `axes` are cut, and each part has all of the `whole` ones.
  Parts(const std::vector<Dim>& axes, const Dim& count, const Dim& length, Axes whole)
      : part_(make_variable("part", count)),
        term_(expr::reduce_axis(length)),
        position_(part_ * length + term_),
        terms_{axes},
        whole_(std::move(whole)) {}

  /// `e` at a term of a part, or `beyond` past the last term.
  PrimExpr term(const PrimExpr& e, const PrimExpr& beyond) const {
    return expr::if_then_else(expr::lt(position_, terms_.count()),
                              expr::substitute(e, terms_.at(position_, 0)), beyond);
  }

  /// Appends a stage for each member of the tuple, and gives the reduction of their totals.
  Exprs reduce(const Stage& owner, const PrimExpr& original, const Exprs& sources,
               std::vector<Stage>& stages) const {
    std::vector<Dim> axes = owner.axes;
    axes.insert(axes.begin(), part_);
    std::vector<Dim> at = axes;
    at[0] = expr::reduce_axis(extent_of(part_), "part");

    Exprs members, totals;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      members.push_back(expr::intern({.op = Op::reduce,
                                      .dtype = sources[i].dtype(),
                                      .args = original->args,
                                      .bits = i,
                                      .axes = original->axes}));
      Stage& stage =
          stages.emplace_back(derive_stage(owner, owner.tensor->name + ".parts", axes,
                                           expr::with_sources(members[i], sources, Axes{term_} + whole_)));
      stage.why_stored = "several threads share each of its reductions";
      totals.push_back(stage.tensor(at));
    }
    for (PrimExpr& member : members) member = expr::with_sources(member, totals, {at[0]});
    return members;
  }

  /// The same, with the reduction's own sources.
  Exprs reduce(const Stage& owner, const PrimExpr& original, std::vector<Stage>& stages) const {
    const expr::Reduction reduction(original);
    Exprs sources;
    for (std::size_t i = 0; i < reduction.sources.size(); ++i)
      sources.push_back(term(reduction.sources[i], reduction.identities[i]));
    return reduce(owner, original, sources, stages);
  }

 private:
  Dim part_, term_, position_;
  gpu::Vectors terms_;
  Axes whole_;
};

void split_contraction(Stage& stage, const DeviceInfo& device, std::vector<Stage>& stages) {
  const Contraction form = *stage.contraction();
  const std::int64_t count = gpu::parts_of_contraction(form, device);
  if (count == 1) return;
  const Parts parts(form.reduce->axes, count);
  // The last part of a plain product may be short, and has zeros for operands there. Others' are whole.
  Contraction part = form;
  part.a = {parts.term(form.a.value, 0)};
  part.b = {parts.term(form.b.value, 0)};
  if (form.guard.defined()) part.guard = parts.term(form.guard, 0);
  const PrimExpr term = (form.guard.defined() ? part : form).term(part.a.value, part.b.value);
  stage.body = expr::replace(stage.body, form.reduce, parts.reduce(stage, form.reduce, {term}, stages)[0]);
  stage.form = Generic();
  part.reduce = stages.back().body;
  part.batch.insert(part.batch.begin(), stages.back().axes[0]);
  stages.back().set_form(std::move(part));
}

Dim count_parts(const Stage& stage, const PrimExpr& reduce, const DeviceInfo& device) {
  Dim count = gpu::parts_of_reduction(stage.axes, reduce, device);
  if (count.is_constant()) return count;
  // Sizes that may well be small are no reason to keep a stage out of a fused kernel.
  const bool may_be_long = !volume(reduce->axes).is_constant() || size_hint(volume(reduce->axes)) >= 32768;
  return may_be_long && (stage.result >= 0 || provably_le(volume(stage.axes), few_outputs)) ? count : 1;
}

void split_stage(Stage& stage, const DeviceInfo& device, std::vector<Stage>& stages) {
  if (stage.contraction() != nullptr && gpu::choose_tile(*stage.contraction(), device))
    return split_contraction(stage, device, stages);
  const auto is_split = [&](const PrimExpr& reduce) { return count_parts(stage, reduce, device) != 1; };
  if (!std::ranges::all_of(expr::reductions_of(stage.body), is_split)) return;

  stage.form = Generic();
  stage.body = schedule::replace_reductions(stage.body, [&](const PrimExpr& original) {
    const PrimExpr reduce = schedule::order_for_vectors(original, gpu::quad);
    return Parts(reduce->axes, count_parts(stage, reduce, device)).reduce(stage, reduce, stages);
  });
}

/// For a CPU: how many steps of the reduction's first axis make a part, or 0 to leave it whole. That depends
/// on no run's sizes, nor on the threads.
std::int64_t part_length(const Stage& stage, const PrimExpr& reduce, const Target& target) {
  // Some microseconds of work, and rows few enough for the cache to keep a line of each, even if their length
  // is a power of two.
  constexpr std::int64_t terms_in_part = 1 << 15, rows_in_part = 16;
  const Dim& first = extent_of(reduce->axes[0]);
  const std::int64_t steps = size_hint(first), terms = size_hint(volume(reduce->axes)),
                     outputs = size_hint(volume(stage.axes));
  if (outputs <= few_outputs) {
    const std::int64_t length = std::max<std::int64_t>(terms_in_part * steps / std::max(terms, 1L), 1);
    const bool may_be_long = stage.result >= 0 && range_of(first).high >= 4 * length;
    return may_be_long || steps >= 4 * length ? length : 0;
  }
  // Sums down the columns of a matrix that is beyond the cache would each walk all its rows.
  const Dim* const column = innermost_axis(stage.axes);
  const auto is_by_columns = [&](const PrimExpr& read) {
    const auto down = stride_along(read, reduce->axes[0]);
    return stride_along(read, *column) == 1 && down && size_hint(*down) >= size_hint(extent_of(*column));
  };
  return reduce->axes.size() == 1 && steps >= 8 * rows_in_part && steps * outputs >= target.l2_bytes &&
                 std::ranges::any_of(expr::reads_of(reduce), is_by_columns)
             ? std::max(rows_in_part, terms_in_part / outputs)
             : 0;
}

void split_on_cpu(Stage& stage, const Target& target, std::vector<Stage>& stages) {
  const auto ordered = [&](const PrimExpr& reduce) {
    return schedule::order_for_vectors(reduce, target.lanes());
  };
  const auto is_split = [&](const PrimExpr& reduce) {
    const expr::Reduction reduction(reduce);
    // One whose terms are masked may end early, or be a running sum.
    return std::ranges::all_of(reduction.identities, [](const PrimExpr& e) { return e->args.empty(); }) &&
           !(is_choice(reduction.sources[0].op()) &&
             reduction.sources[0].arg(2).same_as(reduction.identities[0])) &&
           part_length(stage, ordered(reduce), target) > 0;
  };
  if (!std::holds_alternative<Generic>(stage.form) || stage.is_packing ||
      !std::ranges::all_of(expr::reductions_of(stage.body), is_split))
    return;
  stage.body = schedule::replace_reductions(stage.body, [&](const PrimExpr& original) {
    const PrimExpr reduce = ordered(original);
    const Axes& axes = reduce->axes;
    const Dim &steps = extent_of(axes[0]),
              length = std::max<std::int64_t>(part_length(stage, reduce, target), 1);
    return Parts({axes[0]}, ceildiv(steps, length), min(length, steps), {axes.begin() + 1, axes.end()})
        .reduce(stage, reduce, stages);
  });
}

}  // namespace

void split_reductions(Module& module, const Target& target) {
  std::vector<Stage> stages;
  for (Stage& stage : module.stages) {
    if (stage.body->has_reduce && !stage.is_foldable() && stage.axes.size() < expr::max_rank &&
        volume(stage.axes) != 0)
      target.device ? split_stage(stage, *target.device, stages) : split_on_cpu(stage, target, stages);
    stages.push_back(std::move(stage));
  }
  module.stages = std::move(stages);
}

}  // namespace tensorkiln::passes
