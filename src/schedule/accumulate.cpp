#include "schedule/accumulate.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/rounding.h"
#include "expr/build.h"
#include "expr/ragged.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "ir/estimate.h"

namespace tensorkiln::schedule {
namespace {

/// Four additions in flight cover their latency on current cores.
constexpr int vectors_in_flight = 4;
/// The widest common convolution or pooling window.
constexpr std::int64_t longest_unrolled_axis = 7;
/// A longer float sum is added up in blocks, or its small terms would be lost against the running total.
constexpr std::int64_t terms_in_block = 512;
/// So are the blocks' totals, in blocks of up to this many steps.
constexpr std::int64_t longest_block = terms_in_block * terms_in_block;
/// Only a loop around another looks whether the run has been cancelled, so a longer one is cut in two levels.
constexpr std::int64_t longest_innermost_loop = 1 << 22;

/// Reductions are computed ahead of the expression that they are in, so each takes its guards with it.
PrimExpr move_guards_inside(const PrimExpr& value) {
  return expr::rewrite(value, [](const PrimExpr& e) {
    if (e.op() != Op::if_then_else || !e->has_reduce) return e;
    const auto guard = [](const PrimExpr& branch, const PrimExpr& condition) {
      return expr::replace(branch, [&](const PrimExpr& node) {
        if (node.op() != Op::reduce) return node->has_reduce ? PrimExpr() : node;
        const expr::Reduction reduction(node);
        // New axes, in case the condition has a free variable that this reduction also binds.
        Substitution renaming;
        std::vector<Dim> axes;
        for (const Dim& axis : reduction.axes)
          renaming.emplace_back(axis, axes.emplace_back(expr::reduce_axis(extent_of(axis))));
        Exprs sources;
        for (std::size_t i = 0; i < reduction.sources.size(); ++i) {
          sources.push_back(expr::if_then_else(condition, expr::substitute(reduction.sources[i], renaming),
                                               reduction.identities[i]));
        }
        return expr::with_sources(node, sources, axes);
      });
    };
    return expr::if_then_else(e.arg(0), guard(e.arg(1), e.arg(0)), guard(e.arg(2), ~e.arg(0)));
  });
}

/// Runs its argument on the lanes.
using InLanes = FunctionRef<void(Builder::IndexedBody)>;

/// A tuple of register buffers, one for each member of a reduction.
class Accumulators {
 public:
  Accumulators(Builder& b, const PrimExpr& reduce, std::int64_t count, int width)
      : b_(b), reduce_(reduce), reduction_(reduce_), count_(count), width_(width) {
    for (const PrimExpr& source : reduction_.sources)
      buffers_.push_back(b.registers("total", source.dtype(), count, width));
  }

  Exprs at(const Dim& vector, const Dim& lane) const {
    Exprs elements;
    for (const expr::Tensor& buffer : buffers_) elements.push_back(buffer(vector * width_ + lane));
    return elements;
  }

  void reset(std::int64_t vector, const Dim& lane, const Substitution& point) {
    const Exprs totals = at(vector, lane);
    for (std::size_t i = 0; i < totals.size(); ++i)
      b_.store(totals[i], expr::substitute(reduction_.identities[i], point));
  }

  /// `point` binds any variables that the reducer itself has.
  void fold(std::int64_t vector, const Dim& lane, const Exprs& next, const Substitution& point) {
    const Exprs totals = at(vector, lane);
    if (is_float_sum() && next[0].op() == Op::mul) {
      return b_.store(totals[0], expr::fma(next[0].arg(0), next[0].arg(1), totals[0]));
    }
    Exprs folded = reduction_.combine(totals, next);
    for (PrimExpr& member : folded) {
      member = expr::substitute(member, point);
      if (folded.size() == 1) break;
      // Every member is computed from the old tuple before any is replaced.
      const PrimExpr held = b_.registers("next", member.dtype(), 1, width_)(lane);
      b_.store(held, member);
      member = held;
    }
    for (std::size_t i = 0; i < totals.size(); ++i) b_.store(totals[i], folded[i]);
  }

