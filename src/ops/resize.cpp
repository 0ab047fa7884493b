// Resize and Upsample, as separable resampling, one axis at a time. Positions and weights are small float64
// tables, which constant folding computes wherever the sizes are static.
#include <cmath>

#include "expr/complex.h"
#include "ops/interpolation.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

PrimExpr real(const PrimExpr& x) { return cast(DType::float64, x); }

struct Stretch {
  int axis;
  Dim from, to;
  /// The scale is their ratio. Keeping them apart makes a position that is a whole or a half come out exact.
  PrimExpr scale_numerator, scale_denominator;
  PrimExpr roi_start = 0.0, roi_end = 1.0;
  /// Whether the axis is copied, whatever the scale.
  PrimExpr is_copied = truth(false);

  PrimExpr scale() const { return scale_numerator / scale_denominator; }
};

class Resizer {
 public:
  explicit Resizer(Call& call)
      : call_(call),
        old_(call.version() < 11),
        mode_(call.choice("mode", {"nearest", "linear", "bilinear", "cubic"})),
        transform_(
            old_ ? "asymmetric"
                 : call.choice("coordinate_transformation_mode",
                               {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})) {
  }

  bool crops() const { return transform_ == "tf_crop_and_resize"; }

  expr::Tensor resize(const expr::Tensor& x, std::vector<Stretch> stretches) const {
    // ONNX Runtime copies a tensor whose shape stays the same, as a size of 3 does under a scale of 1.2.
    PrimExpr keeps_shape = truth(!crops());
    for (const Stretch& s : stretches)
      keeps_shape = keeps_shape & (whole_scale(s) > 1 ? truth(false) : expr::eq(s.from, s.to));
    if (keeps_shape.same_as(truth(true))) return x;
    for (Stretch& s : stretches) s.is_copied = keeps_shape;

    // The last axis goes first: it is the one that needs a gather, and when enlarging the image is still
    // small.
    expr::Tensor result = x;
    for (int axis = x.rank(); axis-- > 0;) {
      for (const Stretch& s : stretches) {
        if (s.axis != axis || changes_nothing(s)) continue;
        call_.shape_env.require_le(min(s.to, 1), s.from, "an empty axis cannot be enlarged");
        result = mode_ == "nearest" ? nearest(result, s) : interpolate(result, s);
      }
    }
    const auto element = [&](const Indices& i) {
      PrimExpr value = result(i);
      if (!is_float(expr::part_dtype(x.dtype())) && mode_ != "nearest") value = to_whole(value);
      for (const Stretch& s : stretches) {
        if (!crops()) break;
        const PrimExpr at = position(s, i[s.axis]);
        value = select(lt(at, 0) | gt(at, real(s.from - 1)),
                       expr::make_constant(value.dtype(), call_.real("extrapolation_value", 0)), value);
      }
      return cast(x.dtype(), value);
    };
    return crops() || result.dtype() != x.dtype() ? expr::compute(result.shape(), element, "resized")
                                                  : result;
  }

 private:
  /// The scale, if it is a known whole number.
  std::optional<std::int64_t> whole_scale(const Stretch& s) const {
    if (const auto scale = expr::as_constant(s.scale())) {
      const double value = scale->to_double();
      return value >= 1 && value < 0x1p31 && value == std::floor(value) ? std::optional(scale->to_int())
                                                                        : std::nullopt;
    }
    const bool by_sizes = s.scale_numerator.same_as(real(s.to)) && s.scale_denominator.same_as(real(s.from));
    const auto ratio = by_sizes ? divide_exactly(s.to, s.from) : std::nullopt;
    return ratio && ratio->is_constant() && *ratio != 0 ? std::optional(ratio->value()) : std::nullopt;
  }

  bool changes_nothing(const Stretch& s) const {
    return whole_scale(s) == 1 && s.roi_start.same_as(0.0) && s.roi_end.same_as(1.0);
  }

  /// ONNX Runtime truncates the linear interpolation of integers. A result that misses an integer only by
  /// rounding error becomes that integer.
  PrimExpr to_whole(const PrimExpr& blend) const {
    if (mode_ == "cubic" || call_.flag("antialias")) return round(blend);
    return select(lt(abs(blend - round(blend)), 1e-4), round(blend), apply(Op::trunc, {blend}));
  }

  /// Where an element of the result lies in the input.
  PrimExpr position(const Stretch& s, const Dim& index) const {
    return select(s.is_copied, real(index), transformed(s, index));
  }

