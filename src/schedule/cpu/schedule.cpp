#include "schedule/cpu/schedule.h"

#include <utility>

#include "expr/build.h"
#include "expr/compute.h"
#include "ir/estimate.h"
#include "schedule/cpu/blocking.h"
#include "schedule/cpu/templates.h"

namespace tensorkiln::schedule {
namespace {

/// Why a nest does not get the contraction template, if it looks like a contraction.
std::string_view why_untiled(const Nest& nest, const Target& target) {
  const Contraction* form = nest.contraction();
  if (form == nullptr) return std::get<Generic>(nest.form).declined;
  if (!form->b.packing) return "packing is disabled";
  if (form->group_sum.defined() && !form->dot) return "its groups do not fill words";
  const bool fits = tallest_register_tile(*form, target, form->b.packing->width()).has_value();
  return fits ? "" : "its operand is packed for another target";
}

void schedule_siblings(Builder& b, const Kernel& kernel, Storage arguments) {
  b.note({.kind = Template::siblings, .stages = kernel.stages.size()});
  expr::Tensor passed_on;
  if (kernel.stages[0].is_in_scratch) {
    const expr::Tensor& gate = kernel.stages[0].tensor;
    passed_on = arguments[gate.get()] = expr::placeholder(gate.shape(), gate.dtype(), gate->name);
  }
  std::vector<Nest> nests;
  nests.reserve(kernel.stages.size());
  for (const Stage& stage : kernel.stages) nests.push_back(nest_of(stage, arguments));
  schedule_contraction(b, nests, passed_on);
}

void schedule_stages(Builder& b, const Kernel& kernel, const Storage& arguments) {
  if (std::holds_alternative<RowTiling>(kernel.tiling)) return schedule_rows(b, kernel, arguments);
  if (std::holds_alternative<SiblingTiling>(kernel.tiling)) return schedule_siblings(b, kernel, arguments);
  schedule_nest(b, nest_of(kernel.root(), arguments));
}

void add_shortcut(Builder& b, LoopNest& loops, const Kernel& kernel, const Storage& arguments) {
  const auto& [condition, stages] = kernel.shortcut.value();
  const Dim chunks = std::exchange(loops.chunks, stages.empty() ? 0 : 1);
  if (!stages.empty()) {
    Block usual = std::exchange(loops.body, {});
    b.note({Template::shortcut});
    schedule_stages(b, {stages, kernel.tiling}, arguments);
    Block shortcut = std::exchange(loops.body, {});
    loops.body.emplace_back(Branch{expr::lt(0, condition), std::move(shortcut), std::move(usual)});
  }
  loops.chunks = choose(condition, loops.chunks, chunks);
}

}  // namespace

void schedule_nest(Builder& b, const Nest& nest) {
  if (!nest.unrolled_axes().empty()) return schedule_unrolled(b, nest);
  if (nest.butterflies() != nullptr) return schedule_butterflies(b, nest);
  if (nest.attention() != nullptr) return schedule_attention(b, nest);
  if (!nest.body->has_reduce) return schedule_pointwise(b, nest);
  const std::string_view reason = why_untiled(nest, b.target());
  if (nest.contraction() != nullptr && reason.empty()) return schedule_contraction(b, {&nest, 1});
  schedule_reduction(b, nest);
  b.note_declined(reason);
}

LoopNest schedule(const Kernel& kernel, const Target& target, Economy economy) {
  LoopNest loops;
  Builder b(target, loops, economy);
  const Storage arguments = b.declare(kernel);

  schedule_stages(b, kernel, arguments);
  if (kernel.shortcut) add_shortcut(b, loops, kernel, arguments);
  for (const Stage& stage : kernel.stages)
    loops.cost = loops.cost + stage.evaluations() * (operation_count(stage.usual_body()) + 2);
  if (const Attention* form = kernel.root().attention()) {
    // With few rows, the time is that of reading the keys and values.
    constexpr std::int64_t cost_of_element = 16;
    loops.cost = form->flops() + cost_of_element * volume(form->batch + form->keys() + form->columns);
  }
  loops.cost = floordiv(loops.cost, 2 * target.lanes());
  return loops;
}

}  // namespace tensorkiln::schedule
