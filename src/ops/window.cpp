#include "ops/window.h"

#include <algorithm>

#include "ops/views.h"

namespace tensorkiln::ops {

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
    kernel[k] =
        call.sizes.require_equal(kernel[k], stated[k], "kernel_shape differs from the shape of the weights");
  }
  return kernel;
}

std::vector<Slide> read_slides(Call& call, Dims kernel) {
  const std::size_t rank = kernel.size();
  const auto strides = axis_attribute(call, "strides", rank, 1),
             dilations = axis_attribute(call, "dilations", rank, 1);
  const auto pads = auto_pad_of(call) == "NOTSET" ? axis_attribute(call, "pads", 2 * rank, 0)
                                                  : std::vector<std::int64_t>(2 * rank);
  std::vector<Slide> slides;
  for (std::size_t k = 0; k < rank; ++k) {
    call.sizes.require_le(1, kernel[k], "the kernel is empty");
    slides.push_back({.taps = kernel[k],
                      .stride = strides[k],
                      .dilation = dilations[k],
                      .before = pads[k],
                      .after = pads[rank + k]});
  }
  return slides;
}

Window::Window(Call& call, Dims image, Dims kernel) : slides(read_slides(call, kernel)) {
  const std::string_view mode = auto_pad_of(call);
  for (std::size_t k = 0; k < slides.size(); ++k) {
    Slide& s = slides[k];
    s.size = call.sizes.simplify(image[k]);
    const bool rounds_up = mode == "NOTSET" && call.flag("ceil_mode");
    if (mode.starts_with("SAME")) {
      s.places = ceildiv(s.size, s.stride);
      const Dim total = max((s.places - 1) * s.stride + s.span() - s.size, 0);
      s.before = floordiv(total + (mode == "SAME_LOWER" ? 1 : 0), 2);
      s.after = total - s.before;
    } else {
      const Dim room = s.size + s.before + s.after - s.span();
      s.places = (rounds_up ? ceildiv(room, s.stride) : floordiv(room, s.stride)) + 1;
      // A window that would start in the padding at the end is left out.
      if (rounds_up && !provably_le(s.after + s.stride, s.span()))
        s.places = min(s.places, ceildiv(s.size + s.before, s.stride));
      call.sizes.require_le(1, s.places, "the kernel is larger than the padded input");
    }
    const Dim declared = s.before + s.size + s.after;
    padded_sizes_.push_back(rounds_up ? max(declared, (s.places - 1) * s.stride + s.span()) : declared);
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
