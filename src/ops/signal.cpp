// Fourier transforms, as products with the transform's matrix, and window functions.
#include <numbers>

#include "ops/contraction.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

constexpr std::string_view by_matrix = "A matrix product: time and memory grow as the square of the length";
/// Its matrix of complex float32 then takes 4 GiB.
constexpr std::int64_t longest_transform = 1 << 14;

/// 2π × numerator / denominator.
PrimExpr turn(const Dim& numerator, const Dim& denominator) {
  return expr::cast(DType::float64, numerator) * (2 * std::numbers::pi) /
         expr::cast(DType::float64, denominator);
}

struct Transform {
  Dim length;
  bool inverse = false, onesided = false;
  expr::Tensor window;
};

/// Along `axis` of `x`, whose last axis holds the real part and any imaginary one.
expr::Tensor fourier(Call& call, const expr::Tensor& x, int axis, const Transform& t) {
  const int last = x.rank() - 1;
  const Dim parts = x.shape()[last], half = floordiv(t.length, 2) + 1;
  call.sizes.require(is_less_equal(1, parts) * is_less_equal(parts, 2),
                     "the last axis must have the size 1 or 2");
  call.sizes.require_le(1, t.length, "the length must be at least 1");
  call.sizes.require_le(t.length, longest_transform,
                        fmt::format("a length above {} is not supported", longest_transform));
  const bool to_real = t.inverse && t.onesided;
  // A signal is cut, or padded with zeros, to the length.
  const Dim terms = min(x.shape()[axis], to_real ? half : t.length),
            results = t.onesided && !t.inverse ? half : t.length;

  const auto coefficient = [&](const Indices& i) {
    const Dim &n = i[0], &k = i[2];
    const PrimExpr angle = turn(mod(n * k, t.length), t.length),
                   sine = apply(Op::sin, {t.inverse ? angle : -angle});
    PrimExpr value =
        select(expr::eq(i[1], i[3]), apply(Op::cos, {angle}), select(expr::eq(i[1], 0), sine, -sine));
    // Each bin between the first and the middle also stands for its mirror image.
    if (to_real) value = select(expr::eq(n, 0) | expr::eq(n * 2, t.length), value, value * 2);
    if (t.inverse) value = value / expr::cast(DType::float64, t.length);
    return cast(widen(x.dtype()), t.window.defined() ? value * cast(DType::float64, t.window(n)) : value);
  };
  const expr::Tensor matrix = expr::compute({terms, parts, results, to_real ? 1 : 2}, coefficient, "basis");
  const auto element = [&](const Indices& i) {
    const std::vector<Dim> k = reduce_axes(Shape{terms, parts});
    return sum_of_products(x(with(with(i, axis, k[0]), last, k[1])), matrix(k[0], k[1], i[axis], i[last]), k);
  };
  return cast_to(x.dtype(), expr::compute(with(with(x.shape(), axis, results), last, matrix.shape()[3]),
                                          element, "spectrum"));
}

expr::Tensor dft(Call& call) {
  const expr::Tensor& x = float_input(call, 0, 2);
  const int axis = to_axis(
      call.has_input(2) ? call.constant(2) : call.integer("axis", call.version() < 20 ? 1 : -2), x.rank());
  if (axis == x.rank() - 1)
    fail(ErrorKind::value, "the last axis holds the parts of a number, and cannot be transformed");
  const bool inverse = call.flag("inverse"), onesided = call.flag("onesided");
  const Dim length = call.has_input(1)     ? max(call.value(1), 0)
                     : inverse && onesided ? (x.shape()[axis] - 1) * 2
                                           : x.shape()[axis];
  return fourier(call, x, axis, {length, inverse, onesided});
}

expr::Tensor stft(Call& call) {
  const expr::Tensor& given = float_input(call, 0, 2);
  // PyTorch's exporter leaves out the axis of parts for a real signal.
  const expr::Tensor x =
      given.rank() == 2 ? reshape(call, given, joined(given.shape(), Shape{1})) : input_of_rank(call, 0, 3);
  const Dim step = call.value(1), samples = x.shape()[1];
  call.sizes.require_le(1, step, "frame_step must be at least 1");
  Dim length = call.has_input(3) ? max(call.value(3), 0) : samples;
  if (call.has_input(2)) {
    const Dim size = input_of_rank(call, 2, 1).shape()[0];
    length = call.has_input(3)
                 ? call.sizes.require_equal(size, length, "window is not as long as frame_length")
                 : size;
  }
  call.sizes.require_le(length, samples, "the signal is shorter than a frame");
  const Shape shape = {x.shape()[0], floordiv(samples - length, max(step, 1)) + 1, length, x.shape()[2]};
  const expr::Tensor frames =
      view(x, shape, [&](const Indices& i) { return Indices{i[0], i[1] * step + i[2], i[3]}; }, "frames");
  return fourier(
      call, frames, 2,
      {length, false, call.flag("onesided", true), call.has_input(2) ? call.input(2) : expr::Tensor()});
}

/// a - b cos(x) + c cos(2x), over one period.
expr::Tensor cosine_window(Call& call, double a, double b, double c) {
  const Dim size = as_size(call, call.value(0), "size is negative"),
            period = call.flag("periodic", true) ? size : size - 1;
  const DType dtype = dtype_attribute(call, "output_datatype", DType::float32);
  const auto element = [&](const Indices& i) {
    const PrimExpr x = turn(i[0], period);
    return cast(dtype, a - apply(Op::cos, {x}) * b + apply(Op::cos, {x * 2}) * c);
  };
  return expr::compute({size}, element, "window");
}

}  // namespace

void define_signals(Table& table) {
  table.add({"DFT", 17, "input dft_length? axis? -> output", "axis inverse onesided", by_matrix}, dft);
  table.add({"STFT", 17, "signal frame_step window? frame_length? -> output", "onesided", by_matrix}, stft);
  table.add({"HannWindow", 17, "size -> output", "output_datatype periodic"},
            [](Call& call) { return cosine_window(call, 0.5, 0.5, 0); });
  table.add({"BlackmanWindow", 17, "size -> output", "output_datatype periodic"},
            [](Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); });
  table.add({"HammingWindow", 17, "size -> output", "alpha beta output_datatype periodic"}, [](Call& call) {
    if (call.version() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
    return cosine_window(call, call.real("alpha", 0.54F), call.real("beta", 0.46F), 0);
  });
}

}  // namespace tensorkiln::ops
