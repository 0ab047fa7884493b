// Sampling an image at positions that are data.
#include "ops/interpolation.h"
#include "ops/reduction.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

/// One sample along one axis. Its index is inside the axis even where it does not count.
struct Tap {
  PrimExpr index, weight, counts;
};
using Taps = std::vector<Tap>;

/// Folds the weighted samples of `x[leading..., one tap of each axis]`.
PrimExpr blend(const expr::Tensor& x, Exprs leading, std::span<const Taps> axes, Op op = Op::add) {
  if (axes.empty()) return widen(x(leading));
  PrimExpr total;
  leading.emplace_back();
  for (const Tap& tap : axes[0]) {
    leading.back() = tap.index;
    const PrimExpr inner = blend(x, leading, axes.subspan(1), op);
    const PrimExpr term = select(tap.counts, inner * cast(inner.dtype(), tap.weight), 0);
    total = total.defined() ? apply(op, {total, term}) : term;
  }
  return total;
}

PrimExpr clamped_index(const PrimExpr& at, const Dim& size) {
  return minimum(maximum(cast(DType::int64, at), 0), size - 1);
}

/// Mirrors `at` into [low, high].
PrimExpr reflect(const PrimExpr& at, const PrimExpr& low, const PrimExpr& high) {
  const PrimExpr period = (high - low) * 2, phase = at - low - floor((at - low) / period) * period;
  return select(le(period, 0), low,
                select(le(low, at) & le(at, high), at, low + minimum(phase, period - phase)));
}

Taps grid_taps(const Call& call, const PrimExpr& coordinate, const Dim& size) {
  const std::string_view mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool corners = call.flag("align_corners"), cubic = mode.ends_with("cubic");
  const PrimExpr extent = expr::cast(coordinate.dtype(), size), last = extent - 1;
  const auto folded = [&](PrimExpr at) {
    if (padding == "zeros") return at;
    if (padding == "reflection")
      at = reflect(at, expr::make_constant(at.dtype(), corners ? 0 : -0.5), corners ? last : last + 0.5);
    return minimum(maximum(at, 0), last);
  };
  PrimExpr at = corners ? (coordinate + 1) / 2 * last : ((coordinate + 1) * extent - 1) / 2;
  if (!cubic) at = folded(at);
  const auto tap = [&](const PrimExpr& place, const PrimExpr& weight) {
    const PrimExpr inside = cubic ? folded(place) : place;
    return Tap{clamped_index(inside, size), weight, ~(lt(inside, 0) | gt(inside, last))};
  };
  if (mode == "nearest") return {tap(round(at), 1.0)};
  Taps taps;
  for (int offset = cubic ? -1 : 0; offset <= (cubic ? 2 : 1); ++offset) {
    const PrimExpr place = floor(at) + offset;
    taps.push_back(tap(place, cubic ? cubic_weight(at - place, -0.75) : linear_weight(at - place)));
  }
  return taps;
}

expr::Tensor grid_sample(Call& call) {
  const expr::Tensor &given = input_of_least_rank(call, 0, 3), &grid = float_input(call, 1);
  const int rank = given.rank() - 2;
  if (rank > 4) fail(ErrorKind::unsupported, "more than 4 spatial axes are not supported");
  const Dims places = Dims(input_of_rank(call, 1, given.rank()).shape()).subspan(1, rank);
  input_of_shape(call, 1, joined(Shape{given.shape()[0]}, places, Shape{rank}));
  for (const Dim& size : Dims(given.shape()).subspan(2)) call.sizes.require_le(1, size, "the image is empty");
  const bool blends = call.has("mode") ? call.text("mode") != "nearest" : true;
  const expr::Tensor x = is_float(given.dtype()) || !blends ? given : cast_to(DType::float64, given);
  const auto element = [&](const Indices& i) {
    std::vector<Taps> taps;
    for (int k = 0; k < rank; ++k) {
      // The grid lists the last axis first.
      const PrimExpr coordinate =
          widen(grid(joined(Indices{i[0]}, Dims(i).subspan(2), Indices{rank - 1 - k})));
      taps.push_back(grid_taps(call, coordinate, x.shape()[k + 2]));
    }
    return cast(given.dtype(), blend(x, {i[0], i[1]}, taps));
  };
  return expr::compute(joined(Dims(x.shape()).first(2), places), element, "sampled");
}

expr::Tensor affine_grid(Call& call) {
  Shape size = call.values(1);
  if (size.size() != 4 && size.size() != 5) fail(ErrorKind::value, "size must have 4 or 5 values");
  for (Dim& extent : size) extent = as_size(call, extent, "size has a negative value");
  const int rank = static_cast<int>(size.size()) - 2;
  const expr::Tensor& theta = input_of_shape(call, 0, Shape{size[0], rank, rank + 1});
  const DType wide = widen(float_input(call, 0).dtype());
  const auto element = [&](const Indices& i) {
    PrimExpr total = widen(theta(i[0], i.back(), rank));
    for (int k = 0; k < rank; ++k) {
      const PrimExpr index = expr::cast(wide, i[rank - k]), extent = expr::cast(wide, size[rank + 1 - k]);
      const PrimExpr at =
          call.flag("align_corners") ? index * 2 / maximum(extent - 1, 1) - 1 : (index * 2 + 1) / extent - 1;
      total = total + at * widen(theta(i[0], i.back(), k));
    }
    return cast(theta.dtype(), total);
  };
  return expr::compute(joined(Shape{theta.shape()[0]}, Dims(size).subspan(2), Shape{rank}), element, "grid");
}

