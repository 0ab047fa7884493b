#include "passes/stage_list.h"

#include <algorithm>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/reduce.h"

namespace tensorkiln::passes {

void StageList::rewrite_all(Module& module, FunctionRef<void(StageList&, Stage&)> rewrite) {
  StageList list;
  for (Stage& stage : module.stages) {
    list.owner_ = &stage;
    rewrite(list, stage);
    const Stage& kept = list.stages_.emplace_back(std::move(stage));
    list.producers_[kept.tensor.get()] = &kept;
  }
  module.stages.assign(std::move_iterator(list.stages_.begin()), std::move_iterator(list.stages_.end()));
  if (!list.added_.empty()) remove_dead_stages(module);
}

const Stage* StageList::producer(const PrimExpr& e) const {
  if (e.op() != Op::read || !expr::are_plain(e->args)) return nullptr;
  const auto found = producers_.find(e->tensor.get());
  if (found == producers_.end()) return nullptr;
  return found->second->block == owner_->block || found->second->is_foldable() ? found->second : nullptr;
}

PrimExpr StageList::definition_at(const Stage& stage, const PrimExpr& read) {
  return expr::substitute(stage.body, stage.axes, read->args);
}

PrimExpr StageList::through(PrimExpr e, bool only_transposes) const {
  const auto uncast = [](PrimExpr x) {
    while (x.op() == Op::cast && is_float(x.dtype()) && is_float(x.arg(0).dtype())) x = PrimExpr(x.arg(0));
    return x;
  };
  for (e = uncast(e);;) {
    const Stage* stage = producer(e);
    if (stage == nullptr || stage->tensor->activation_ranges()) return e;
    // An activation that a model rounds to a narrow float stays rounded.
    const bool rounds = !stage->tensor->is_constant && stage->body.op() == Op::cast &&
                        itemsize(stage->body.dtype()) < itemsize(stage->body.arg(0).dtype());
    const PrimExpr source = uncast(stage->body);
    if (rounds || source.op() != Op::read || !expr::are_plain(source->args)) return e;
    for (std::size_t i = 0; only_transposes && i < source->args.size(); ++i) {
      const Dim &index = source.arg(i)->index, &size = source->tensor.shape()[i];
      if (size != 1 && (std::ranges::count(stage->axes, index) == 0 || extent_of(index) != size)) return e;
    }
    e = expr::substitute(source, stage->axes, e->args);
  }
}

PrimExpr StageList::in_standard_variables(const Axes& axes, const PrimExpr& body) {
  const auto standard = [&](const Axes& given, std::size_t position) {
    Axes result;
    for (const Dim& axis : given) {
      Axes& variables = standard_variables_[extent_of(axis)];
      while (variables.size() <= position) variables.push_back(make_variable("i", extent_of(axis)));
      result.push_back(variables[position++]);
    }
    return result;
  };
  return expr::replace(expr::substitute(body, assign(axes, standard(axes, 0))), [&](const PrimExpr& e) {
    if (e.op() != Op::reduce) return e->has_reduce ? PrimExpr() : e;
    const Axes reduced = standard(e->axes, axes.size());
    return expr::with_sources(e, {expr::substitute(e.arg(0), assign(e->axes, reduced))}, reduced);
  });
}

PrimExpr StageList::add(const std::string& suffix, const Axes& axes, const PrimExpr& body, bool is_packing) {
  const PrimExpr key = in_standard_variables(axes, body);
  for (auto [twin, end] = added_.equal_range(key.get()); twin != end; ++twin) {
    const Stage& other = *twin->second.second;
    if (other.tensor.shape() == extents_of(axes) && (other.block == owner_->block || other.is_foldable()))
      return other.tensor(axes);
  }
  Stage& stage = stages_.emplace_back(derive_stage(*owner_, owner_->tensor->name + suffix, axes, body));
  stage.origins.clear();
  stage.is_packing = is_packing;
  added_.emplace(key.get(), std::pair(key, &stage));
  producers_[stage.tensor.get()] = &stage;
  return stage.tensor(axes);
}

std::optional<std::pair<PrimExpr, PrimExpr>> factors_of(const PrimExpr& body) {
  if (body.op() != Op::reduce || !expr::Reduction(body).is_fold(Op::add) || !is_zero(body.arg(1)) ||
      body.arg(0)->has_reduce) {
    return std::nullopt;
  }
  const PrimExpr& term = body.arg(0);
  if (term.op() == Op::mul) return std::pair(term.arg(0), term.arg(1));
  if (term.op() != Op::if_then_else || term.arg(0)->has_read || !is_zero(term.arg(2)) ||
      term.arg(1).op() != Op::mul) {
    return std::nullopt;
  }
  // Quantised values are finite, so a guard on the term can move to the operand that needs it.
  for (const int guarded : {0, 1}) {
    const PrimExpr& other = term.arg(1).arg(1 - guarded);
    if (std::ranges::all_of(expr::reads_of(other), expr::is_provably_inside))
      return std::pair(expr::if_then_else(term.arg(0), term.arg(1).arg(guarded), term.arg(2)), other);
  }
  return std::nullopt;
}

bool is_zero_padded(const PrimExpr& body) {
  return body.op() == Op::if_then_else && !body.arg(0)->has_read && is_zero(body.arg(2));
}

std::optional<std::pair<PrimExpr, PrimExpr>> StageList::activations_and_weights(const Stage& stage) const {
  auto factors = factors_of(stage.body);
  if (!factors || stage.tensor->is_constant || stage.body.dtype() != DType::float32) return std::nullopt;
  auto& [x, w] = *factors;
  if (expr::is_constant({}, x)) std::swap(x, w);
  w = through_views(w);
  return factors;
}

}  // namespace tensorkiln::passes
