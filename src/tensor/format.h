// The formats: where each puts an element, and what a tensor in one remembers.
#pragma once

#include <string_view>
#include <vector>

#include "symbolic/symbolic.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln {

TENSORKILN_API std::string_view format_name(Format format);
/// In any letter case. The error for another name lists the real ones.
TENSORKILN_API Format format_from_name(std::string_view name);
/// Whether the format splits axes into blocks, so that its shape no longer tells the origin's.
constexpr bool is_blocked(Format format) { return format >= Format::NC1HWC0; }

/// C0.
std::int64_t block_size(DType dtype);

/// The steps from the plain order, which is NCHW for an image, to a format: pad, split, permute, merge.
struct Tiling {
  /// Throws if a tensor of that rank cannot be in the format.
  Tiling(Format format, const Shape& plain, std::int64_t c0);

  std::vector<std::int64_t> blocks;  ///< For each plain axis, the size of its blocks, or 0 if it stays whole.
  Shape padded;
  Shape split;                      ///< With two axes for each that has blocks: which block, and where in it.
  std::vector<std::int64_t> order;  ///< The axes of `split`, as they are stored.
  std::vector<std::int64_t> inverse_order;
  Shape permuted;
  Shape stored;
};

/// The shape, in the plain order, of what a tensor holds.
Shape plain_shape(const TensorDesc& desc);
/// The description of the same elements in another format.
TensorDesc in_format(const TensorDesc& desc, Format format);
/// Throws unless the shape suits the format and the origin. A blocked tensor may have either C0, since a cast
/// keeps the shape.
void check_format(const TensorDesc& desc);

/// A view that is taken to be in the format of `desc`, with its origin. Nothing moves.
TENSORKILN_API Tensor with_format_of(const TensorDesc& desc, const Tensor& tensor);

}  // namespace tensorkiln
