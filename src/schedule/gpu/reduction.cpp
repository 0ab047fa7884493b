// The reduction template, for a device.
#include <algorithm>
#include <array>

#include "expr/build.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "schedule/gpu/subgroup.h"
#include "schedule/gpu/templates.h"

namespace tensorkiln::schedule::gpu {
namespace {

/// A workgroup gets through this many terms in about the time that a launch takes.
constexpr std::int64_t least_terms_in_workgroup = 8192;
constexpr std::int64_t workgroups_for_each_unit = 8;
/// Fewer parts would not pay for the second kernel.
constexpr std::int64_t least_parts = 4;
/// The outputs of a workgroup whose subgroups are as large as they get, if those lie across the outputs.
constexpr std::int64_t outputs_across = 32;

}  // namespace

void schedule_reduction(Builder& b, const Nest& nest) {
  const DeviceInfo& device = device_of(b);
  const Exprs reductions = expr::reductions_of(nest.body);
  const PrimExpr& longest =
      *std::ranges::max_element(reductions, {}, [](const PrimExpr& e) { return size_hint(volume(e->axes)); });
  const bool is_along = reduces_along(longest, nest.axes);
  Vectors outputs{nest.axes,
                  is_along ? 1 : vector_width(std::array{nest.element, nest.body}, nest.axes.back())};
  while (outputs.width > 1 && subgroup_bytes(nest.body, outputs.width, device) > device.shared_bytes)
    outputs.width /= 2;
  const SubgroupShape shape = is_along ? subgroups_along(outputs.count(), vectors_of_terms(longest), device)
                                       : teams_across(outputs, volume(longest->axes), device);
  if ((shape.size == 1 && !is_along) ||
      subgroup_bytes(nest.body, outputs.width, device) > device.shared_bytes)
    return schedule_pointwise(b, nest);

  b.note({Template::reduction_in_group, {}, shape.str()});
  b.workgroups(
      ceildiv(outputs.count(), shape.count()), shape.threads, [&](const Dim& group, const Dim& thread) {
        const Subgroup subgroup(b, shape, outputs.count(), group, thread);
        const Dim lane = make_variable("lane", outputs.width);
        const Substitution point = outputs.locate(b, subgroup.position, lane);
        const PrimExpr value = reduce_in_subgroup(b, expr::substitute(nest.body, point), subgroup, lane);
        b.branch(subgroup.has_work & expr::eq(subgroup.member, 0),
                 [&] { store_lanes(b, lane, expr::substitute(nest.element, point), value); });
      });
}

Dim parts_of_reduction(std::span<const Dim> axes, const PrimExpr& reduce, const DeviceInfo& device) {
  const Dim outputs = volume(axes);
  const Dim together = reduces_along(reduce, axes) ? 1 : clamp(outputs, 1, outputs_across);
  const Dim workgroups = max(ceildiv(outputs, together), 1);
  const Dim parts = min(floordiv(workgroups_for_each_unit * device.compute_units, workgroups),
                        floordiv(volume(reduce->axes) * together, least_terms_in_workgroup));
  return provably_lt(parts, least_parts) ? 1 : max(parts, 1);
}

}  // namespace tensorkiln::schedule::gpu
