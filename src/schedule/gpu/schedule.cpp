#include "schedule/gpu/schedule.h"

#include "ir/estimate.h"
#include "schedule/gpu/contraction.h"
#include "schedule/gpu/pointwise.h"
#include "schedule/gpu/reduction.h"
#include "schedule/gpu/rows.h"
#include "schedule/gpu/threads.h"

namespace tensorkiln::schedule::gpu {
namespace {

void schedule_nest(Builder& b, const Nest& nest) {
  if (const auto contraction = match_tiled(nest.axes, nest.value, device_of(b)))
    return schedule_contraction(b, nest, *contraction);
  const Nest collapsed = collapse(b, nest);
  collapsed.value->has_reduce ? schedule_reduction(b, collapsed) : schedule_pointwise(b, collapsed);
}

}  // namespace

Kernel schedule(const Group& group, const Target& target) {
  Kernel kernel;
  Builder b(target, kernel);
  const Storage arguments = b.declare(signature_of(group));

  Group local = group;
  for (Stage& stage : local.stages) {
    stage.body = expr::redirect_reads(stage.body, arguments);
    kernel.cost = kernel.cost + volume(stage.axes) * (operation_count(stage.body) + 2);
  }
  const Stage& last = local.stages.back();
  const PrimExpr element = arguments.at(last.tensor.get())(last.axes);
  if (volume(last.axes) == 0) {
    b.note("nothing to compute");
    kernel.chunks = 0;
  } else if (local.stages.size() == 1) {
    schedule_nest(b, {last.axes, element, last.body});
  } else {
    schedule_rows(b, local, element);
  }
  return kernel;
}

}  // namespace tensorkiln::schedule::gpu