/// A position up to one pixel outside the image takes the edge's value; one further out is 0.
Taps roi_taps(const PrimExpr& given, const Dim& size) {
  const PrimExpr extent = expr::cast(given.dtype(), size), counts = ~(lt(given, -1) | gt(given, extent));
  const PrimExpr at = minimum(maximum(given, 0), extent - 1), low = floor(at);
  return {{clamped_index(low, size), 1 - (at - low), counts},
          {clamped_index(low + 1, size), at - low, counts}};
}

expr::Tensor roi_align(Call& call) {
  shared_dtype(call, 0, 2);
  const expr::Tensor& x = input_of_rank(call, 0, 4);
  const Dim count = input_of_rank(call, 1, 2).shape()[0];
  const expr::Tensor &rois = input_of_shape(call, 1, Shape{count, 4}),
                     &images = input_of_shape(call, 2, Shape{count});
  const Shape bins = {positive_attribute(call, "output_height", 1),
                      positive_attribute(call, "output_width", 1)};
  const bool centred =
      call.version() >= 16 &&
      call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const bool averages = call.choice("mode", {"avg", "max"}) == "avg";
  const std::int64_t ratio = call.integer("sampling_ratio", 0);
  const DType wide = widen(float_input(call, 0).dtype());

  // Axis 0 is the height, but a box lists x first.
  const auto edge = [&](const Dim& roi, int axis, int side) {
    return widen(rois(roi, 2 * side + 1 - axis)) * call.real("spatial_scale", 1) - (centred ? 0.5 : 0.0);
  };
  const auto bin_size = [&](const Dim& roi, int axis) {
    const PrimExpr length = edge(roi, axis, 1) - edge(roi, axis, 0);
    return (centred ? length : maximum(length, 1)) / expr::cast(wide, bins[axis]);
  };
  const auto samples = [&](const Dim& roi, int axis) {
    return ratio > 0 ? expr::make_constant(wide, ratio) : maximum(ceil(bin_size(roi, axis)), 0);
  };
  Shape most_samples;
  for (int axis = 0; axis < 2; ++axis) {
    call.sizes.require_le(1, x.shape()[axis + 2], "the image is empty");
    const expr::Tensor most =
        Over({count}, {0})
            .reduce(expr::reduce_max, [&](const Indices& i) { return samples(i[0], axis); }, "samples");
    most_samples.push_back(ratio > 0 ? Dim(ratio) : max(call.sizes.value(most(0)), 0));
    call.sizes.require_le(most_samples[axis], 1 << 16,
                          "a box needs more than 65536 samples along an axis of a bin");
  }

  const auto pooled_element = [&](const Indices& i) {
    const std::vector<Dim> k = reduce_axes(most_samples);
    std::vector<Taps> taps;
    PrimExpr used = truth(true);
    for (int axis = 0; axis < 2; ++axis) {
      const PrimExpr sample = expr::cast(wide, k[axis]), size = bin_size(i[0], axis),
                     total = samples(i[0], axis);
      used = used & lt(sample, total);
      taps.push_back(
          roi_taps(edge(i[0], axis, 0) + expr::cast(wide, i[axis + 2]) * size + (sample + 0.5) * size / total,
                   x.shape()[axis + 2]));
    }
    const PrimExpr value = blend(x, {checked_index(images(i[0]), x.shape()[0], "axis 0 of X"), i[1]}, taps,
                                 averages ? Op::add : Op::max);
    return averages ? sum(select(used, value, 0), k)
                    : reduce_max(select(used, value, expr::lowest_value(wide)), k);
  };
  const expr::Tensor pooled =
      expr::compute({count, x.shape()[1], bins[0], bins[1]}, pooled_element, "pooled");
  const auto element = [&](const Indices& i) {
    const PrimExpr total = samples(i[0], 0) * samples(i[0], 1);
    return cast(x.dtype(), select(eq(total, 0), 0, averages ? pooled(i) / total : pooled(i)));
  };
  return expr::compute(pooled.shape(), element, "aligned");
}

}  // namespace

void define_samplers(Table& table) {
  table.add({"GridSample", 16, "X grid -> Y", "align_corners mode padding_mode", "At most 4 spatial axes"},
            grid_sample);
  table.add({"AffineGrid", 20, "theta size -> grid", "align_corners"}, affine_grid);
  table.add({"RoiAlign", 10, "X rois batch_indices -> Y",
             "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
            roi_align);
}

}  // namespace tensorkiln::ops
