// Fourier transforms. One over several axes is one along each in turn.
#include <algorithm>

#include "frontends/array/common.h"
#include "frontends/array/subscript.h"
#include "ops/signal.h"
#include "tensorkiln/ops.h"

namespace tensorkiln::array {
namespace {

using Half = ops::FftOptions::Half;

struct Transform {
  bool inverse;
  Half half;  ///< On the last of its axes.
  bool is_multidimensional = false;
};

double normalization_of(const Request& request, bool inverse) {
  const auto norm = request.get<std::string>("norm", "backward");
  if (norm == "ortho") return 0.5;
  if (norm != "backward" && norm != "forward")
    fail(ErrorKind::value, "norm is '{}', expected 'backward', 'ortho' or 'forward'", norm);
  return inverse == (norm == "backward") ? 1 : 0;
}

/// Integers are float64, and narrow floats float32.
DType precision_for(DType dtype) { return ops::widen(for_quotients(dtype)); }

expr::Tensor transform(Call& call) {
  const expr::Tensor& x = call.input(0);
  return ops::fft(call, ops::cast_to(precision_for(x.dtype()), x), static_cast<int>(call.integer("axis")),
                  {max(call.value(1), 0), call.flag("inverse"), static_cast<Half>(call.integer("half")),
                   call.real("normalization")});
}

Operand transformed(const Request& request, const Operand& x, int axis, const ops::FftOptions& options) {
  if (provably_lt(options.length, 1))
    fail(ErrorKind::value, "the length on axis {} is {}, expected at least 1", axis, options.length.str());
  return along_axis(request, {x, size_operand(options.length)}, axis,
                    {{"inverse", options.inverse},
                     {"half", static_cast<int>(options.half)},
                     {"normalization", options.normalization}});
}

Operands call_transform(const Request& request, const Transform& kind) {
  Operand x = request.operands[0];
  const DType dtype = dtype_of_operand(x);
  if (kind.half == Half::output && is_complex(dtype)) fail(ErrorKind::type, "x must be real");
  const double normalization = normalization_of(request, kind.inverse);
  const Shape shape = shape_of(x);
  const auto given = static_cast<int>(request.sizes.size());
  // Lengths with no axes are for the last ones.
  const ops::Axes last = ops::axis_range(given > 0 ? -given : -request.rank(), 0);
  const Ints axes = kind.is_multidimensional ? request.integers("axes", Ints(last.begin(), last.end()))
                                             : Ints{request.axis(-1)};
  const auto count = static_cast<int>(axes.size());
  if (given > 0 && given != count) fail(ErrorKind::value, "there are {} lengths for {} axes", given, count);
  if (count == 0 && kind.half != Half::neither) fail(ErrorKind::value, "there must be an axis to transform");
  if (count == 0) return {copy_of(cast(x, result_type(precision_for(dtype), DType::complex64)))};

  // What a later axis would cut off need not be transformed.
  for (int k = 0; k < given && count > 1; ++k) {
    const int axis = ops::to_axis(axes[k], request.rank());
    const auto is_same = [&](std::int64_t other) { return ops::to_axis(other, request.rank()) == axis; };
    if (provably_lt(0, request.sizes[k]) && provably_lt(request.sizes[k], shape[axis]) &&
        std::ranges::count_if(axes, is_same) == 1)
      x = slice_along(x, axis, {}, request.sizes[k]);
  }
  // The real side of a transform is at one end of the sequence.
  for (int step = 0; step < count; ++step) {
    const int k = kind.half == Half::input ? step : count - 1 - step,
              axis = ops::to_axis(axes[k], request.rank());
    const Half half = k == count - 1 ? kind.half : Half::neither;
    Dim length = half == Half::input ? 2 * (shape[axis] - 1) : shape[axis];
    if (given > 0)
      length = kind.is_multidimensional && request.sizes[k] == -1 ? shape[axis] : request.sizes[k];
    x = transformed(request, x, axis, {length, kind.inverse, half, normalization});
  }
  return {x};
}

Operands call_frequencies(Request& request) {
  const DType dtype = request.dtype(DType::float64);
  if (!is_float(dtype))
    fail(ErrorKind::type, "dtype is {}, expected a real floating-point type", dtype_name(dtype));
  const Operand& spacing = request.operands[1];
  if (is_complex(dtype_of_operand(spacing))) fail(ErrorKind::type, "d must be real");
  return {request.delivered(request.on({request.operands[0], cast(spacing, DType::float64)}).compute())};
}

Formula frequencies(bool is_half) {
  return [is_half](Call& call) {
    const Dim n = max(call.shape_env.value(integer_scalar(call, 0)), 0);
    call.shape_env.require_le(1, n, "n must be at least 1");
    const PrimExpr duration = expr::cast(DType::float64, n) * call.scalar(1);
    const auto element = [&](const expr::Indices& i) {
      const PrimExpr cycles = is_half ? i[0] : select(expr::lt(2 * i[0], n), i[0], i[0] - n);
      return cast(DType::float64, cycles) / duration;
    };
    return expr::compute({is_half ? floordiv(n, 2) + 1 : n}, element, "frequencies");
  };
}

}  // namespace

void define_fft(FunctionTable& table) {
  const auto add = [&](std::string_view name, Transform kind) {
    table.add(
        name, "x n?", [kind](Request& request) { return call_transform(request, kind); },
        "axis half inverse normalization", transform);
  };
  add("fft", {false, Half::neither});
  add("ifft", {true, Half::neither});
  add("rfft", {false, Half::output});
  add("irfft", {true, Half::input});
  add("hfft", {false, Half::input});
  add("ihfft", {true, Half::output});
  add("fftn", {false, Half::neither, true});
  add("ifftn", {true, Half::neither, true});
  add("rfftn", {false, Half::output, true});
  add("irfftn", {true, Half::input, true});
  table.add("fftfreq", "n d", call_frequencies, "", frequencies(false));
  table.add("rfftfreq", "n d", call_frequencies, "", frequencies(true));
}

}  // namespace tensorkiln::array
