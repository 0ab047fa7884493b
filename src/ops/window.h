// The geometry of a window that slides over the spatial axes of [N, C, ...], for convolution and pooling.
#pragma once

#include "ops/common.h"

namespace tensorkiln::ops {

/// One spatial axis.
struct Slide {
  Dim size;  ///< Of the image, without padding.
  Dim taps;
  std::int64_t stride, dilation;
  Dim before, after;  ///< Padding.
  Dim places;         ///< How many windows there are.

  /// The distance that the taps cover.
  Dim span() const { return (taps - 1) * dilation + 1; }
  /// Where a tap falls in the padded image.
  Dim position(const Dim& place, const Dim& tap) const { return place * stride + tap * dilation; }
};

/// Reads `strides`, `dilations` and `pads`, leaving `size` and `places` to the caller.
std::vector<Slide> read_slides(Call& call, Dims kernel);

/// The spatial sizes of the weights, which any `kernel_shape` must match.
Shape kernel_of(Call& call, const expr::Tensor& w);
/// An attribute with `count` integers of at least `least`, which is also their default.
std::vector<std::int64_t> axis_attribute(const Call& call, std::string_view name, std::size_t count,
                                         std::int64_t least);
std::string_view auto_pad_of(const Call& call);

/// An attribute that no file has, for the definitions that delegate to ONNX's but follow other frameworks.
/// With it, SAME padding never skips the start of an image, and a pool's kernel must fit, unlike in ONNX
/// Runtime.
inline constexpr const char* strict_window = "strict_window";

class Window {
 public:
  enum class Use { convolution, pooling };

  /// Also reads `auto_pad` and `ceil_mode`.
  Window(Call& call, Dims image, Dims kernel, Use use = Use::convolution);

  std::vector<Slide> slides;
  /// Whether a window may reach past the padding at the end.
  bool overhangs = false;

  Shape places() const;
  Shape taps() const;
  /// `x` with `fill` wherever a window reaches outside it.
  expr::Tensor padded(const expr::Tensor& x, const PrimExpr& fill) const;
  /// The spatial indices in that of one tap of one window.
  Indices position(Dims place, Dims tap) const;

 private:
  Shape padded_sizes_;
};

}  // namespace tensorkiln::ops
