// Fourier transforms, which a precompiled kernel computes, and the windows and filters that go with them.
#include "ops/signal.h"

#include <numbers>

#include "expr/complex.h"
#include "expr/operation.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

/// A transform of this length takes from 3 to 13 GiB of tables and working space.
constexpr std::int64_t longest_transform = 1 << 26;

/// 2π × numerator / denominator.
PrimExpr turn(const Dim& numerator, const Dim& denominator) {
  return expr::cast(DType::float64, numerator) * (2 * std::numbers::pi) /
         expr::cast(DType::float64, denominator);
}

void check_length(Call& call, const Dim& length) {
  call.shape_env.require_le(1, length, "the length must be at least 1");
  call.shape_env.require_le(length, longest_transform,
                            fmt::format("a length above {} is not supported", longest_transform));
}

struct Transform {
  Dim length;
  bool inverse = false, onesided = false;
};

/// Along `axis` of `x`, whose last axis holds the real part and any imaginary one. The result is widened.
expr::Tensor fourier(Call& call, const expr::Tensor& x, int axis, const Transform& t) {
  const int last = x.rank() - 1;
  const Dim parts = x.shape()[last];
  call.shape_env.require(is_less_equal(1, parts) * is_less_equal(parts, 2),
                         "the last axis must have the size 1 or 2");
  check_length(call, t.length);
  const Dim results = t.onesided && !t.inverse ? floordiv(t.length, 2) + 1 : t.length;
  const Shape shape = with(with(x.shape(), axis, results), last, t.inverse && t.onesided ? 1 : 2);
  const DType wide = widen(x.dtype());
  return expr::host_call({"fourier", {{"axis", axis}, {"inverse", t.inverse}}},
                         {cast_to(wide, x), filled({}, t.length)}, {{wide, shape}})[0];
}

expr::Tensor dft(Call& call) {
  const expr::Tensor& x = float_input(call, 0, 2);
  const int axis = to_axis(
      call.has_input(2) ? call.constant(2) : call.integer("axis", call.version() < 20 ? 1 : -2), x.rank());
  if (axis == x.rank() - 1)
    fail(ErrorKind::value, "the last axis holds the parts of a number, and cannot be transformed");
  const bool inverse = call.flag("inverse"), onesided = call.flag("onesided");
  const Dim length = call.has_input(1)     ? call.value(1)
                     : inverse && onesided ? (x.shape()[axis] - 1) * 2
                                           : x.shape()[axis];
  return cast_to(x.dtype(), fourier(call, x, axis, {max(length, 0), inverse, onesided}));
}

expr::Tensor stft(Call& call) {
  const expr::Tensor& given = float_input(call, 0, 2);
  // PyTorch's exporter leaves out the axis of parts for a real signal.
  const expr::Tensor x = given.rank() == 2 ? unsqueeze(call, given, 2) : input_of_rank(call, 0, 3);
  const Dim step = call.value(1), samples = x.shape()[1];
  call.shape_env.require_le(1, step, "frame_step must be at least 1");
  Dim length = call.has_input(3) ? max(call.value(3), 0) : samples;
  if (call.has_input(2)) {
    const Dim size = input_of_rank(call, 2, 1).shape()[0];
    length = call.has_input(3)
                 ? call.shape_env.require_equal(size, length, "window is not as long as frame_length")
                 : size;
  }
  call.shape_env.require_le(length, samples, "the signal is shorter than a frame");
  const Shape shape = {x.shape()[0], max(floordiv(samples - length, max(step, 1)) + 1, 0), length,
                       x.shape()[2]};
  const auto windowed = [&](const Indices& i) {
    const PrimExpr sample = widen(x(i[0], i[1] * step + i[2], i[3]));
    return call.has_input(2) ? sample * cast(sample.dtype(), call.input(2)(i[2])) : sample;
  };
  return cast_to(x.dtype(), fourier(call, expr::compute(shape, windowed, "frames"), 2,
                                    {length, false, call.flag("onesided", true)}));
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

/// Triangles whose corners are whole bins. The specification leaves their places to its reference
/// implementation, which stops one step short of the upper edge.
expr::Tensor mel_weight_matrix(Call& call) {
  const Dim bands = as_size(call, call.value(0), "num_mel_bins is negative");
  const Dim length = as_size(call, call.value(1), "dft_length is negative");
  call.shape_env.require_le(1, call.value(2), "sample_rate must be at least 1");
  const auto real = [](const PrimExpr& x) { return cast(DType::float64, x); };
  const auto pitch = [&](std::size_t input) { return apply(Op::log1p, {real(call.scalar(input)) / 700}); };
  const auto corner = [&](const Indices& i) {
    const PrimExpr at = pitch(3) + (pitch(4) - pitch(3)) / real(bands + 2) * real(i[0]);
    const PrimExpr hertz = select(expr::eq(i[0], 0), real(call.scalar(3)), apply(Op::expm1, {at}) * 700);
    return floor(hertz * real(length + 1) / real(call.scalar(2)));
  };
  const expr::Tensor corners = expr::compute({bands + 2}, corner, "corners");
  const DType dtype = dtype_attribute(call, "output_datatype", DType::float32);
  const auto weight = [&](const Indices& i) {
    const PrimExpr bin = real(i[0]), left = corners(i[1]), peak = corners(i[1] + 1),
                   right = corners(i[1] + 2);
    const PrimExpr slope =
        select(lt(bin, peak), (bin - left) / (peak - left), (right - bin) / (right - peak));
    return cast(dtype, select(eq(bin, peak), 1, select(gt(bin, left) & lt(bin, right), slope, 0)));
  };
  return expr::compute({floordiv(length, 2) + 1, bands}, weight, "mel");
}

}  // namespace

expr::Tensor fft(Call& call, const expr::Tensor& x, int axis, const FftOptions& options) {
  using Half = FftOptions::Half;
  check_length(call, options.length);
  const DType part = expr::part_dtype(x.dtype());
  const DType dtype = options.half == Half::input ? part
                      : part == DType::float32    ? DType::complex64
                                                  : DType::complex128;
  const Dim results = options.half == Half::output ? floordiv(options.length, 2) + 1 : options.length;
  return expr::host_call(
      {"fft", {{"axis", axis}, {"inverse", options.inverse}, {"normalization", options.normalization}}},
      {x, filled({}, options.length)}, {{dtype, with(x.shape(), axis, results)}})[0];
}

void define_signals(Table& table) {
  table.add({"DFT", 17, "input dft_length? axis? -> output", "axis inverse onesided"}, dft);
  table.add({"STFT", 17, "signal frame_step window? frame_length? -> output", "onesided"}, stft);
  table.add(
      {"MelWeightMatrix", 17,
       "num_mel_bins dft_length sample_rate lower_edge_hertz upper_edge_hertz -> output", "output_datatype"},
      mel_weight_matrix);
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
