#include "schedule/gpu/schedule.h"

#include <unordered_map>

#include "expr/compute.h"
#include "expr/traverse.h"
#include "schedule/estimate.h"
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
  Signature signature = signature_of(group);
  Kernel kernel{.symbols = std::move(signature.symbols), .checks = std::move(signature.checks)};
  Builder b(target, kernel);
  std::unordered_map<const expr::TensorNode*, expr::Tensor> arguments;
  for (const expr::Tensor& tensor : signature.tensors) arguments[tensor.get()] = b.argument(tensor);

  Group local = group;
  for (Stage& stage : local.stages) {
    stage.body = expr::rewrite(stage.body, [&](const PrimExpr& e) {
      const auto found = e.op() == Op::read ? arguments.find(e->tensor.get()) : arguments.end();
      return found == arguments.end() ? e : expr::make_read(found->second, e->args);
    });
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
