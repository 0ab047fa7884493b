// The template for unrolled blocks, such as the transforms of a Winograd convolution.
#include <algorithm>
#include <optional>

#include "expr/build.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "schedule/accumulate.h"
#include "schedule/cpu/templates.h"

namespace tensorkiln::schedule {
namespace {

/// One vector of each result in a block.
class Results {
 public:
  Results(Builder& b, const Dim& lane)
      : b_(b), lane_(lane), width_(static_cast<int>(extent_of(lane).value())) {}

  void store(const PrimExpr& element, const PrimExpr& value, std::span<const Dim> axes) {
    const Dim &outer = axes[0], inner = axes.size() > 1 ? axes[1] : make_variable("i", 1);
    const std::int64_t height = extent_of(outer).value(), width = extent_of(inner).value();
    const auto held = [&](const PrimExpr& e) { return with_parts_held(e, outer, inner); };
    const PrimExpr usual = held(Estimate::taking(value, &Estimate::value));
    std::optional<Estimate> estimate = Estimate::find(value);
    // A bit for each point that the lane vouches for, and the next for the block.
    const expr::Tensor votes = b_.registers("votes", DType::int32, 1, width_);
    const auto bit = [](std::int64_t position) { return expr::make_constant(DType::int32, 1 << position); };
    if (estimate) {
      estimate->suits_point = held(estimate->suits_point);
      estimate->suits_block = held(estimate->suits_block);
    }
    for (std::int64_t j = 0; j < width; ++j) {
      Exprs elements, values;
      PrimExpr bits = j == 0 ? expr::make_constant(DType::int32, 0) : votes(lane_);
      for (std::int64_t i = 0; i < height; ++i) {
        const Substitution point = {{outer, i}, {inner, j}};
        elements.push_back(expr::substitute(element, point));
        values.push_back(expr::substitute(usual, point));
        if (!estimate) continue;
        bits = expr::select(expr::substitute(estimate->suits_point, point), bits | bit(j * height + i), bits);
        bits = expr::select(expr::substitute(estimate->suits_block, point), bits | bit(width * height), bits);
      }
      if (estimate) {
        elements.push_back(votes(lane_));
        values.push_back(bits);
      }
      b_.store_together(std::move(elements), std::move(values));
    }
    if (!estimate) return;
    // Lanes that are not active hold zeros, and come after those that are.
    for (int half = width_ / 2; half > 0; half /= 2)
      b_.store(votes(lane_), votes(lane_) | votes(mod(lane_ + half, width_)));
    b_.branch(expr::ne(votes(0), bit(width * height + 1) - 1),
              [&] { store_exactly(element, Estimate::taking(value, &Estimate::exact), outer, inner); });
  }

 private:
  void store_exactly(const PrimExpr& element, const PrimExpr& value, const Dim& outer, const Dim& inner) {
    const Bundle bundle = extent_of(inner) == 1 ? Bundle{lane_, outer} : Bundle{lane_, inner};
    b_.loop("i", extent_of(inner) == 1 ? 1 : extent_of(outer), [&](const Dim& i) {
      const Substitution row = {{extent_of(inner) == 1 ? inner : outer, i}};
      const PrimExpr result = accumulate_across(b_, expr::substitute(value, row), bundle);
      for (std::int64_t copy = 0; copy < bundle.size(); ++copy) {
        const Substitution point = row + Substitution{{bundle.copy, copy}};
        b_.store(expr::substitute(element, point), expr::substitute(result, point));
      }
    });
  }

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

void schedule_unrolled(Builder& b, const Nest& nest) {
  b.note({Template::unrolled});
  std::vector<Dim> axes = nest.axes;
  std::erase_if(axes, [&](const Dim& axis) { return std::ranges::count(nest.unrolled_axes(), axis) > 0; });
  Exprs parts = {b.flatten(nest.element), b.flatten(nest.body)};
  merge_axes(axes, parts);
  const PrimExpr &element = parts[0], &value = parts[1];
  std::vector<Dim> sizes(axes.size(), 1);
  sizes.back() = b.at_top() ? 32 * b.target().lanes() : extent_of(axes.back());
  for_each_tile(b, extents_of(axes), sizes, [&](const std::vector<Span>& tile) {
    for_each_vector(b, tile.back(), b.target().lanes(), [&](const Dim& index, const Dim& lane) {
      Substitution point = tile_origin(axes, tile);
      point.back().second = index;
      Results(b, lane).store(expr::substitute(element, point), expr::substitute(value, point),
                             nest.unrolled_axes());
    });
  });
}

}  // namespace tensorkiln::schedule
