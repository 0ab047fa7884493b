// Sampling an image at positions that are data.
#include "ops/contraction.h"
#include "ops/interpolation.h"
#include "ops/reduction.h"
#include "ops/views.h"
#include "ops/window.h"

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

void check_image(Call& call, Dims image) {
  if (image.size() > 4) fail(ErrorKind::unsupported, "more than 4 spatial axes are not supported");
  for (const Dim& size : image) call.sizes.require_le(1, size, "the image is empty");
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
  // Rounding comes first, which decides where a tie outside the image goes.
  if (!cubic) at = folded(mode == "nearest" ? round(at) : at);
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
  check_image(call, Dims(given.shape()).subspan(2));
  const Dims places = Dims(input_of_rank(call, 1, given.rank()).shape()).subspan(1, rank);
  input_of_shape(call, 1, joined(Shape{given.shape()[0]}, places, Shape{rank}));
  const bool blends = call.has("mode") ? call.text("mode") != "nearest" : true;
  const bool needs_floats = given.dtype() == DType::bool_ || (is_integer(given.dtype()) && blends);
  const expr::Tensor x = needs_floats ? cast_to(DType::float64, given) : given;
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

/// For each box and each of its bins along an axis, the first pixel and the one after the last.
expr::Tensor bin_edges(Call& call, int axis, const Dim& bins) {
  const expr::Tensor& rois = call.input(1);
  const auto edge = [&](const Indices& i) {
    const auto pixel = [&](int side) {
      const PrimExpr at = widen(rois(i[0], 2 * side + 2 - axis)) * call.real("spatial_scale", 1);
      return select(lt(at, 0), ceil(at - 0.5), floor(at + 0.5));
    };
    const PrimExpr first = pixel(0),
                   size = maximum(pixel(1) - first + 1, 1) / expr::cast(first.dtype(), bins);
    const PrimExpr at = expr::cast(first.dtype(), i[1] + i[2]) * size;
    return clamped_index(first + select(expr::eq(i[2], 0), floor(at), ceil(at)),
                         call.input(0).shape()[axis + 2] + 1);
  };
  return expr::compute({rois.shape()[0], bins, 2}, edge, "edges");
}

expr::Tensor max_roi_pool(Call& call) {
  const DType dtype = shared_dtype(call);
  float_input(call, 0);
  const expr::Tensor& x = input_of_rank(call, 0, 4);
  const Dim count = input_of_rank(call, 1, 2).shape()[0];
  const expr::Tensor& rois = input_of_shape(call, 1, Shape{count, 5});
  if (!call.has("pooled_shape")) fail(ErrorKind::value, "the attribute 'pooled_shape' is missing");
  const std::vector<std::int64_t> bins = axis_attribute(call, "pooled_shape", 2, 1);
  const Tensors edges = {bin_edges(call, 0, bins[0]), bin_edges(call, 1, bins[1])};
  const auto length = [&](int axis, const Dim& roi, const Dim& bin) {
    return edges[axis](roi, bin, 1) - edges[axis](roi, bin, 0);
  };
  Shape longest;
  for (int axis = 0; axis < 2; ++axis) {
    const expr::Tensor most =
        Over({count, bins[axis]}, {0, 1})
            .reduce(expr::reduce_max, [&](const Indices& i) { return length(axis, i[0], i[1]); }, "longest");
    longest.push_back(max(call.sizes.value(most(0, 0)), 0));
  }
  const auto largest = [&](const Indices& i) {
    const std::vector<Dim> k = reduce_axes(longest);
    const auto pixel = [&] {
      return widen(x(checked_index(cast(DType::int64, rois(i[0], 0)), x.shape()[0], "axis 0 of X"), i[1],
                     edges[0](i[0], i[2], 0) + k[0], edges[1](i[0], i[3], 0) + k[1]));
    };
    return reduce_max(
        only_where(expr::lt(k[0], length(0, i[0], i[2])) & expr::lt(k[1], length(1, i[0], i[3])), pixel,
                   expr::lowest_value(widen(dtype))),
        k);
  };
  const expr::Tensor pooled = expr::compute({count, x.shape()[1], bins[0], bins[1]}, largest, "largest");
  const auto element = [&](const Indices& i) {
    return cast(dtype, select(gt(length(0, i[0], i[2]), 0) & gt(length(1, i[0], i[3]), 0), pooled(i), 0));
  };
  return expr::compute(pooled.shape(), element, "pooled");
}

/// What each tap of a deformable convolution sees: [N, C, taps, places...].
expr::Tensor deformed_columns(Call& call, const Window& window) {
  const expr::Tensor& x = call.input(0);
  const int rank = x.rank() - 2;
  const Dim taps = product(window.taps()), groups = positive_attribute(call, "offset_group", 1);
  const Dim members =
      divide_evenly(call, x.shape()[1], groups, "the channels do not divide into offset groups");
  const auto per_place = [&](std::size_t input, const Dim& count) {
    return input_of_shape(call, input, joined(Shape{x.shape()[0], groups * taps * count}, window.places()));
  };
  const expr::Tensor offsets = per_place(2, rank),
                     mask = call.has_input(4) ? per_place(4, 1) : expr::Tensor();
  const auto element = [&](const Indices& i) {
    const Dim row = floordiv(i[1], members) * taps + i[2];
    const Dims place = Dims(i).subspan(3);
    const Indices nominal = window.position(place, unflatten_index(i[2], window.taps()));
    std::vector<Taps> axes(rank);
    for (int k = 0; k < rank; ++k) {
      const PrimExpr offset = widen(offsets(joined(Indices{i[0], row * rank + k}, place)));
      const PrimExpr at = offset + expr::cast(offset.dtype(), nominal[k] - window.slides[k].before);
      const Dim& size = x.shape()[k + 2];
      for (const PrimExpr& pixel : {floor(at), floor(at) + 1}) {
        axes[k].push_back({clamped_index(pixel, size), linear_weight(at - pixel),
                           in_range(pixel, 0, expr::cast(at.dtype(), size))});
      }
    }
    const PrimExpr value = blend(x, {i[0], i[1]}, axes);
    return mask.defined() ? value * widen(mask(joined(Indices{i[0], row}, place))) : value;
  };
  return expr::compute(joined(Dims(x.shape()).first(2), Shape{taps}, window.places()), element, "columns");
}

expr::Tensor deform_conv(Call& call) {
  const DType dtype = shared_dtype(call);
  const expr::Tensor &x = float_input(call, 0, 3), &w = input_of_rank(call, 1, x.rank());
  const Dims image = Dims(x.shape()).subspan(2);
  check_image(call, image);
  const std::int64_t groups = positive_attribute(call, "group", 1);
  call.sizes.require_equal(x.shape()[1], w.shape()[1] * groups,
                           "the channels of X are not those of W times group");
  const Dim filters = divide_evenly(call, w.shape()[0], groups, "the filters do not divide into groups");
  const Window window(call, image, kernel_of(call, w));
  const expr::Tensor columns = deformed_columns(call, window);
  const expr::Tensor weights =
      reshape(call, cast_to(widen(dtype), w), {w.shape()[0], w.shape()[1], columns.shape()[2]});
  const auto total = [&](const Indices& i) {
    const std::vector<Dim> k = reduce_axes(Dims(weights.shape()).subspan(1));
    const Dim channel = floordiv(i[1], filters) * w.shape()[1] + k[0];
    return sum_of_products(columns(joined(Indices{i[0], channel, k[1]}, Dims(i).subspan(2))),
                           weights(i[1], k[0], k[1]), k);
  };
  const expr::Tensor sums =
      expr::compute(joined(Shape{x.shape()[0], w.shape()[0]}, window.places()), total, "conv");
  if (!call.has_input(3)) return cast_to(dtype, sums);
  const expr::Tensor& bias = input_of_shape(call, 3, Shape{w.shape()[0]});
  return expr::compute(
      sums.shape(), [&](const Indices& i) { return cast(dtype, sums(i) + widen(bias(i[1]))); }, "y");
}

}  // namespace

void define_samplers(Table& table) {
  table.add({"DeformConv", 19, "X W offset B? mask? -> Y",
             "dilations group kernel_shape offset_group pads strides", "At most 4 spatial axes"},
            deform_conv);
  table.add({"MaxRoiPool", 1, "X rois -> Y", "pooled_shape spatial_scale"}, max_roi_pool);
  table.add({"GridSample", 16, "X grid -> Y", "align_corners mode padding_mode", "At most 4 spatial axes"},
            grid_sample);
  table.add({"AffineGrid", 20, "theta size -> grid", "align_corners"}, affine_grid);
  table.add({"RoiAlign", 10, "X rois batch_indices -> Y",
             "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
            roi_align);
}

}  // namespace tensorkiln::ops
