// The inside of a Tensor, and what the library needs of one beyond the public interface.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>

#include "tensorkiln/tensor.h"

namespace tensorkiln {

class Storage;

/// NumPy's limit.
inline constexpr int max_tensor_rank = 64;
using AxisArray = std::array<std::int64_t, max_tensor_rank>;

/// Immutable, apart from the count. The sizes and strides follow it in the same allocation.
struct TensorImpl : detail::TensorLayout {
  mutable std::atomic<std::int64_t> references{1};
  std::shared_ptr<Storage> storage;
  /// The shape, format and origin, unless the format is ND. Set only before the tensor is handed out.
  mutable std::shared_ptr<const TensorDesc> formatted;
};

struct detail::TensorAccess {
  static const TensorLayout& layout(const Tensor& tensor) { return tensor.layout(); }
  static Tensor adopt(const TensorLayout* layout) {
    Tensor tensor;
    tensor.layout_ = layout;
    return tensor;
  }
};

inline const TensorImpl& impl_of(const detail::TensorLayout* layout) {
  return *static_cast<const TensorImpl*>(layout);
}
inline const TensorImpl& impl_of(const Tensor& tensor) {
  return impl_of(&detail::TensorAccess::layout(tensor));
}

/// A view that starts `offset` elements from the first of `base`. The caller keeps it inside the storage.
Tensor make_view(const TensorImpl& base, std::int64_t offset, IntList shape, IntList strides,
                 bool read_only = false);

/// A view of the real parts of a complex tensor, or of the imaginary ones.
Tensor complex_part(const Tensor& tensor, bool is_imaginary);

/// The number of elements. Throws for a negative size, too many axes, or more bytes than can be addressed.
TENSORKILN_API std::int64_t checked_numel(IntList shape, DType dtype);
/// Fills the first `shape.size()` entries of `strides` and returns them.
IntList contiguous_strides(IntList shape, AxisArray& strides);
/// `axis` as a count from the front. Throws if there is none.
int checked_axis(const Tensor& tensor, std::int64_t axis, const char* operation);

/// The bytes [first, last) that a tensor spans, counted from its first element.
struct Extent {
  std::int64_t first, last;
};
TENSORKILN_API Extent extent_of(const Tensor& tensor);

/// Whether the address ranges that two tensors span have a byte in common.
TENSORKILN_API bool may_overlap(const Tensor& a, const Tensor& b);

/// Throws unless the elements may be written.
void check_writable(const detail::TensorLayout& layout);

/// "[2, 3]"
std::string list_text(IntList values);
/// "f32[2, 3]"
std::string type_text(const detail::TensorLayout& layout);
inline std::string type_text(const Tensor& tensor) { return type_text(impl_of(tensor)); }

}  // namespace tensorkiln
