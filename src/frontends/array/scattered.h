// Reading and writing in place the elements that arrays of indices select, in time that depends on those
// alone.
#pragma once

#include <span>
#include <vector>

#include "tensorkiln/tensor.h"

namespace tensorkiln::array {

/// Where arrays of indices apply.
struct ArrayAxes {
  std::vector<std::int64_t> of_view;    ///< For each array, the axis that it indexes. They ascend.
  std::vector<std::int64_t> of_source;  ///< The same as the user counts them, for errors.
  /// How many of the other axes come before the arrays' own in the result.
  int position = 0;
};

class ScatteredElements {
 public:
  /// `view` is on the CPU, with any strides. Every index is checked here.
  ScatteredElements(Tensor view, std::span<const Tensor> arrays, const ArrayAxes& axes);

  Tensor read() const;
  /// `value` is broadcast and cast, and may overlap the view.
  void write(const Tensor& value) const;

 private:
  template <bool Writes>
  void copy(std::byte* view, std::byte* packed) const;

  Tensor view_;
  std::vector<std::int64_t> shape_;  ///< Of the selection.
  std::vector<int> kept_;            ///< The axes that no array indexes.
  int position_;
  Tensor offsets_;  ///< In bytes, for each element of the broadcast arrays.
};

}  // namespace tensorkiln::array
