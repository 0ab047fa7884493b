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
  Parts(const std::vector<Dim>& axes, const Dim& count)
      : part_(make_variable("part", count)),
        // Each part starts at a whole vector.
        term_(expr::reduce_axis(ceildiv(volume(axes), count * gpu::quad) * gpu::quad)),
        position_(part_ * extent_of(term_) + term_),
        terms_{axes} {}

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
      Stage& stage = stages.emplace_back(derive_stage(owner, owner.tensor->name + ".parts", axes,
                                                      expr::with_sources(members[i], sources, {term_})));
      stage.why_stored = "several workgroups share each of its reductions";
      totals.push_back(stage.tensor(at));
    }
    for (PrimExpr& member : members) member = expr::with_sources(member, totals, {at[0]});
    return members;
  }

 private:
  Dim part_, term_, position_;
  gpu::Vectors terms_;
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
    const Parts parts(reduce->axes, count_parts(stage, reduce, device));
    const expr::Reduction reduction(reduce);
    Exprs sources;
    for (std::size_t i = 0; i < reduction.sources.size(); ++i)
      sources.push_back(parts.term(reduction.sources[i], reduction.identities[i]));
    return parts.reduce(stage, reduce, sources, stages);
  });
}

}  // namespace

void split_reductions(Module& module, const Target& target) {
  std::vector<Stage> stages;
  for (Stage& stage : module.stages) {
    if (stage.body->has_reduce && !stage.is_foldable() && stage.axes.size() < expr::max_rank &&
        volume(stage.axes) != 0)
      split_stage(stage, target.device.value(), stages);
    stages.push_back(std::move(stage));
  }
  module.stages = std::move(stages);
}

}  // namespace tensorkiln::passes
