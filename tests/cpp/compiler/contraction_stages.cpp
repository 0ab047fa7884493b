// Random matrix products, convolutions and pooling.
#include <algorithm>

#include "generator.h"

namespace tensorkiln::support {
namespace {

/// Most often the numbers below `count` in order.
std::vector<std::size_t> usual_order(Generator& g, std::size_t count) {
  std::vector<std::size_t> order = g.permutation(count);
  if (!g.random.one_in(3)) std::ranges::sort(order);
  return order;
}

/// A type to accumulate products of `dtype` in.
DType accumulator(Generator& g, DType dtype) {
  if (itemsize(dtype) > 2 || g.random.one_in(4)) return dtype;
  return is_float(dtype) ? DType::float32 : DType::int32;
}

/// A window that slides over the spatial axes of an image whose channels come first or last.
struct Window {
  Window(Generator& g, const Value& image) : x(image), shape(image.shape()) {
    const bool channels_last = g.random.one_in(3);
    const std::size_t batch = x.rank() > 2 ? 1 : 0;
    channel = channels_last ? x.rank() - 1 : batch;
    transposed = g.random.one_in(10);
    clamps = g.range(product(shape)).low > 0 && g.random.one_in(6);
    for (std::size_t axis = batch; axis < x.rank(); ++axis) {
      if (axis == channel) continue;
      const std::int64_t taps = g.random.pick({1, 1, 2, 3, 3, 3, 5}), dilation = g.random.pick({1, 1, 1, 2});
      const std::int64_t stride = g.random.pick({1, 1, 1, 2, 2, 3}), reach = (taps - 1) * dilation;
      const std::int64_t before = g.random.pick<std::int64_t>({0, reach / 2, reach / 2, reach + 1});
      const std::int64_t after = g.random.pick<std::int64_t>({0, before, before});
      shape[axis] = transposed
                        ? shape[axis] * stride
                        : g.non_negative(floordiv(shape[axis] + before + after - reach - 1, stride) + 1);
      slides.push_back({axis, stride, dilation, before, before + after > 0});
      axes.push_back(expr::reduce_axis(taps, "r" + std::to_string(axis)));
      sizes.emplace_back(taps);
    }
  }

  /// The element under the window for these output indices, whose channel is the input's.
  PrimExpr read(Indices at, const PrimExpr& filler) const {
    PrimExpr inside = expr::make_constant(DType::bool_, true);
    for (std::size_t k = 0; k < slides.size(); ++k) {
      const auto& [axis, stride, dilation, before, padded] = slides[k];
      if (transposed) {
        const Dim spread = at[axis] + before - axes[k] * dilation;
        inside = inside & expr::eq(mod(spread, stride), 0);
        at[axis] = floordiv(spread, stride);
      } else {
        at[axis] = at[axis] * stride + axes[k] * dilation - before;
      }
      if (padded || transposed) inside = inside & expr::in_range(at[axis], 0, x.shape()[axis]);
    }
    for (std::size_t axis = 0; clamps && axis < at.size(); ++axis)
      at[axis] = clamp(at[axis], 0, x.shape()[axis] - 1);
    return clamps ? x(at) : if_then_else(inside, x(at), filler);
  }

  struct Slide {
    std::size_t axis;
    std::int64_t stride, dilation, before;
    bool padded;
  };

