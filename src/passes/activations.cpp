// Rounding activations to 8 bits, for the products whose weights allow it.
#include <algorithm>
#include <cmath>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/hadamard.h"
#include "expr/quantise.h"
#include "expr/reduce.h"
#include "passes/nan_sources.h"
#include "passes/split_axes.h"

namespace tensorkiln::passes {
namespace {

using Ranges = expr::ActivationRanges;

constexpr std::int64_t shortest_run = 16;

PrimExpr real(const PrimExpr& x) { return expr::cast(DType::float32, x); }

bool is_nonnegative(const StageList& stages, const PrimExpr& e, int depth = 12) {
  if (const auto number = expr::as_constant(e)) return number->to_double() >= 0;
  if (depth == 0) return false;
  const auto holds = [&](const PrimExpr& part) { return is_nonnegative(stages, part, depth - 1); };
  switch (e.op()) {
    case Op::read: return stages.producer(e) != nullptr && holds(stages.producer(e)->body);
    case Op::max: return holds(e.arg(1)) || holds(e.arg(0));
    case Op::min: return holds(e.arg(1)) && holds(e.arg(0));
    case Op::if_then_else: return holds(e.arg(2)) && holds(e.arg(1));
    case Op::reduce:
      return expr::Reduction(e).is_fold(Op::max) && range_of(volume(e->axes)).low > 0 && holds(e.arg(0));
    default: return false;
  }
}

/// The greatest magnitude, or NaN if there is one. Magnitudes are in the order of their bits, with NaN last.
PrimExpr greatest_magnitude(const PrimExpr& x, const Axes& axes) {
  // The least range, whose reciprocal is still finite.
  const PrimExpr least = expr::bitcast(DType::int32, expr::make_constant(DType::float32, 0x1p-100));
  const auto greater = [](const Exprs& a, const Exprs& b) { return Exprs{expr::maximum(a[0], b[0])}; };
  const PrimExpr bits = expr::bitcast(DType::int32, x) & INT32_MAX;
  const PrimExpr most = expr::reduce({bits}, axes, {least}, greater)[0];
  return expr::bitcast(DType::float32, most.op() == Op::reduce ? most : expr::maximum(most, least));
}

/// How a range that starts or is centred at zero is coded.
struct Coding {
  DType dtype;
  int zero, steps;
};
constexpr Coding from_zero{DType::uint8, 0, 255}, around_zero{DType::uint8, 128, 127},
    in_blocks{DType::int8, 0, 127};

class Rounder {
 public:
  Rounder(StageList& stages, const Stage& product, const NanSources& nans)
      : stages_(stages), product_(product), nans_(nans) {}

  /// The product, with `given` rounded. `w` is a read of the weights.
  PrimExpr rounded(const PrimExpr& given, const PrimExpr& w) {
    const Ranges ranges = w->tensor->activation_ranges().value();
    const PrimExpr x = real(stages_.through_views(given));
    // The patches of a picture may not overlap, but their runs of terms are too short to measure in vectors.
    const auto fills_vectors = [](const Dim& k) { return size_hint(extent_of(k)) >= shortest_run; };
    const bool has_rows =
        ranges.kind == Ranges::Kind::blocks ||
        (ranges.kind == Ranges::Kind::rows &&
         !expands(x, axes_used(x, product_.axes) + product_.body->axes) &&
         (product_.body->axes.size() == 1 || std::ranges::any_of(product_.body->axes, fills_vectors)));
    // The others go over a whole tensor. Behind a slice or a reshape, that has other elements, or mixes the
    // samples.
    Exprs operands = {has_rows ? x : real(stages_.through_transposes(given)), w};
    depth_ = product_.body->axes;
    split_variables(depth_, operands);
    if (has_rows) return by_rows(operands[0], operands[1], ranges.kind == Ranges::Kind::blocks);
    if (!beneath_padding(operands[0]).defined()) return product_.body;
    return ranges.kind == Ranges::Kind::fixed ? with_fixed_range(operands[0], operands[1], ranges)
                                              : by_samples(operands[0], operands[1]);
  }

 private:
  /// `x` rounded, over `axes`. `magnitude` is over the `kept` ones.
  PrimExpr with_range(const PrimExpr& x, const Axes& axes, const Axes& kept, const PrimExpr& magnitude,
                      const Coding& coding) {
    // A NaN or an infinity gives any code, and so must give a step of NaN.
    const PrimExpr step = stages_.add(".step", kept, magnitude * (1.0 / coding.steps) + magnitude * 0);
    const PrimExpr inverse = stages_.add(".inverse", kept, 1 / step);
    const PrimExpr codes =
        stages_.add(".codes", axes, expr::round_to_byte(coding.dtype, x * inverse, coding.zero));
    return (real(codes) - coding.zero) * step;
  }

