// Convolution and its transpose, in any number of spatial axes.
#include "ops/contraction.h"
#include "ops/views.h"
#include "ops/window.h"

namespace tensorkiln::ops {
namespace {

Dims spatial(Dims all) { return all.subspan(2); }

void check_ranks(const expr::Tensor& x, const expr::Tensor& w) {
  if (x.rank() < 3 || w.rank() != x.rank())
    fail(ErrorKind::value, "the input and the weights must have one rank, of at least 3");
}

/// Adds any bias, input 2, and narrows to the input's dtype.
expr::Tensor finish(Call& call, const expr::Tensor& sums) {
  return add_bias(call, sums, 2, 1, call.input(0).dtype());
}

/// The sum over the channels of a group and the taps of `w`, which is [outputs, channels of a group,
/// taps...]. `position` says where in the image a tap falls.
expr::Tensor contract_channels(Call& call, const expr::Tensor& image, const expr::Tensor& w,
                               const Dim& outputs_per_group, const Dim& groups, Dims places,
                               FunctionRef<Indices(Dims place, Dims tap)> position) {
  const auto sum_at = [&](const Dim& batch, const Dim& group, const Dim& filter, Dims place) {
    const std::vector<Dim> k = reduce_axes(Dims(w.shape()).subspan(1));
    return sum_of_products(
        image(joined(Indices{batch, group * w.shape()[1] + k[0]}, position(place, Dims(k).subspan(1)))),
        w(joined(Indices{filter}, k)), k);
  };
  const Shape shape = joined(Shape{image.shape()[0], w.shape()[0]}, places);
  if (groups == 1 || outputs_per_group.is_constant()) {
    const auto element = [&](const Indices& i) {
      return sum_at(i[0], groups == 1 ? Dim(0) : floordiv(i[1], outputs_per_group), i[1], spatial(i));
    };
    return expr::compute(shape, element, "conv");
  }
  // No pass splits an axis by a symbol, and only with an axis of groups is this a contraction.
  const auto element = [&](const Indices& i) {
    return sum_at(i[0], i[1], i[1] * outputs_per_group + i[2], Dims(i).subspan(3));
  };
  return reshape(call,
                 expr::compute(joined(Shape{shape[0], groups, outputs_per_group}, places), element, "conv"),
                 shape);
}

/// col2im: accumulates the windows in `columns`, [N, C × taps, output positions...], into the image.
expr::Tensor overlap_add(const expr::Tensor& columns, const Dim& channels, const std::vector<Slide>& slides) {
  Shape shape = {columns.shape()[0], channels}, taps;
  for (const Slide& s : slides) {
    shape.push_back(s.size);
    taps.push_back(s.taps);
  }
  const auto element = [&](const Indices& i) {
    Indices tap, place;
    std::vector<Dim> candidates;
    PrimExpr falls_here = truth(true);
    for (std::size_t k = 0; k < slides.size(); ++k) {
      const Slide& s = slides[k];
      const Dim at = i[k + 2] + s.before;
      // Without dilation, only every stride-th tap can fall on a given position.
      const bool dense = s.dilation == 1;
      const Dim count = dense ? ceildiv(s.taps, s.stride) : s.taps;
      const Dim t = count == 1 ? Dim(0) : candidates.emplace_back(expr::reduce_axis(count));
      tap.push_back(dense ? mod(at, s.stride) + t * s.stride : t);
      place.push_back(dense ? floordiv(at, s.stride) - t : floordiv(at - t * s.dilation, s.stride));
      falls_here = falls_here & expr::in_range(place[k], 0, s.places) &
                   (dense ? expr::lt(tap[k], s.taps) : expr::eq(mod(at - t * s.dilation, s.stride), 0));
    }
    const auto read = [&] {
      return widen(columns(joined(Indices{i[0], i[1] * product(taps) + flatten_index(tap, taps)}, place)));
    };
    return sum(only_where(falls_here, read, expr::make_constant(widen(columns.dtype()), 0)), candidates);
  };
  return expr::compute(shape, element, "overlapped");
}

/// The geometry of the forward convolution whose gradient this is. Its output positions are our input's
/// pixels.
std::vector<Slide> transposed_slides(Call& call, Dims image, Dims kernel) {
  std::vector<Slide> slides = read_slides(call, kernel);
  const auto extra = axis_attribute(call, "output_padding", slides.size(), 0);
  std::vector<std::int64_t> wanted = call.integers("output_shape");
  if (wanted.size() == slides.size() + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && wanted.size() != slides.size())
    fail(ErrorKind::value, "output_shape must have {} sizes", slides.size());
  const std::string_view mode = auto_pad_of(call);
  for (std::size_t k = 0; k < slides.size(); ++k) {
    Slide& s = slides[k];
    s.places = image[k];
    const Dim full = (s.places - 1) * s.stride + s.span() + extra[k];
    s.size = full - s.before - s.after;
    if (!wanted.empty() || mode.starts_with("SAME")) {
      // As in ONNX Runtime, SAME only ever crops: a stride above the span leaves the output shorter.
      s.size = wanted.empty() ? min(s.places * s.stride, full) : wanted[k];
      s.before = floordiv(max(full - s.size, 0) + (mode == "SAME_UPPER" ? 0 : 1), 2);
    }
    s.size = as_size(call, s.size, "the output would have a negative size");
  }
  return slides;
}

/// A GEMM of each pixel with every tap, followed by col2im, so that no product is wasted on the zeros that a
/// stride would insert.
expr::Tensor conv_transpose(Call& call) {
  shared_dtype(call);
  const expr::Tensor &x = float_input(call, 0), &w = call.input(1);
  check_ranks(x, w);
  const std::int64_t groups = positive_attribute(call, "group", 1);
  const Dim channels =
      call.shape_env.require_equal(x.shape()[1], w.shape()[0], "the channels of X and W differ");
  const Dim per_group = divide_evenly(call, channels, groups, "the channels do not divide into groups");
  const std::vector<Slide> slides = transposed_slides(call, spatial(x.shape()), kernel_of(call, w));

  const Dim rows = product(Dims(w.shape()).subspan(1));
  const expr::Tensor matrices = transpose(reshape(call, w, {groups, per_group, rows}), {0, 2, 1});
  const expr::Tensor columns =
      contract_channels(call, x, reshape(call, matrices, {rows * groups, per_group}), rows, groups,
                        spatial(x.shape()), [](Dims place, Dims) { return joined(place, {}); });
  return finish(call, overlap_add(columns, w.shape()[1] * groups, slides));
}

/// A causal depthwise convolution, and its state: the trailing samples that the next call needs.
Tensors causal_conv(Call& call) {
  const DType dtype = shared_dtype(call);
  const expr::Tensor& x = input_of_rank(call, 0, 3);
  const Dim channels = x.shape()[1], length = x.shape()[2], taps = input_of_rank(call, 1, 3).shape()[2];
  const expr::Tensor& w = input_of_shape(call, 1, Shape{channels, 1, taps});
  call.shape_env.require_le(1, taps, "the kernel is empty");
  const std::int64_t dilation = positive_attribute(call, "dilation", 1);
  const Shape past = with(x.shape(), 2, (taps - 1) * dilation);
  const expr::Tensor history = concat(
      call,
      {call.has_input(3) ? input_of_shape(call, 3, past) : filled(past, expr::make_constant(dtype, 0)), x},
      2);
  expr::Tensor y = finish(
      call, contract_channels(call, history, w, 1, channels, Shape{length},
                              [&](Dims place, Dims tap) { return Indices{place[0] + tap[0] * dilation}; }));
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") {
    y = map(y, [&](const PrimExpr& v) { return cast(dtype, widen(v) * sigmoid(widen(v))); }, "y");
  }
  return {y, slice_axis(history, 2, length, past[2])};
}

expr::Tensor col2im(Call& call) {
  const expr::Tensor& x = input_of_rank(call, 0, 3);
  const Shape image = as_shape(call, call.values(1), "image_shape has a negative size");
  const Shape kernel = call.values(2);
  if (image.size() != kernel.size()) fail(ErrorKind::value, "image_shape and block_shape differ in length");
  const Window window(call, image, kernel);
  const Dim channels =
      divide_evenly(call, x.shape()[1], product(kernel), "axis 1 does not divide into blocks");
  call.shape_env.require_equal(x.shape()[2], product(window.places()), "axis 2 is not the number of blocks");
  const expr::Tensor columns = reshape(call, x.dtype() == DType::bool_ ? cast_to(DType::int64, x) : x,
                                       joined(Dims(x.shape()).first(2), window.places()));
  return cast_to(x.dtype(), overlap_add(columns, channels, window.slides));
}

}  // namespace

expr::Tensor convolve(Call& call, const expr::Tensor& x, const expr::Tensor& w) {
  check_ranks(x, w);
  const std::int64_t groups = positive_attribute(call, "group", 1);
  const Dim outputs_per_group = filters_in_group(call, x, w, groups);
  const Window window(call, spatial(x.shape()), kernel_of(call, w));
  return contract_channels(call, window.padded(x, 0), w, outputs_per_group, groups, window.places(),
                           [&](Dims place, Dims tap) { return window.position(place, tap); });
}

void define_convolutions(Table& table) {
  table.add({"Conv", 1, "X W B? -> Y", "auto_pad dilations group kernel_shape pads strides"}, [](Call& call) {
    shared_dtype(call);
    return finish(call, convolve(call, call.input(0), call.input(1)));
  });
  table.add({"ConvTranspose", 1, "X W B? -> Y",
             "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
            conv_transpose);
  table.add({"CausalConvWithState", 27, "input weight bias? past_state? -> output present_state",
             "activation dilation"},
            causal_conv);
  table.add({"Col2Im", 18, "input image_shape block_shape -> output", "dilations pads strides"}, col2im);
}

}  // namespace tensorkiln::ops
