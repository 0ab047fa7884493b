#include "tensor/tensor_desc.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "symbolic/symbolic.h"

namespace tensorkiln {

std::string TensorDesc::str() const { return std::string(short_name(dtype)) + to_string(shape); }

void normalize_ranges(TensorDesc& desc) {
  for (const Dim& size : desc.shape) {
    if (size.is_constant() && size.value() < 0) {
      fail(ErrorKind::value, "shape: {} is negative; give an unknown size a name instead", size.value());
    }
  }
  const auto axis_of = [&](const auto& entry) {
    return std::ranges::find_if(
        desc.shape, [&](const Dim& size) { return !size.is_constant() && size.str() == entry.first; });
  };
  for (const auto& entry : desc.ranges) {
    const auto& [name, range] = entry;
    if (axis_of(entry) == desc.shape.end()) {
      fail(ErrorKind::value, "ranges: there is no dimension '{}' in the shape {}", name,
           to_string(desc.shape));
    }
    if (range.low < 0 || range.low > range.high) {
      fail(ErrorKind::value, "ranges: '{}' is given {} to {}, expected 0 <= low <= high", name, range.low,
           range.high);
    }
  }
  std::ranges::sort(desc.ranges, {}, axis_of);
  if (const auto twice = std::ranges::adjacent_find(desc.ranges, {}, axis_of); twice != desc.ranges.end()) {
    fail(ErrorKind::value, "ranges: '{}' is given twice", twice->first);
  }
}

}  // namespace tensorkiln
