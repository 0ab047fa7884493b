#include "schedule/gpu/schedule.h"

#include "base/error.h"
#include "ir/estimate.h"
#include "schedule/gpu/templates.h"
#include "schedule/gpu/threads.h"

namespace tensorkiln::schedule::gpu {
namespace {

std::string_view why_untiled(const Definition& stage) {
  const auto* generic = std::get_if<Generic>(&stage.form);
  return generic != nullptr ? std::string_view(generic->declined) : "it has too few rows, columns or terms";
}

void schedule_nest(Builder& b, const Nest& nest) {
  const Contraction* form = nest.contraction();
  if (const auto tile = form != nullptr ? choose_tile(*form, device_of(b)) : std::nullopt)
    return schedule_contraction(b, nest, *tile);
  const Nest collapsed = collapse(b, nest);
  collapsed.body->has_reduce ? schedule_reduction(b, collapsed) : schedule_pointwise(b, collapsed);
  b.note_declined(why_untiled(nest));
}

}  // namespace

LoopNest schedule(const Kernel& kernel, const Target& target) {
  // The runtime copies back only the last buffer of a misaligned launch.
  TK_ASSERT(kernel.output_count() == 1);
  LoopNest loops;
  Builder b(target, loops);
  const Storage arguments = b.declare(kernel);

  for (const Stage& stage : kernel.stages)
    loops.cost = loops.cost + volume(stage.axes) * (operation_count(stage.body) + 2);
  if (volume(kernel.root().axes) == 0) {
    b.note({Template::empty});
    loops.chunks = 0;
  } else if (kernel.stages.size() == 1) {
    schedule_nest(b, nest_of(kernel.root(), arguments));
  } else {
    schedule_rows(b, kernel, arguments);
    for (const Stage& stage : kernel.stages) b.note_declined(why_untiled(stage));
  }
  return loops;
}

}  // namespace tensorkiln::schedule::gpu
