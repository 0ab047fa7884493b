#include "ops/window.h"

#include <algorithm>

#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

/// How far the last window ends past the image. It is negative only if the stride is above the span.
Dim excess(const Slide& s) { return (s.places - 1) * s.stride + s.span() - s.size; }

void pad_to_same(Slide& s, bool more_before) {
  s.places = ceildiv(s.size, s.stride);
  const Dim total = max(excess(s), 0);
  s.before = floordiv(total + (more_before ? 1 : 0), 2);
  s.after = total - s.before;
}

/// Where the windows end short of the image, ONNX Runtime starts them about half that far in. Its
/// convolutions and its pools round differently.
Dim skipped_by_same(const Slide& s, bool more_before, Window::Use use) {
  const int kept = (more_before ? 1 : 0) + (use == Window::Use::convolution ? 1 : 0);
  if (provably_le(s.stride - s.span() - kept, 1)) return 0;
  return floordiv(max(-excess(s) - kept, 0), 2);
}

/// Sets the output's size, and returns whether the last window may overhang the padded image.
bool count_places(Call& call, Slide& s, bool may_be_short) {
  constexpr std::string_view too_large = "the kernel is larger than the padded input";
  const bool rounds_up = call.flag("ceil_mode");
  const Dim slack = s.size + s.before + s.after - s.span();
  s.places = (rounds_up ? ceildiv(slack, s.stride) : floordiv(slack, s.stride)) + 1;
  // ONNX Runtime's pools divide toward zero, which leaves one partial window or none.
  const bool is_short = may_be_short && !call.shape_env.known_le(1, s.places) &&
                        !call.shape_env.assume(is_less_equal(1, s.places), too_large);
  if (is_short && !rounds_up)
    s.places = floordiv(max(slack, 0), s.stride) - floordiv(max(-slack, 0), s.stride) + 1;
  // A window that would start in the padding at the end is left out.
  if (rounds_up && !provably_le(s.after + s.stride, s.span()))
    s.places = min(s.places, ceildiv(s.size + s.before, s.stride));
  call.shape_env.require_le(is_short ? 0 : 1, s.places, too_large);
  if (is_short) {
    call.shape_env.require_le(1, s.size, "the image is empty");
    s.places = max(s.places, 0);
  }
  return rounds_up || is_short;
}

}  // namespace

std::vector<std::int64_t> axis_attribute(const Call& call, std::string_view name, std::size_t count,
                                         std::int64_t least) {
  std::vector<std::int64_t> values = call.integers(name);
  if (values.empty()) values.assign(count, least);
  if (values.size() != count ||
      std::ranges::any_of(values, [&](std::int64_t value) { return value < least; })) {
    fail(ErrorKind::value, "the attribute '{}' is {}, expected {} values of at least {}", name,
         to_string(Shape(values.begin(), values.end())), count, least);
  }
  return values;
}

std::string_view auto_pad_of(const Call& call) {
  // Some converters write an empty string for the default.
  if (call.has("auto_pad") && call.text("auto_pad").empty()) return "NOTSET";
  return call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
}

Shape kernel_of(Call& call, const expr::Tensor& w) {
  Shape kernel(w.shape().begin() + 2, w.shape().end());
  if (call.integers("kernel_shape").empty()) return kernel;
  const std::vector<std::int64_t> stated = axis_attribute(call, "kernel_shape", kernel.size(), 1);
  for (std::size_t k = 0; k < kernel.size(); ++k) {
    kernel[k] = call.shape_env.require_equal(kernel[k], stated[k],
                                             "kernel_shape differs from the shape of the weights");
  }
  return kernel;
}

Dim filters_in_group(Call& call, const expr::Tensor& x, const expr::Tensor& w, std::int64_t groups) {
  call.shape_env.require_equal(x.shape()[1], w.shape()[1] * groups,
                               "the input's channels are not the weights' times the groups");
  return divide_evenly(call, w.shape()[0], groups, "the filters do not divide into groups");
}

std::vector<Slide> read_slides(Call& call, Dims kernel) {
  const std::size_t rank = kernel.size();
  const auto strides = axis_attribute(call, "strides", rank, 1),
             dilations = axis_attribute(call, "dilations", rank, 1);
  const auto pads = auto_pad_of(call) == "NOTSET" ? axis_attribute(call, "pads", 2 * rank, 0)
                                                  : std::vector<std::int64_t>(2 * rank);
  std::vector<Slide> slides;
  for (std::size_t k = 0; k < rank; ++k) {
    call.shape_env.require_le(1, kernel[k], "the kernel is empty");
    slides.push_back({.taps = kernel[k],
                      .stride = strides[k],
                      .dilation = dilations[k],
                      .before = pads[k],
                      .after = pads[rank + k]});
  }
  return slides;
}

Window::Window(Call& call, Dims image, Dims kernel, Use use) : slides(read_slides(call, kernel)) {
  const std::string_view mode = auto_pad_of(call);
  const bool is_strict = call.flag(strict_window);
  for (std::size_t k = 0; k < slides.size(); ++k) {
    Slide& s = slides[k];
    s.size = call.shape_env.simplify(image[k]);
    bool may_overhang = false;
    if (mode.starts_with("SAME")) {
      pad_to_same(s, mode == "SAME_LOWER");
      if (!is_strict) s.before = s.before - skipped_by_same(s, mode == "SAME_LOWER", use);
    } else {
      may_overhang = count_places(call, s, use == Use::pooling && !is_strict);
    }
    const Dim declared = s.before + s.size + s.after;
    padded_sizes_.push_back(may_overhang ? max(declared, (s.places - 1) * s.stride + s.span()) : declared);
    overhangs = overhangs || may_overhang;
  }
}

Shape Window::places() const {
  Shape shape;
  for (const Slide& slide : slides) shape.push_back(slide.places);
  return shape;
}

Shape Window::taps() const {
  Shape shape;
  for (const Slide& slide : slides) shape.push_back(slide.taps);
  return shape;
}

expr::Tensor Window::padded(const expr::Tensor& x, const PrimExpr& fill) const {
  Shape shape = x.shape();
  std::vector<Dim> offsets(2);
  for (std::size_t k = 0; k < slides.size(); ++k) {
    if (padded_sizes_[k] != slides[k].size) shape[k + 2] = padded_sizes_[k];
    offsets.push_back(slides[k].before);
  }
  return embed(x, shape, offsets, fill);
}

Indices Window::position(Dims place, Dims tap) const {
  Indices indices;
  for (std::size_t k = 0; k < slides.size(); ++k) indices.push_back(slides[k].position(place[k], tap[k]));
  return indices;
}

}  // namespace tensorkiln::ops