  PrimExpr transformed(const Stretch& s, const Dim& index) const {
    const PrimExpr i = real(index), last = real(s.from - 1), steps = real(s.to - 1);
    const auto unscaled = [&](const PrimExpr& x) {
      const PrimExpr exact = x * s.scale_denominator / s.scale_numerator;
      // A scale is a float32, and at that precision 6 / 1.2 is 5. Just below it, a floor takes the wrong
      // cell.
      const bool rounds = mode_ == "nearest" && s.scale_denominator.same_as(1.0);
      return rounds ? real(cast(DType::float32, exact)) : exact;
    };
    const auto unless_single = [&](const PrimExpr& usual, const PrimExpr& single) {
      return select(expr::le(s.to, 1), single, usual);
    };
    if (transform_ == "asymmetric") return unscaled(i);
    if (transform_ == "tf_half_pixel_for_nn") return unscaled(i + 0.5);
    if (transform_ == "align_corners") return unless_single(i * last / steps, 0.0);
    if (crops()) {
      const PrimExpr extent = (s.roi_end - s.roi_start) * last;
      return s.roi_start * last + unless_single(i * extent / steps, extent * 0.5);
    }
    PrimExpr centred = unscaled(i + 0.5) - 0.5;
    if (transform_ == "pytorch_half_pixel") return unless_single(centred, 0.0);
    if (transform_ == "half_pixel_symmetric") return (real(s.from) - unscaled(real(s.to))) * 0.5 + centred;
    return centred;
  }

  PrimExpr rounded(const Stretch& s, const PrimExpr& at) const {
    if (old_) return select(lt(s.scale(), 1), ceil(at), floor(at));
    if (rounding_ == "floor" || rounding_ == "ceil") return rounding_ == "floor" ? floor(at) : ceil(at);
    // As in ONNX Runtime, a position that misses a tie only by the scale's rounding error counts as a tie.
    const double half = s.scale_denominator.same_as(1.0) ? 0.5 + 1e-6 : 0.5;
    return rounding_ == "round_prefer_floor" ? ceil(at - half) : floor(at + half);
  }

  expr::Tensor nearest(const expr::Tensor& x, const Stretch& s) const {
    const Shape shape = with(x.shape(), s.axis, s.to);
    const bool from_corner = transform_ == "asymmetric" || transform_ == "tf_half_pixel_for_nn";
    const bool repeats =
        from_corner ? old_ || rounding_ == "floor"
                    : transform_.find("half_pixel") != transform_.npos && rounding_.starts_with("round");
    if (const auto times = whole_scale(s); times && repeats) {
      return view(
          x, shape, [&](const Indices& i) { return with(i, s.axis, floordiv(i[s.axis], *times)); },
          "repeated");
    }
    const expr::Tensor source = expr::compute(
        {s.to}, [&](const Indices& i) { return clamped_index(rounded(s, position(s, i[0])), s.from); },
        "source");
    return expr::compute(
        shape, [&](const Indices& i) { return x(with_index(i, s.axis, source(i[s.axis]))); }, "nearest");
  }

  expr::Tensor interpolate(const expr::Tensor& x, const Stretch& s) const {
    const bool cubic = mode_ == "cubic", antialias = call_.flag("antialias"),
               excludes = call_.flag("exclude_outside");
    // Antialiasing widens the kernel when shrinking.
    const PrimExpr squeeze = antialias ? minimum(s.scale(), 1) : PrimExpr(1.0);
    const Dim reach =
        max(call_.shape_env.value(select(gt(squeeze, 0), ceil((cubic ? 2 : 1) / squeeze), 1)), 1);
    const Shape table = {reach * 2, s.to};
    const auto tap_position = [&](const Indices& i) {
      return floor(position(s, i[1])) + real(i[0] + 1 - reach);
    };
    const auto raw_weight = [&](const Indices& i) {
      const PrimExpr at = tap_position(i), distance = (at - position(s, i[1])) * squeeze;
      const PrimExpr weight =
          cubic ? cubic_weight(distance, call_.real("cubic_coeff_a", -0.75)) : linear_weight(distance);
      return excludes ? select(in_range(at, 0, real(s.from)), weight, 0) : weight;
    };
    expr::Tensor weights = expr::compute(table, raw_weight, "weight");
    const Dim k = expr::reduce_axis(table[0]);
    if (antialias || excludes) {
      const expr::Tensor total =
          expr::compute({s.to}, [&](const Indices& i) { return sum(weights(k, i[0]), {k}); }, "total");
      weights = expr::compute(
          table, [&](const Indices& i) { return weights(i) / select(eq(total(i[1]), 0), 1, total(i[1])); },
          "weight");
    }
    const DType dtype = is_float(expr::part_dtype(x.dtype())) ? widen(x.dtype())
                        : itemsize(x.dtype()) > 1             ? DType::float64
                                                              : DType::float32;
    weights = cast_to(dtype, weights);
    const expr::Tensor sources = expr::compute(
        table, [&](const Indices& i) { return clamped_index(tap_position(i), s.from); }, "source");

    const auto element = [&](const Indices& i) {
      const auto term = [&](const Dim& tap) {
        return cast(dtype, x(with_index(i, s.axis, sources(tap, i[s.axis])))) * weights(tap, i[s.axis]);
      };
      if (reach == 1) return term(0) + term(1);
      return reach == 2 ? term(0) + term(1) + term(2) + term(3) : sum(term(k), {k});
    };
    return expr::compute(with(x.shape(), s.axis, s.to), element, "interpolated");
  }

