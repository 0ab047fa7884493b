// The paths of `a[i][j]` that are not inline: conversions, waiting, and errors.
#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "base/error.h"
#include "tensor/scalar_cast.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::detail {
namespace {

bool is_one_element(Position at) {
  return std::all_of(at.layout->shape + at.depth, at.layout->shape + at.layout->ndim,
                     [](std::int64_t size) { return size == 1; });
}

std::byte* address(Position at) { return at.layout->data + at.offset * itemsize(at.layout->dtype); }

}  // namespace

void throw_bad_index(const TensorLayout* layout, int axis, std::int64_t index) {
  if (axis == layout->ndim) {
    fail(ErrorKind::index, "too many indices: {} for a {} tensor", axis + 1, type_text(*layout));
  }
  fail(ErrorKind::index, "index {} is out of range for axis {} with size {} (the tensor is {})", index, axis,
       layout->shape[axis], type_text(*layout));
}

Tensor view_at(Position at) {
  const TensorImpl& base = impl_of(at.layout);
  const std::size_t rank = base.ndim - at.depth;
  return make_view(base, at.offset, std::span(base.shape + at.depth, rank),
                   std::span(base.strides + at.depth, rank));
}

void read_at(Position at, DType dtype, void* value) {
  if (!is_one_element(at)) {
    const Tensor view = view_at(at);
    fail(ErrorKind::value, "only a tensor of one element converts to a number, but this {} has {}",
         type_text(view), view.numel());
  }
  const Tensor fetched = at.layout->is_direct() ? Tensor() : view_at(at).to(Device());
  cast_element_checked(at.layout->dtype, fetched.defined() ? fetched.raw_data() : address(at), dtype, value);
}

void write_at(Position at, DType dtype, const void* value) {
  check_writable(*at.layout);
  const DType stored = at.layout->dtype;
  if (is_one_element(at) && at.layout->is_direct())
    return cast_element_checked(dtype, value, stored, address(at));
  alignas(16) std::byte element[16];
  cast_element_checked(dtype, value, stored, element);
  view_at(at).copy_from(from_blob(element, {}, stored));
}

double read_operand(Position at) {
  double value = 0;
  read_at(at, DType::float64, &value);
  if (is_integer(at.layout->dtype) && !(value > -0x1p53 && value < 0x1p53)) {
    fail(ErrorKind::overflow,
         "operators on elements work in double, which cannot hold this {} near {} exactly: "
         "read it with item<T>()",
         dtype_name(at.layout->dtype), value);
  }
  return value;
}

}  // namespace tensorkiln::detail