  using Step = FunctionRef<void(const Dim&, Accumulators&)>;

  /// Loops `step` over `steps` indices. Each folds `terms` terms into the accumulators that it is given.
  void loop(const Dim& steps, const Dim& terms, InLanes in_lanes, Step step) {
    const std::int64_t most_steps = range_of(steps).high,
                       each = std::clamp<std::int64_t>(range_of(terms).high, 1, 2 * terms_in_block);
    if (!is_float_sum() || most_steps <= 2 * terms_in_block / each)
      return long_loop(steps, [&](const Dim& k) { step(k, *this); });
    std::vector<std::int64_t> sizes = {std::max<std::int64_t>(1, terms_in_block / each)};
    while (most_steps > 2 * terms_in_block * sizes.back() && terms_in_block * sizes.back() <= longest_block)
      sizes.push_back(terms_in_block * sizes.back());
    loop_in_blocks(0, steps, sizes, in_lanes, step);
  }

 private:
  bool is_float_sum() const { return reduction_.is_fold(Op::add) && is_float(reduce_.dtype()); }

  /// Each block has accumulators of its own. `sizes` gives the steps in a block at each level, smallest
  /// first.
  void loop_in_blocks(const Dim& start, const Dim& steps, std::span<const std::int64_t> sizes,
                      InLanes in_lanes, Step step) {
    const std::int64_t size = sizes.back();
    b_.loop("block", ceildiv(steps, size), [&](const Dim& block) {
      const Dim first = start + block * size, count = size == 1 ? 1 : min(size, steps - block * size);
      Accumulators part(b_, reduce_, count_, width_);
      in_lanes([&](const Dim& lane) {
        for (std::int64_t v = 0; v < count_; ++v)
          b_.store(part.at(v, lane)[0], expr::make_constant(reduce_.dtype(), -0.0));
      });
      if (sizes.size() > 1) {
        part.loop_in_blocks(first, count, sizes.first(sizes.size() - 1), in_lanes, step);
      } else {
        b_.loop("k", count, [&](const Dim& k) { step(first + k, part); });
      }
      in_lanes([&](const Dim& lane) {
        for (std::int64_t v = 0; v < count_; ++v) fold(v, lane, part.at(v, lane), {});
      });
    });
  }

  void long_loop(const Dim& steps, Builder::IndexedBody step) {
    if (b_.target().device || range_of(steps).high <= longest_innermost_loop)
      return b_.loop("k", steps, step);
    b_.loop("stretch", ceildiv(steps, longest_innermost_loop), [&](const Dim& stretch) {
      const Dim first = stretch * longest_innermost_loop;
      b_.loop("k", min(longest_innermost_loop, steps - first), [&](const Dim& k) { step(first + k); });
    });
  }

  Builder& b_;
  PrimExpr reduce_;
  expr::Reduction reduction_;
  std::int64_t count_;
  int width_;
  std::vector<expr::Tensor> buffers_;
};

PrimExpr with_merged_axes(const PrimExpr& reduce) {
  const expr::Reduction reduction(reduce);
  Exprs sources(reduction.sources.begin(), reduction.sources.end());
  std::vector<Dim> axes = reduce->axes;
  merge_axes(axes, sources);
  return expr::with_sources(reduce, sources, axes);
}

/// The loops over the axes of a reduction.
struct AxisLoops {
  Builder& b;
  const expr::Reduction& reduction;
  Axes varying;    ///< The variables that differ between the accumulators.
  Dim last_terms;  ///< How many terms each accumulator takes along the last axis.
  InLanes in_lanes;

  /// Calls `body` inside the loops over all but the last axis, with the length of that one.
  void around(FunctionRef<void(const Substitution&, const Dim& length, Accumulators&)> body,
              Accumulators& totals, const Substitution& point = {}) const {
    const std::span<const Dim> axes = reduction.axes.subspan(point.size());
    const Dim length = length_of(axes, point);
    if (axes.size() == 1) return body(point, length, totals);
    const Dim terms = volume(axes.subspan(1, axes.size() - 2)) * last_terms;
    totals.loop(length, terms, in_lanes, [&](const Dim& k, Accumulators& into) {
      around(body, into, point + Substitution{{axes[0], k}});
    });
  }

