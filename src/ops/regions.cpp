// Pooling over regions of interest.
#include "ops/interpolation.h"
#include "ops/reduction.h"
#include "ops/window.h"

namespace tensorkiln::ops {
namespace {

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
    call.shape_env.require_le(1, x.shape()[axis + 2], "the image is empty");
    const expr::Tensor most =
        Over({count}, {0})
            .reduce(expr::reduce_max, [&](const Indices& i) { return samples(i[0], axis); }, "samples");
    most_samples.push_back(ratio > 0 ? Dim(ratio) : max(call.shape_env.value(most(0)), 0));
    call.shape_env.require_le(most_samples[axis], 1 << 16,
                              "a box needs more than 65536 samples along an axis of a bin");
  }

  const auto pooled_element = [&](const Indices& i) {
    const std::vector<Dim> k = reduce_axes(most_samples);
    std::vector<Taps> taps;
    PrimExpr used = truth(true);
    for (int axis = 0; axis < 2; ++axis) {
      const PrimExpr sample = expr::cast(wide, k[axis]), size = bin_size(i[0], axis),
                     total = samples(i[0], axis);
      used = used & expr::lt(k[axis], cast(DType::int64, total));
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
  call.require_attribute("pooled_shape");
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
    longest.push_back(max(call.shape_env.value(most(0, 0)), 0));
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

}  // namespace

void define_regions(Table& table) {
  table.add({"MaxRoiPool", 1, "X rois -> Y", "pooled_shape spatial_scale"}, max_roi_pool);
  table.add({"RoiAlign", 10, "X rois batch_indices -> Y",
             "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
            roi_align);
}

}  // namespace tensorkiln::ops