  PrimExpr by_rows(PrimExpr x, PrimExpr w, bool has_blocks) {
    // A factor for each term, by which the weights were smoothed, moves to the activations.
    if (const PrimExpr smoothed = StageList::definition_at(*stages_.producer(w), w);
        smoothed.op() == Op::mul && stages_.producer(smoothed.arg(0)) != nullptr &&
        axes_used(smoothed.arg(1), product_.axes).empty())
      return by_rows(x * smoothed.arg(1), smoothed.arg(0), has_blocks);
    const Stage& weights = *stages_.producer(w);
    Axes kept = axes_used(x, product_.axes), inner = depth_;
    const Coding coding = has_blocks ? in_blocks : is_nonnegative(stages_, x) ? from_zero : around_zero;
    if (has_blocks) {
      std::erase_if(inner, [&](const Dim& k) { return expr::uses(w.arg(1), k); });
      kept = kept + axes_used(w.arg(1), depth_);
      // Codes that share a byte of the weights go to different words, so the axis that tells them apart is
      // outer.
      const Exprs reads = expr::reads_of(StageList::definition_at(weights, w));
      std::ranges::stable_partition(inner, [&](const Dim& k) {
        return std::ranges::none_of(reads, [&](const PrimExpr& read) { return expr::uses(read, k); });
      });
    }
    const PrimExpr codes = expr::hadamard_operand(weights.body, weights.axes.back());
    const auto rotated = std::ranges::find_if(inner, [&](const Dim& k) { return w->args.back().same_as(k); });
    if (!codes.defined()) return sum(measured(x, kept, inner, coding), w);
    const auto has_it = [&](const PrimExpr& index) { return expr::uses(index, *rotated); };
    if (rotated == inner.end() || extent_of(*rotated) != weights.tensor.shape().back() ||
        std::ranges::count_if(w->args, has_it) > 1) {
      return product_.body;
    }
    // The transform's matrix is symmetric, so it may be applied to either factor.
    std::rotate(rotated, rotated + 1, inner.end());
    x = stages_.add(".rotated", kept + inner, expr::hadamard(x, inner.back()));
    return sum(measured(x, kept, inner, around_zero), expr::substitute(codes, weights.axes, w->args));
  }

  PrimExpr measured(const PrimExpr& x, const Axes& kept, const Axes& inner, const Coding& coding) {
    // In the order of the operand's memory, which `inner` may not be.
    Axes measured_axes = depth_;
    std::erase_if(measured_axes, [&](const Dim& k) { return std::ranges::count(inner, k) == 0; });
    return with_range(x, kept + inner, kept, greatest_magnitude(x, measured_axes), coding);
  }

  /// A window's terms are shared with its neighbours, so they have one range for all the axes that it moves
  /// on.
  PrimExpr by_samples(const PrimExpr& x, const PrimExpr& w) {
    const PrimExpr source = beneath_padding(x);
    const bool is_exact = nans_.must_stay_in_place(product_);
    const Coding coding = is_nonnegative(stages_, source) ? from_zero : around_zero;
    const auto round = [&](const PrimExpr& element, const Axes& axes) {
      Axes kept, slid, rest;
      for (std::size_t i = 0; i < axes.size(); ++i) {
        const bool is_summed = !axes_used(source.arg(i), depth_).empty();
        const bool slides = slid.empty() && !axes_used(source.arg(i), product_.axes).empty() && i > 1;
        (!is_summed ? kept : slides ? slid : rest).push_back(axes[i]);
      }
      // Threads share out the first step.
      const PrimExpr counted = is_exact ? expr::select(expr::eq(element * 0, 0), element, 0) : element;
      const PrimExpr partial = stages_.add(".ranges", kept + slid, greatest_magnitude(counted, rest));
      return with_range(element, axes, kept, greatest_magnitude(partial, slid), coding);
    };
    const PrimExpr product = sum(replace_beneath_padding(x, round), w);
    return is_exact ? stages_.add(".sums", product_.axes, product) + nans_in_window(x) : PrimExpr(product);
  }

