#include "core/strided_copy.h"

#include "core/scalar_cast.h"

namespace tensorkiln {

void strided_copy(std::span<const std::int64_t> shape, const StridedArray& target,
                  const StridedArray& source) {
  if (shape.empty()) return cast_element(source.dtype, source.data, target.dtype, target.data);
  const auto at = [](const StridedArray& array, std::int64_t index) {
    return StridedArray{array.data + index * array.strides[0] * itemsize(array.dtype), array.strides + 1,
                        array.dtype};
  };
  for (std::int64_t i = 0; i < shape[0]; ++i) strided_copy(shape.subspan(1), at(target, i), at(source, i));
}

}  // namespace tensorkiln
