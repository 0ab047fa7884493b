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

constexpr std::int64_t terms_between_tests = 8;

/// One vector of each result in a block.
class Results {
 public:
  Results(Builder& b, const Dim& lane)
      : b_(b), lane_(lane), width_(static_cast<int>(extent_of(lane).value())) {}

  void store(const PrimExpr& element, const PrimExpr& value, std::span<const Dim> axes) {
    const Dim &outer = axes[0], inner = axes.size() > 1 ? axes[1] : make_variable("i", 1);
    const std::int64_t height = extent_of(outer).value(), width = extent_of(inner).value(),
                       points = width * height;
    const auto held = [&](const PrimExpr& e) { return with_parts_held(e, outer, inner); };
    const PrimExpr usual = held(Estimate::taking(value, &Estimate::value));
    std::optional<Estimate> estimate = Estimate::find(value);
    // A bit for each point that the lane vouches for; then one for the block, and one against it.
    const expr::Tensor votes = b_.registers("votes", DType::int32, 1, width_);
    // The same for the strict test; and then one that asks for it.
    const expr::Tensor strict = b_.registers("strict", DType::int32, 1, width_);
    // A bit for each point at which the lane's own result is not clear.
    const expr::Tensor doubts = b_.registers("doubts", DType::int32, 1, width_);
    const auto bit = [](std::int64_t position) { return expr::make_constant(DType::int32, 1 << position); };
    if (estimate) {
      for (PrimExpr* test : {&estimate->suits_point, &estimate->suits_block, &estimate->is_ordinary,
                             &estimate->suits_point_strictly, &estimate->is_clear})
        *test = held(*test);
    }
    for (std::int64_t j = 0; j < width; ++j) {
      Exprs elements, values;
      PrimExpr bits = votes(lane_), strong = strict(lane_), unclear = doubts(lane_);
      for (std::int64_t i = 0; i < height; ++i) {
        const Substitution point = {{outer, i}, {inner, j}};
        elements.push_back(expr::substitute(element, point));
        values.push_back(expr::substitute(usual, point));
        if (!estimate) continue;
        const auto mark = [&](PrimExpr& set, const PrimExpr& test, std::int64_t position) {
          set = expr::select(expr::substitute(test, point), set | bit(position), set);
        };
        mark(bits, estimate->suits_point, j * height + i);
        mark(bits, estimate->suits_block, points);
        mark(strong, estimate->suits_point_strictly, j * height + i);
        mark(strong, ~estimate->is_ordinary, points);
        mark(unclear, ~estimate->is_clear, j * height + i);
      }
      if (estimate) {
        elements.insert(elements.end(), {votes(lane_), strict(lane_), doubts(lane_)});
        values.insert(values.end(), {bits, strong, unclear});
      }
      b_.store_together(std::move(elements), std::move(values));
    }
    if (!estimate) return;
    b_.branch(expr::ne(doubts(lane_), 0), [&] {
      b_.loop("point", points, [&](const Dim& point) {
        const PrimExpr is_doubted = expr::ne(doubts(lane_) >> expr::cast(DType::int32, point) & 1, 0);
        b_.branch(is_doubted, [&] {
          const Substitution place = {{outer, mod(point, height)}, {inner, floordiv(point, height)}};
          const PrimExpr fails = lacks_support(is_doubted, expr::substitute(estimate->has_support, place));
          // One failure settles the block, so no other doubt needs looking into.
          b_.branch(fails, [&] {
            b_.store(votes(lane_), bit(points + 1));
            b_.store(doubts(lane_), expr::make_constant(DType::int32, 0));
          });
        });
      });
    });
    // Lanes that are not active hold zeros, and come after those that are.
    for (int half = width_ / 2; half > 0; half /= 2) {
      for (const expr::Tensor& set : {votes, strict})
        b_.store(set(lane_), set(lane_) | set(mod(lane_ + half, width_)));
    }
    const PrimExpr all = bit(points + 1) - 1;
    b_.branch(expr::ne(votes(0), all) | (expr::le(bit(points), strict(0)) & expr::ne(strict(0), all)),
              [&] { store_exactly(element, Estimate::taking(value, &Estimate::exact), outer, inner); });
  }

 private:
  /// Adds up the sum in `test` until that holds in each lane that `is_doubted`. Returns where it never did.
  PrimExpr lacks_support(const PrimExpr& is_doubted, const PrimExpr& test) {
    const PrimExpr sum = expr::reductions_of(test)[0];
    const PrimExpr total = b_.registers("support", sum.dtype(), 1, width_)(lane_);
    PrimExpr is_open = is_doubted & ~expr::replace(test, sum, total);
    const PrimExpr& term = expr::Reduction(sum).sources[0];
    // A few terms from the middle of the window, which is seldom padding, nearly always settle it.
    Substitution middle;
    for (const Dim& axis : std::span(sum->axes).first(sum->axes.size() - 1))
      middle.emplace_back(axis, floordiv(extent_of(axis), 2));
    b_.loop("k", min(terms_between_tests, extent_of(sum->axes.back())), [&](const Dim& k) {
      b_.store(total, total + expr::substitute(term, middle + Substitution{{sum->axes.back(), k}}));
    });
    b_.branch(is_open, [&] {
      b_.store(total, expr::make_constant(sum.dtype(), 0));
      add_while(is_open, total, term, sum->axes);
    });
    return is_open;
  }

  void add_while(const PrimExpr& is_open, const PrimExpr& total, const PrimExpr& term,
                 std::span<const Dim> axes) {
    if (axes.empty()) return b_.store(total, total + term);

    const Dim &extent = extent_of(axes[0]), step = axes.size() == 1 ? terms_between_tests : 1;
    b_.loop("run", ceildiv(extent, step), [&](const Dim& run) {
      b_.branch(is_open, [&] {
        b_.loop("k", min(step, extent - run * step), [&](const Dim& k) {
          add_while(is_open, total, expr::substitute(term, {{axes[0], run * step + k}}), axes.subspan(1));
        });
      });
    });
  }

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
