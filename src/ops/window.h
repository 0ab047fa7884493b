// The geometry of a window that slides over the spatial axes of [N, C, ...], for convolution and pooling.
#pragma once

#include "ops/common.h"

namespace tensorkiln::ops {

/// One spatial axis.
struct Slide {
  Dim size;  ///< Of the image, without padding.
  Dim taps;  ///< The kernel's size.
  std::int64_t stride, dilation;
  Dim before, after;  ///< Padding.
  Dim places;         ///< The output's size: the number of window positions.

  /// The dilated kernel size.
  Dim span() const { return (taps - 1) * dilation + 1; }
  /// Where a tap falls in the padded image.
  Dim position(const Dim& place, const Dim& tap) const { return place * stride + tap * dilation; }
};

/// Reads `strides`, `dilations` and `pads`, leaving `size` and `places` to the caller.
std::vector<Slide> read_slides(Call& call, Dims kernel);

/// The spatial sizes of the weights, which any `kernel_shape` must match.
Shape kernel_of(Call& call, const expr::Tensor& w);
/// Requires the channels and the filters of a convolution to divide into its groups.
Dim filters_in_group(Call& call, const expr::Tensor& x, const expr::Tensor& w, std::int64_t groups);
/// An attribute with `count` integers of at least `least`, which is also their default.
std::vector<std::int64_t> axis_attribute(const Call& call, std::string_view name, std::size_t count,
                                         std::int64_t least);
std::string_view auto_pad_of(const Call& call);

/// An internal attribute, set by definitions that delegate to ONNX's but follow another framework. With it,
/// SAME padding is never negative at the start, and a pool's kernel must fit in the padded input. ONNX
/// Runtime allows both.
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
  /// The spatial indices, in the padded image, of one tap of one window.
  Indices position(Dims place, Dims tap) const;

 private:
  Shape padded_sizes_;
};

}  // namespace tensorkiln::ops
