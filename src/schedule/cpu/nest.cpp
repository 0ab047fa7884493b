#include "schedule/cpu/nest.h"

#include "schedule/cpu/contraction.h"
#include "schedule/cpu/pointwise.h"
#include "schedule/cpu/reduction.h"
#include "schedule/cpu/unrolled.h"

namespace tensorkiln::schedule {

Nest nest_of(const Stage& stage, const Storage& arguments) {
  const auto stored = arguments.find(stage.tensor.get());
  return {.axes = stage.axes,
          .element = stored == arguments.end() ? PrimExpr() : stored->second(stage.axes),
          .value = expr::redirect_reads(stage.body, arguments),
          .unrolled = stage.unrolled};
}

void schedule_nest(Builder& b, const Nest& nest) {
  if (!nest.unrolled.empty()) return schedule_unrolled(b, nest);
  if (!nest.value->has_reduce) return schedule_pointwise(b, nest);
  if (const auto form = match_contraction(nest.axes, nest.value)) {
    const auto panels = as_panels(*form);
    if (panels && fits_register_tile(*form, *panels, b.target()))
      return schedule_contraction(b, nest, *form, *panels);
  }
  schedule_reduction(b, nest);
}

}  // namespace tensorkiln::schedule
