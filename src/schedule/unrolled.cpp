#include "schedule/unrolled.h"

#include <algorithm>

#include "expr/build.h"
#include "expr/traverse.h"
#include "schedule/accumulate.h"
#include "schedule/estimate.h"

namespace tensorkiln::schedule {
namespace {

bool is_exception(const PrimExpr& e) { return e.op() == Op::select && e.arg(1).op() == Op::reduce; }

PrimExpr usual_value(const PrimExpr& value) {
  return expr::replace(value, [](const PrimExpr& e) { return is_exception(e) ? e.arg(2) : PrimExpr(); });
}

PrimExpr needs_exception(const PrimExpr& value) {
  PrimExpr needs = expr::make_constant(DType::bool_, false);
  expr::visit(value, [&](const PrimExpr& e) {
    if (is_exception(e)) needs = needs | e.arg(0);
    return e->has_reduce && e.op() != Op::reduce;
  });
  return needs;
}

/// One vector of each result in a block.
class Results {
 public:
  Results(Builder& b, const Dim& lane)
      : b_(b), lane_(lane), width_(static_cast<int>(extent_of(lane).value())) {}

  void store(const PrimExpr& element, const PrimExpr& value, std::span<const Dim> axes) {
    const Dim &outer = axes[0], inner = axes.size() > 1 ? axes[1] : make_variable("i", 1);
    const PrimExpr is_needed = needs_exception(value),
                   flag = b_.registers("again", DType::bool_, 1, width_)(lane_);
    const PrimExpr usual = with_parts_held(usual_value(value), outer, inner),
                   doubt = with_parts_held(is_needed, outer, inner);
    b_.store(flag, expr::make_constant(DType::bool_, false));
    for (std::int64_t j = 0; j < extent_of(inner).value(); ++j) {
      Exprs elements, values;
      PrimExpr again = flag;
      for (std::int64_t i = 0; i < extent_of(outer).value(); ++i) {
        const Substitution point = {{outer, i}, {inner, j}};
        elements.push_back(expr::substitute(element, point));
        values.push_back(expr::substitute(usual, point));
        again = again | expr::substitute(doubt, point);
      }
      if (value->has_reduce) {
        elements.push_back(flag);
        values.push_back(again);
      }
      b_.store_together(std::move(elements), std::move(values));
    }
    if (!value->has_reduce) return;
    b_.branch(flag, [&] {
      b_.loop("i", extent_of(outer), [&](const Dim& i) {
        b_.loop("j", extent_of(inner), [&](const Dim& j) {
          const Substitution point = {{outer, i}, {inner, j}};
          b_.store(expr::substitute(element, point),
                   accumulate_vector(b_, expr::substitute(value, point), lane_));
        });
      });
    });
  }

 private:
  /// Computes the choices that depend on `inner` alone first, each for all its values at once. For a
  /// separable transform, that is the pass over the rows.
  PrimExpr with_parts_held(const PrimExpr& value, const Dim& outer, const Dim& inner) {
    return expr::replace(value, [&](const PrimExpr& e) {
      if (e.op() == Op::if_then_else || !expr::uses(e, inner)) return e;
      if (e.op() != Op::select || expr::uses(e, outer)) return PrimExpr();
      auto& [part, held] = held_[e.get()];
      if (!part.defined()) {
        const expr::Tensor registers = b_.registers("part", e.dtype(), extent_of(inner).value(), width_);
        part = e;
        held = registers(inner * width_ + lane_);
        Exprs elements, values;
        for (std::int64_t j = 0; j < extent_of(inner).value(); ++j) {
          elements.push_back(expr::substitute(held, {{inner, j}}));
          values.push_back(expr::substitute(e, {{inner, j}}));
        }
        b_.store_together(std::move(elements), std::move(values));
      }
      return held;
    });
  }

  Builder& b_;
  Dim lane_;
  int width_;
  std::unordered_map<const expr::ExprNode*, std::pair<PrimExpr, PrimExpr>> held_;
};

}  // namespace

PrimExpr usual_body(const Stage& stage) {
  return stage.unrolled.empty() ? stage.body : usual_value(stage.body);
}

Dim evaluations(const Stage& stage) {
  return floordiv(volume(stage.axes), volume(stage.unrolled)) *
         std::max<std::int64_t>(1, std::ssize(stage.unrolled));
}

void schedule_unrolled(Builder& b, const Nest& nest) {
  b.note("pointwise in unrolled blocks");
  std::vector<Dim> axes = nest.axes;
  std::erase_if(axes, [&](const Dim& axis) { return std::ranges::count(nest.unrolled, axis) > 0; });
  Exprs parts = {b.flatten(nest.element), b.flatten(nest.value)};
  merge_axes(axes, parts);
  const PrimExpr &element = parts[0], &value = parts[1];
  std::vector<Dim> sizes(axes.size(), 1);
  sizes.back() = b.at_top() ? 32 * b.target().lanes() : extent_of(axes.back());
  for_each_tile(b, extents_of(axes), sizes, [&](const std::vector<Span>& tile) {
    for_each_vector(b, tile.back(), b.target().lanes(), [&](const Dim& index, const Dim& lane) {
      Substitution point = tile_origin(axes, tile);
      point.back().second = index;
      Results(b, lane).store(expr::substitute(element, point), expr::substitute(value, point), nest.unrolled);
    });
  });
}

}  // namespace tensorkiln::schedule
