#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tensorkiln/dim.h"
#include "tensorkiln/dtype.h"

namespace tensorkiln {

/// A tensor's memory format, with Graph Engine's names. ND is plain row-major, and the last three are blocked
/// layouts.
enum class Format { ND, NCHW, NHWC, NC1HWC0, FRACTAL_Z, FRACTAL_NZ };

/// A tensor without its data.
struct TENSORKILN_API TensorDesc {
  std::vector<Dim> shape;
  DType dtype = DType::float32;
  Format format = Format::ND;
  std::string name{};
  /// Limits on some of the named dimensions in `shape`.
  std::vector<std::pair<std::string, DimRange>> ranges{};
  /// For the blocked formats: the shape and format that the data was rearranged from. Otherwise empty and ND.
  std::vector<Dim> origin_shape{};
  Format origin_format = Format::ND;

  /// Dtype and shape, as in "f32[batch, 3, 224, 224]".
  std::string str() const;

  bool operator==(const TensorDesc&) const = default;
};

}  // namespace tensorkiln