  PrimExpr with_fixed_range(const PrimExpr& x, const PrimExpr& w, const Ranges& ranges) {
    const float step = std::max((ranges.high - ranges.low) / 255, 0x1p-50F);
    // An even zero point saves an instruction.
    const PrimExpr zero =
        expr::make_constant(DType::float32, std::min(2 * std::round(-ranges.low / step / 2), 254.0F));
    const auto round = [&](const PrimExpr& element, const Axes& axes) {
      const expr::Quantisation codes{DType::uint8, element * (1 / step), zero};
      return (real(stages_.add(".codes", axes, codes.formula())) - zero) * step;
    };
    const PrimExpr product = sum(replace_beneath_padding(x, round), w);
    const PrimExpr flag = nans_.flag(stages_, product_);
    return stages_.add(".sums", product_.axes, product) + (flag.defined() ? flag : nans_in_window(x));
  }

  /// What to add to the product: 0, or NaN where one of its own terms is not finite.
  PrimExpr nans_in_window(const PrimExpr& x) {
    const PrimExpr source = beneath_padding(x);
    const auto search = [&](const PrimExpr& element, const Axes& axes) {
      Axes places, channels;
      for (std::size_t i = 0; i < axes.size(); ++i) {
        const bool is_channel = std::ranges::count(depth_, source.arg(i)->index) > 0 &&
                                extent_of(source.arg(i)->index) == extent_of(axes[i]);
        (is_channel ? channels : places).push_back(axes[i]);
      }
      return stages_.add(".nans", places, expr::sum(element * 0, channels));
    };
    const PrimExpr found = replace_beneath_padding(x, search);
    return stages_.add(".nans", axes_used(found, product_.axes), expr::sum(found, axes_used(found, depth_)));
  }

  /// The read that `x` comes to through transposes and zero padding, or nothing if it is some other formula.
  PrimExpr beneath_padding(const PrimExpr& x) const {
    const PrimExpr e = stages_.through_transposes(x);
    if (is_zero_padded(e)) return beneath_padding(e.arg(1));
    if (const Stage* stage = stages_.producer(e); stage != nullptr && is_padding(*stage))
      return beneath_padding(StageList::definition_at(*stage, e));
    return e.op() == Op::read && expr::are_plain(e->args) ? e : PrimExpr();
  }

  bool is_padding(const Stage& stage) const {
    return is_zero_padded(stage.body) && stages_.through_transposes(stage.body.arg(1)).op() == Op::read;
  }

  /// `x` with a formula of that whole tensor in the place of the read.
  PrimExpr replace_beneath_padding(const PrimExpr& x,
                                   FunctionRef<PrimExpr(const PrimExpr&, const Axes&)> formula) {
    const PrimExpr e = stages_.through_transposes(x);
    if (is_zero_padded(e)) return expr::if_then_else(e.arg(0), replace_beneath_padding(e.arg(1), formula), 0);
    if (const Stage* stage = stages_.producer(e); stage != nullptr && is_padding(*stage)) {
      const PrimExpr body = replace_beneath_padding(stage->body, formula);
      const PrimExpr padded = stages_.add(".padded", axes_used(body, stage->axes), body);
      return expr::substitute(padded, stage->axes, e->args);
    }
    Axes axes;
    for (const Dim& extent : filled_shape(e->tensor)) axes.push_back(make_variable("i", extent));
    const PrimExpr element = expr::substitute(real(e->tensor(axes)), units_at_zero(axes));
    return expr::substitute(formula(element, axes), axes, e->args);
  }

  PrimExpr sum(const PrimExpr& x, const PrimExpr& w) const { return expr::sum(x * w, depth_); }

  StageList& stages_;
  const Stage& product_;
  const NanSources& nans_;
  Axes depth_;
};

}  // namespace

void quantise_activations(Module& module, const Target&) {
  const auto has_ranges = [](const Stage& stage) { return stage.tensor->activation_ranges().has_value(); };
  if (std::ranges::none_of(module.stages, has_ranges)) return;
  const NanSources nans(module);
  StageList::rewrite_all(module, [&](StageList& stages, Stage& stage) {
    const auto operands = stages.activations_and_weights(stage);
    if (!operands) return;
    const auto& [x, w] = *operands;
    if (stages.producer(w) == nullptr || !w->tensor->activation_ranges() || w.dtype() != DType::float32)
      return;
    const PrimExpr operand = real(stages.through_views(x));
    if (can_stand_alone(operand, axes_unused(operand, stage.axes)))
      stage.body = Rounder(stages, stage, nans).rounded(x, w);
  });
}

}  // namespace tensorkiln::passes
