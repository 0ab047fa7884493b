#include "schedule/cpu/schedule.h"

#include <utility>
#include "expr/build.h"
#include "ir/estimate.h"
#include "schedule/cpu/nest.h"
#include "schedule/cpu/rows.h"
#include "schedule/cpu/unrolled.h"

namespace tensorkiln::schedule {
namespace {

void schedule_stages(Builder& b, const Group& group, const Storage& arguments) {
  if (group.stages.size() > 1) return schedule_rows(b, group, arguments);
  schedule_nest(b, nest_of(group.stages[0], arguments));
}

void add_shortcut(Builder& b, Kernel& kernel, const Group& group, const Storage& arguments) {
  const auto& [condition, stages] = group.shortcut.value();
  const Dim chunks = std::exchange(kernel.chunks, stages.empty() ? 0 : 1);
  if (!stages.empty()) {
    Block usual = std::exchange(kernel.body, {});
    b.note("and for one row");
    schedule_stages(b, {stages, group.row_axes}, arguments);
    Block shortcut = std::exchange(kernel.body, {});
    kernel.body.emplace_back(Branch{expr::lt(0, condition), std::move(shortcut), std::move(usual)});
  }
  kernel.chunks = choose(condition, kernel.chunks, chunks);
}

}  // namespace

Kernel schedule(const Group& group, const Target& target) {
  Kernel kernel;
  Builder b(target, kernel);
  const Storage arguments = b.declare(signature_of(group));

  schedule_stages(b, group, arguments);
  if (group.shortcut) add_shortcut(b, kernel, group, arguments);
  for (const Stage& stage : group.stages)
    kernel.cost = kernel.cost + evaluations(stage) * (operation_count(usual_body(stage)) + 2);
  kernel.cost = floordiv(kernel.cost, 2 * target.lanes());
  return kernel;
}

}  // namespace tensorkiln::schedule