  /// That of the first of the axes that are left.
  Dim length_of(std::span<const Dim> axes, const Substitution& point) const {
    const Dim& extent = extent_of(axes[0]);
    if (b.target().device) return extent;
    Axes unknown = varying;
    unknown.insert(unknown.end(), axes.begin(), axes.end());
    const PrimExpr length = ragged_length(reduction, axes[0], unknown);
    return length.defined() ? b.load("length", expr::substitute(length, point), extent + 1) : extent;
  }
};

/// Folds the sources at one point of the reduction's axes into the first `bundle.size()` accumulators.
void fold_bundle(Builder& b, Accumulators& totals, const expr::Reduction& reduction,
                 const Substitution& point, const Bundle& bundle) {
  Exprs sources;
  for (const PrimExpr& source : reduction.sources)
    sources.push_back(accumulate_across(b, expr::substitute(source, point), bundle));
  for (std::int64_t copy = 0; copy < bundle.size(); ++copy) {
    const Substitution this_copy = {{bundle.copy, copy}};
    Exprs next;
    for (const PrimExpr& source : sources) next.push_back(expr::substitute(source, this_copy));
    totals.fold(copy, bundle.lane, next, this_copy);
  }
}

/// The tests of the first padded read in `source` that come out the same for all the `varying` variables.
Exprs uniform_tests(const PrimExpr& source, std::span<const Dim> varying) {
  Exprs tests;
  expr::visit(source, [&](const PrimExpr& e) {
    if (!tests.empty() || e.op() != Op::if_then_else) return tests.empty();
    expr::visit(e.arg(0), [&](const PrimExpr& test) {
      if (test.op() != Op::bit_and && !test->has_read && axes_used(test, varying).empty())
        tests.push_back(test);
      return test.op() == Op::bit_and;
    });
    return false;
  });
  return tests;
}

/// Folds a whole short axis of terms into each accumulator. Under a sliding window, the steps go in the order
/// of the elements that they read, so that each is loaded, used by every copy that needs it, and done with.
void fold_unrolled(Accumulators& totals, const Exprs& sources, const Dim& axis, const Bundle& bundle) {
  std::int64_t copy_stride = 0, tap_stride = 1;
  for (const PrimExpr& read : expr::reads_of(sources[0])) {
    const auto by_copy = stride_along(read, bundle.copy), by_tap = stride_along(read, axis);
    if (by_copy && by_tap && by_copy != 0 && by_tap != 0)
      std::tie(copy_stride, tap_stride) =
          std::pair(std::abs(size_hint(*by_copy)), std::abs(size_hint(*by_tap)));
  }
  std::vector<std::array<std::int64_t, 3>> steps;
  for (std::int64_t k = 0; k < extent_of(axis).value(); ++k) {
    for (std::int64_t copy = 0; copy < bundle.size(); ++copy)
      steps.push_back({copy * copy_stride + k * tap_stride, k, copy});
  }
  std::ranges::sort(steps);
  for (const auto& [offset, k, copy] : steps) {
    const Substitution step = {{bundle.copy, copy}, {axis, k}};
    Exprs next;
    for (const PrimExpr& source : sources) next.push_back(expr::substitute(source, step));
    totals.fold(copy, bundle.lane, next, step);
  }
}

/// The same, but a row of the window that lies in the padding is tested for once, and then costs little.
void fold_row(Builder& b, Accumulators& totals, const PrimExpr& reduce, const Substitution& point,
              const Bundle& bundle) {
  const expr::Reduction reduction(reduce);
  const Dim& axis = reduction.axes.back();
  Exprs sources;
  for (const PrimExpr& source : reduction.sources) sources.push_back(expr::substitute(source, point));
  const Exprs tests = uniform_tests(sources[0], std::array{bundle.lane, bundle.copy, axis});
  const auto assuming = [&](std::span<const PrimExpr> known, bool truth) {
    return expr::replace(sources[0], [&](const PrimExpr& e) {
      const bool is_known = std::ranges::count(known, e.get(), &PrimExpr::get) > 0;
      return is_known ? expr::make_constant(DType::bool_, truth) : PrimExpr();
    });
  };
  if (tests.empty() || sources.size() > 1 || expr::uses(reduction.combined[0], bundle.copy) ||
      expr::uses(reduction.identities[0], bundle.copy)) {
    return fold_unrolled(totals, sources, axis, bundle);
  }
  const PrimExpr padding = assuming(std::span(tests).first(1), false);
  const auto gives_padding = [&](const PrimExpr& test) {
    return assuming({&test, 1}, false).same_as(padding);
  };
  if (expr::uses(padding, bundle.copy) || !std::ranges::all_of(tests, gives_padding))
    return fold_unrolled(totals, sources, axis, bundle);

  b.branch(
      std::reduce(tests.begin() + 1, tests.end(), tests[0], std::bit_and<>()),
      [&] { fold_unrolled(totals, {assuming(tests, true)}, axis, bundle); },
      [&] {
        Accumulators row(b, reduce, 1, bundle.width());
        row.reset(0, bundle.lane, {});
        fold_unrolled(row, {padding}, axis, {bundle.lane, make_variable("copy", 1)});
        for (std::int64_t copy = 0; copy < bundle.size(); ++copy)
          totals.fold(copy, bundle.lane, row.at(0, bundle.lane), {});
      });
}

}  // namespace

PrimExpr replace_reductions(const PrimExpr& root, FunctionRef<Exprs(const PrimExpr&)> compute) {
  if (!root->has_reduce) return root;
  std::vector<std::pair<PrimExpr, Exprs>> done;
  return expr::replace(move_guards_inside(root), [&](const PrimExpr& e) {
    if (e.op() != Op::reduce) return e->has_reduce ? PrimExpr() : e;
    for (const auto& [other, results] : done) {
      if (is_same_tuple(other, e)) {
        return results[e->bits];
      }
    }
    return done.emplace_back(e, compute(e)).second[e->bits];
  });
}

Exprs accumulate_tuple(Builder& b, const PrimExpr& original, const Bundle& bundle) {
  const PrimExpr reduce = with_merged_axes(original);
  const expr::Reduction reduction(reduce);
  Accumulators totals(b, reduce, bundle.size(), bundle.width());
  for (std::int64_t copy = 0; copy < bundle.size(); ++copy)
    totals.reset(copy, bundle.lane, {{bundle.copy, copy}});
  const Dim &inner = reduction.axes.back(), &extent = extent_of(inner);
  const bool unrolls =
      extent.is_constant() && extent.value() <= longest_unrolled_axis &&
      size_hint(operation_count(reduction.sources[0])) <= 16 &&
      std::ranges::none_of(reduction.sources, [](const PrimExpr& e) { return e->has_reduce; });
  const auto in_lanes = [&](Builder::IndexedBody body) { body(bundle.lane); };
  const auto fold_last = [&](const Substitution& point, const Dim& length, Accumulators& sums) {
    if (unrolls) return fold_row(b, sums, reduce, point, bundle);
    sums.loop(length, 1, in_lanes, [&](const Dim& k, Accumulators& into) {
      fold_bundle(b, into, reduction, point + Substitution{{inner, k}}, bundle);
    });
  };
  AxisLoops{b, reduction, {bundle.lane, bundle.copy}, extent, in_lanes}.around(fold_last, totals);
  return totals.at(bundle.copy, bundle.lane);
}

PrimExpr accumulate_across(Builder& b, const PrimExpr& value, const Bundle& bundle) {
  return replace_reductions(value,
                            [&](const PrimExpr& reduce) { return accumulate_tuple(b, reduce, bundle); });
}

PrimExpr accumulate_vector(Builder& b, const PrimExpr& value, const Dim& lane) {
  const Bundle one{lane, make_variable("copy", 1)};
  return expr::substitute(accumulate_across(b, value, one), {{one.copy, 0}});
}

PrimExpr accumulate_along(Builder& b, const PrimExpr& value) {
  return replace_reductions(value, [&](const PrimExpr& original) {
    const PrimExpr reduce = order_for_vectors(original, b.target().lanes());
    const expr::Reduction reduction(reduce);
    const Dim& inner = reduction.axes.back();
    const Dim& extent = extent_of(inner);
    const PrimExpr unmasked = b.target().device ? reduce : within_length(reduce, inner);
    const expr::Reduction terms(unmasked.op() == Op::reduce ? unmasked : reduce);
    const int side_by_side = vectors_side_by_side(reduction.sources[0], extent);
    const int width = b.target().lanes() * side_by_side;
    const bool is_long = size_hint(extent) >= std::int64_t{vectors_in_flight} * width;
    const int vectors = is_long && side_by_side == 1 ? vectors_in_flight : 1;

    const auto in_lanes = [&](Builder::IndexedBody body) { b.lanes(width, width, body); };
    Accumulators totals(b, reduce, vectors, width);
    in_lanes([&](const Dim& lane) {
      for (int v = 0; v < vectors; ++v) totals.reset(v, lane, {});
    });
    const auto fold_last = [&](const Substitution& point, const Dim& length, Accumulators& sums) {
      const auto fold_vectors = [&](Accumulators& into, const Dim& index, const Dim& lane, int count) {
        const Bundle bundle{lane, make_variable("copy", count)};
        fold_bundle(b, into, terms, point + Substitution{{inner, index + bundle.copy * width}}, bundle);
      };
      const int stride = vectors * width;
      const Dim steps = floordiv(length, stride), left = mod(length, stride);
      sums.loop(steps, 1, in_lanes, [&](const Dim& k, Accumulators& into) {
        in_lanes([&](const Dim& lane) { fold_vectors(into, k * stride + lane, lane, vectors); });
      });
      for_each_vector(b, {steps * stride, left, left}, width,
                      [&](const Dim& index, const Dim& lane) { fold_vectors(sums, index, lane, 1); });
    };
    AxisLoops{b, reduction, {}, ceildiv(extent, width), in_lanes}.around(fold_last, totals);
    in_lanes([&](const Dim& lane) {
      for (int half = vectors / 2; half > 0; half /= 2) {
        for (int v = 0; v < half; ++v) totals.fold(v, lane, totals.at(v + half, lane), {});
      }
      for (int half = width / 2; half > 0; half /= 2)
        totals.fold(0, lane, totals.at(0, mod(lane + half, width)), {});
    });
    return totals.at(0, 0);
  });
}

double cost_along(const PrimExpr& reduce, const Dim& axis, int width) {
  double per_vector = 1;
  for (const PrimExpr& read : expr::reads_of(reduce)) {
    const auto stride = stride_along(read, axis);
    per_vector += stride == 0 || stride == 1 ? 1 : 1.5 * width;
  }
  const std::int64_t extent = std::max<std::int64_t>(1, size_hint(extent_of(axis)));
  const std::int64_t vectors = divide_up(extent, width);
  return per_vector * static_cast<double>(vectors) / static_cast<double>(extent);
}

PrimExpr order_for_vectors(const PrimExpr& original, int width) {
  const PrimExpr reduce = with_merged_axes(original);
  std::vector<Dim> axes = reduce->axes;
  const auto best =
      std::ranges::min_element(axes, {}, [&](const Dim& axis) { return cost_along(reduce, axis, width); });
  std::rotate(best, best + 1, axes.end());
  const auto sources = expr::Reduction(reduce).sources;
  return expr::with_sources(reduce, Exprs(sources.begin(), sources.end()), axes);
}

}  // namespace tensorkiln::schedule
