// Deformable convolution: each tap is displaced by an offset that is an input.
#include "ops/contraction.h"
#include "ops/interpolation.h"
#include "ops/views.h"
#include "ops/window.h"

namespace tensorkiln::ops {
namespace {

/// The im2col matrix of a deformable convolution: [N, C, taps, output positions...].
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
  const Dim filters = filters_in_group(call, x, w, groups);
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
  return add_bias(call, sums, 3, 1, dtype);
}

}  // namespace

void define_deformable(Table& table) {
  table.add({"DeformConv", 19, "X W offset B? mask? -> Y",
             "dilations group kernel_shape offset_group pads strides", "At most 4 spatial axes"},
            deform_conv);
}

}  // namespace tensorkiln::ops