  Value x;
  Shape shape, sizes;
  std::size_t channel;
  bool transposed, clamps;
  std::vector<Slide> slides;
  std::vector<Dim> axes;
};

/// A bias and an activation, as often as not.
Value with_epilogue(Generator& g, const Value& x, std::size_t axis) {
  if (x.rank() == 0 || is_narrow_float(x.dtype()) || g.random.one_in(2)) return x;
  const Value bias = g.operand({x.shape()[axis]}, x.dtype());
  return g.stage(x.shape(), x.bound + 8, x.error, [&](const Indices& i) {
    const PrimExpr biased = x(i) + bias.tensor(i[axis]);
    return g.random.one_in(2) ? biased : maximum(biased, 0);
  });
}

}  // namespace

Value sum_of_products(Generator& g, const Shape& shape, const Value& a, const Value& b,
                      const std::vector<Dim>& axes, Generator::Element term) {
  double terms = 1;
  for (const Dim& axis : axes) terms *= static_cast<double>(g.range(extent_of(axis)).high);
  const double bound = terms * a.bound * b.bound, carried = terms * (a.error * b.bound + b.error * a.bound);
  // Roundings do not all fall the same way, so they grow as the root of their number.
  const double error = carried > 0 ? carried + std::sqrt(terms) * bound * rounding : 0;
  return g.stage(shape, bound, error, [&](const Indices& i) { return sum(term(i), axes); });
}

Value add_contraction(Generator& g, const Value& whole) {
  if (whole.rank() == 0) return whole;
  const Value a = g.small(whole);
  // Each index has a number: first the axes of `a`, then the new columns.
  Shape extents = a.shape();
  std::vector<std::size_t> summed, of_b, of_result;
  const auto order = usual_order(g, a.rank());
  const std::size_t depth = a.rank() > 1 && g.random.one_in(5) ? 2 : 1;
  for (std::size_t k = 0; k < a.rank(); ++k) {
    const bool is_summed = k + depth >= a.rank();
    (is_summed ? summed : of_result).push_back(order[k]);
    if (is_summed || (k + depth + 1 < a.rank() && g.random.one_in(2))) of_b.push_back(order[k]);
  }
  for (int columns = a.rank() > 4 ? 1 : g.random.pick({0, 1, 1, 1, 1, 1, 2}); columns > 0; --columns) {
    of_b.push_back(extents.size());
    of_result.push_back(extents.size());
    extents.push_back(g.random.one_in(5) ? g.random.pick(a.shape()) : g.extent());
  }
  of_b = take(of_b, usual_order(g, of_b.size()));
  of_result = take(of_result, usual_order(g, of_result.size()));

  const Value b = g.operand(take(extents, of_b), a.dtype());
  Indices all(extents.size());
  for (const std::size_t index : summed)
    all[index] = expr::reduce_axis(extents[index], "k" + std::to_string(index));
  const DType wide = accumulator(g, a.dtype());
  // The same reads as a product, in other formulas.
  const bool distance = a.error == 0 && g.random.one_in(8), nearest = distance && g.random.one_in(2);
  const auto term = [&](const Indices& i) {
    for (std::size_t k = 0; k < i.size(); ++k) all[of_result[k]] = i[k];
    const PrimExpr left = cast(wide, a({all.begin(), all.begin() + std::ssize(a.shape())}));
    const PrimExpr right = cast(wide, b(take(all, of_b)));
    if (nearest) return abs(left - right);
    if (distance) return (left - right) * (left - right);
    return g.random.one_in(2) ? left * right : right * left;
  };
  const Shape shape = take(extents, of_result);
  const std::vector<Dim> axes = take(all, summed);
  const Value sized = distance ? Value{b.tensor, 256 / std::max(a.bound, 1.0)} : b;
  const Value result =
      nearest && g.range(product(take(extents, summed))).low > 0
          ? g.stage(shape, 256, 0, [&](const Indices& i) { return reduce_min(term(i), axes); })
          : sum_of_products(g, shape, a, sized, axes, term);
  return with_epilogue(g, result, result.rank() - 1);
}

Value add_convolution(Generator& g, const Value& whole) {
  if (whole.rank() < 2) return whole;
  const Window window(g, g.small(whole));
  const Dim& channels = whole.shape()[window.channel];
  Dim groups = g.random.pick<Dim>({1, 1, 1, 2, 4, channels, channels});
  if (!divide_exactly(channels, groups)) groups = 1;
  const Dim fan_in = *divide_exactly(channels, groups), c = expr::reduce_axis(fan_in, "c");
  const Dim fan_out =
      groups == channels && groups != 1 ? g.random.pick({1, 1, 1, 2}) : std::max<std::int64_t>(g.size(), 1);

  Shape weight_shape = {groups * fan_out, fan_in};
  weight_shape.insert(weight_shape.end(), window.sizes.begin(), window.sizes.end());
  const auto order = usual_order(g, weight_shape.size());
  const Value weight = g.operand(take(weight_shape, order), window.x.dtype());
  std::vector<Dim> axes = window.axes;
  axes.insert(axes.begin(), c);

  const DType wide = accumulator(g, weight.dtype());
  const PrimExpr filler = g.random.one_in(10) ? 1 : 0;
  const Shape shape = with(window.shape, window.channel, groups * fan_out);
  const auto term = [&](const Indices& i) {
    Indices at = axes;
    at.insert(at.begin(), i[window.channel]);
    const Dim channel = floordiv(i[window.channel], fan_out) * fan_in + c;
    const PrimExpr pixel = window.read(with(i, window.channel, channel), filler);
    const PrimExpr factor = cast(wide, weight(take(at, order)));
    if (pixel.op() != Op::if_then_else || !g.random.one_in(4)) return cast(wide, pixel) * factor;
    return if_then_else(pixel.arg(0), cast(wide, pixel.arg(1)) * factor, 0);
  };
  const Value result =
      sum_of_products(g, shape, window.x, weight, take(axes, usual_order(g, axes.size())), term);
  return with_epilogue(g, result, window.channel);
}

Value add_pooling(Generator& g, const Value& whole) {
  if (whole.rank() < 2) return whole;
  const Window window(g, g.small(whole));
  const Value& x = window.x;
  if (g.random.one_in(2))
    return sum_of_products(g, window.shape, x, {{}, 1}, window.axes,
                           [&](const Indices& i) { return window.read(i, 0); });
  return g.view(x, window.shape, [&](const Indices& i) {
    const PrimExpr top = reduce_max(window.read(i, expr::lowest_value(x.dtype())), window.axes);
    // A window that is all padding would give infinity.
    return is_float(x.dtype()) ? select(lt(top, -8), 0, top) : top;
  });
}

}  // namespace tensorkiln::support