  Call& call_;
  bool old_;  ///< Upsample, and Resize of opset 10.
  std::string_view mode_, transform_, rounding_;
};

void check_count(std::string_view name, std::size_t count, std::size_t expected) {
  if (count != expected) fail(ErrorKind::value, "{} has {} values, expected {}", name, count, expected);
}

std::vector<Stretch> by_scales(Call& call, const Axes& axes, const Exprs& scales) {
  check_count("scales", scales.size(), axes.size());
  std::vector<Stretch> stretches;
  for (std::size_t k = 0; k < axes.size(); ++k) {
    const Dim from = call.shape_env.simplify(call.input(0).shape()[axes[k]]);
    const PrimExpr scale = cast(DType::float32, scales[k]);
    call.shape_env.require(call.shape_env.value(gt(scale, 0)), "a scale is not positive");
    // In float32, where 10 × 0.7 is 7 as its author meant. The exact product is just below.
    const Dim to = scale.same_as(expr::make_constant(DType::float32, 1))
                       ? from
                       : call.shape_env.value(floor(expr::cast(DType::float32, from) * scale));
    stretches.push_back({axes[k], from, as_size(call, to, "a scale is not positive"), real(scale), 1.0});
  }
  return stretches;
}

std::vector<Stretch> by_sizes(Call& call, const Axes& axes, const std::vector<Dim>& sizes) {
  check_count("sizes", sizes.size(), axes.size());
  std::vector<Stretch> stretches;
  for (std::size_t k = 0; k < axes.size(); ++k) {
    const Dim from = call.shape_env.simplify(call.input(0).shape()[axes[k]]),
              to = as_size(call, sizes[k], "a size is negative");
    stretches.push_back({axes[k], from, to, from == to ? 1.0 : real(to), from == to ? 1.0 : real(from)});
  }
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || stretches.empty()) return stretches;
  PrimExpr scale = stretches[0].scale();
  for (const Stretch& s : stretches)
    scale = apply(policy == "not_larger" ? Op::min : Op::max, {scale, s.scale()});
  for (Stretch& s : stretches)
    s = {s.axis, s.from, max(call.shape_env.value(scale * real(s.from) + 0.5), 0), scale, 1.0};
  return stretches;
}

expr::Tensor resize(Call& call) {
  const expr::Tensor& x = call.input(0);
  const Resizer resizer(call);
  const Axes axes = call.has("axes") ? to_axes(call.integers("axes"), x.rank()) : axis_range(0, x.rank());
  if (has_elements(call, 2) == has_elements(call, 3))
    fail(ErrorKind::value, "exactly one of scales and sizes must be given");
  std::vector<Stretch> stretches =
      has_elements(call, 2) ? by_scales(call, axes, call.elements(2)) : by_sizes(call, axes, call.values(3));
  if (resizer.crops() && has_elements(call, 1)) {
    const Exprs roi = call.elements(1);
    check_count("roi", roi.size(), 2 * axes.size());
    for (std::size_t k = 0; k < axes.size(); ++k) {
      stretches[k].roi_start = real(roi[k]);
      stretches[k].roi_end = real(roi[k + axes.size()]);
    }
  }
  return resizer.resize(x, stretches);
}

expr::Tensor upsample(Call& call) {
  const expr::Tensor& x = call.input(0);
  const std::vector<double> listed =
      call.version() < 7 ? std::vector{1.0, 1.0, call.real("height_scale"), call.real("width_scale")}
                         : call.reals("scales");
  const Exprs scales = call.has_input(1) ? call.elements(1) : Exprs(listed.begin(), listed.end());
  return Resizer(call).resize(x, by_scales(call, axis_range(0, x.rank()), scales));
}

}  // namespace

void define_resizes(Table& table) {
  table.add({"Upsample", 1, "X scales? -> Y", "height_scale mode scales width_scale"}, upsample);
  table.add({"Resize", 10, "X scales -> Y", "mode"}, upsample);
  table.add(
      {"Resize", 11, "X roi? scales? sizes? -> Y",
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
       "keep_aspect_ratio_policy mode nearest_mode"},
      resize);
}

}  // namespace tensorkiln::ops
