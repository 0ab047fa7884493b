// Making tensors, and reaching their memory.
#include "tensorkiln/tensor.h"

#include <algorithm>
#include <new>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "tensor/storage.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {
namespace {

Tensor make_tensor(std::shared_ptr<Storage> storage, std::byte* data, IntList shape, IntList strides,
                   DType dtype, bool read_only) {
  const std::size_t rank = shape.size();
  auto* impl = new (::operator new(sizeof(TensorImpl) + 2 * rank * sizeof(std::int64_t))) TensorImpl;
  auto* sizes = reinterpret_cast<std::int64_t*>(impl + 1);
  std::int64_t numel = 1;
  bool contiguous = true;
  for (std::size_t axis = rank; axis-- > 0;) {
    sizes[axis] = shape[axis];
    sizes[rank + axis] = strides[axis];
    contiguous = contiguous && (shape[axis] == 1 || strides[axis] == numel);
    numel *= shape[axis];
  }
  static_cast<detail::TensorLayout&>(*impl) = {.data = data,
                                               .shape = sizes,
                                               .strides = sizes + rank,
                                               .indirect = storage->indirect(),
                                               .numel = numel,
                                               .ndim = static_cast<int>(rank),
                                               .dtype = dtype,
                                               .read_only = read_only,
                                               .contiguous = contiguous || numel == 0};
  impl->storage = std::move(storage);
  return detail::TensorAccess::adopt(impl);
}

/// Throws unless every offset that the strides can give, in bytes, fits in 64 bits.
void check_reach(IntList shape, IntList strides, DType dtype) {
  __extension__ using Wide = __int128;
  Wide reach = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Wide stride = strides[axis];
    reach += (stride < 0 ? -stride : stride) * std::max<std::int64_t>(shape[axis] - 1, 1);
    if (reach > INT64_MAX / itemsize(dtype)) {
      fail(ErrorKind::overflow, "strides {} over shape {} span more bytes than can be addressed",
           list_text(strides), list_text(shape));
    }
  }
}

Storage& host_storage(const Tensor& tensor) {
  Storage& storage = *impl_of(tensor).storage;
  if (!storage.device().is_cpu()) {
    fail(ErrorKind::type, "the elements of this {} tensor are on {}: copy it with .to(\"cpu\") first",
         type_text(tensor), storage.device().str());
  }
  return storage;
}

}  // namespace

std::string list_text(IntList values) {
  return "[" + join(values, ", ", [](std::int64_t value) { return std::to_string(value); }) + "]";
}

std::string type_text(const detail::TensorLayout& layout) {
  return std::string(short_name(layout.dtype)) + list_text(std::span(layout.shape, layout.ndim));
}

std::int64_t checked_numel(IntList shape, DType dtype) {
  if (static_cast<int>(dtype) >= dtype_count)
    fail(ErrorKind::type, "{} is not a dtype", static_cast<int>(dtype));
  if (shape.size() > max_tensor_rank) {
    fail(ErrorKind::value, "a tensor has at most {} axes, not {}", max_tensor_rank, shape.size());
  }
  // The sizes of an empty tensor must multiply too, since its strides are their products.
  std::int64_t bytes = itemsize(dtype);
  std::int64_t numel = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) fail(ErrorKind::value, "shape {} has a negative size", list_text(shape));
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      fail(ErrorKind::overflow, "a {} tensor of shape {} is too large: its size in bytes overflows 64 bits",
           dtype_name(dtype), list_text(shape));
    }
    numel *= size;
  }
  return numel;
}

IntList contiguous_strides(IntList shape, AxisArray& strides) {
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return std::span(strides).first(shape.size());
}

int checked_axis(const Tensor& tensor, std::int64_t axis, const char* operation) {
  if (axis < -tensor.ndim() || axis >= tensor.ndim()) {
    fail(ErrorKind::index, "{}: a {} tensor has no axis {}", operation, type_text(tensor), axis);
  }
  return static_cast<int>(axis < 0 ? axis + tensor.ndim() : axis);
}

void check_writable(const detail::TensorLayout& layout) {
  if (layout.read_only) {
    fail(ErrorKind::value, "cannot write to this {} tensor: it is read-only; clone() gives a writable copy",
         type_text(layout));
  }
}

Tensor make_view(const TensorImpl& base, std::int64_t offset, IntList shape, IntList strides,
                 bool read_only) {
  // An empty view keeps its base's address: the offset may lead outside the storage, or from null.
  const bool is_empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
  return make_tensor(base.storage, is_empty ? base.data : base.data + offset * itemsize(base.dtype), shape,
                     strides, base.dtype, base.read_only || read_only);
}

Tensor complex_part(const Tensor& tensor, bool is_imaginary) {
  const TensorImpl& whole = impl_of(tensor);
  const DType part = whole.dtype == DType::complex64 ? DType::float32 : DType::float64;
  AxisArray strides;
  for (int axis = 0; axis < whole.ndim; ++axis) strides[axis] = 2 * whole.strides[axis];
  return make_tensor(whole.storage, whole.data + (is_imaginary && whole.numel != 0 ? itemsize(part) : 0),
                     tensor.shape(), std::span(strides).first(whole.ndim), part, whole.read_only);
}

Tensor empty(IntList shape, DType dtype, Device device) {
  const std::int64_t numel = checked_numel(shape, dtype);
  auto storage = std::make_shared<Storage>(device, numel * itemsize(dtype));
  auto* data = static_cast<std::byte*>(storage->data());
  AxisArray strides;
  return make_tensor(std::move(storage), data, shape, contiguous_strides(shape, strides), dtype, false);
}

Tensor zeros(IntList shape, DType dtype, Device device) { return full(shape, 0, dtype, device); }

Tensor detail::wrap(Blob data, IntList shape, const IntList* strides, DType dtype, Deleter* deleter) {
  return wrap_on(Device(), data, shape, strides, dtype, std::unique_ptr<Deleter>(deleter));
}

Tensor borrow(Device device, std::byte* data, std::int64_t count, DType dtype) {
  return make_tensor(std::make_shared<Storage>(device, data), data, {count}, {1}, dtype, false);
}

Tensor wrap_on(Device device, detail::Blob data, IntList shape, const IntList* strides, DType dtype,
               std::unique_ptr<detail::Deleter> deleter) {
  if (checked_numel(shape, dtype) != 0 && data.data == nullptr) {
    fail(ErrorKind::value, "from_blob: the pointer is null, but the shape is {}", list_text(shape));
  }
  AxisArray dense;
  if (strides != nullptr) {
    if (strides->size() != shape.size()) {
      fail(ErrorKind::value, "from_blob: shape {} and strides {} differ in length", list_text(shape),
           list_text(*strides));
    }
    check_reach(shape, *strides, dtype);
  }
  return make_tensor(std::make_shared<Storage>(device, data.data, std::move(deleter)),
                     static_cast<std::byte*>(data.data), shape,
                     strides != nullptr ? *strides : contiguous_strides(shape, dense), dtype, data.read_only);
}

void detail::retain(const TensorLayout* layout) noexcept {
  impl_of(layout).references.fetch_add(1, std::memory_order_relaxed);
}

void detail::release(const TensorLayout* layout) noexcept {
  const TensorImpl& impl = impl_of(layout);
  // The last holder has nobody to race with, and most views only ever have one.
  if (impl.references.load(std::memory_order_acquire) == 1 ||
      impl.references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    impl.~TensorImpl();
    ::operator delete(const_cast<TensorImpl*>(&impl));
  }
}

void detail::throw_undefined() {
  fail(ErrorKind::value, "the tensor is undefined: it was default-constructed or moved from");
}

Device Tensor::device() const { return impl_of(*this).storage->device(); }
std::int64_t Tensor::size(int axis) const { return shape()[checked_axis(*this, axis, "size")]; }
std::int64_t Tensor::stride(int axis) const { return strides()[checked_axis(*this, axis, "stride")]; }

void Tensor::synchronize() const {
  if (layout().is_direct()) return;
  impl_of(*this).storage->wait_to_write();
  backend_of(device()).synchronize();
}

TensorDesc Tensor::desc() const {
  const auto& formatted = impl_of(*this).formatted;
  TensorDesc result = formatted ? *formatted : TensorDesc{.shape = {shape().begin(), shape().end()}};
  result.dtype = dtype();
  return result;
}

const void* Tensor::raw_data() const {
  if (!layout().is_direct()) host_storage(*this).wait_to_read();
  return layout_->data;
}

void* Tensor::mutable_raw_data() const {
  check_writable(layout());
  if (!layout_->is_direct()) host_storage(*this).wait_to_write();
  return layout_->data;
}

void* Tensor::typed_data(DType wanted, std::size_t alignment, bool writable, int rank) const {
  const auto refuse = [&](ErrorKind kind, const std::string& reason) {
    const std::string call = rank < 0 ? fmt::format("data<{}>()", dtype_name(wanted))
                                      : fmt::format("accessor<{}, {}>()", dtype_name(wanted), rank);
    fail(kind, "{}: this {} tensor {}", call, type_text(*this), reason);
  };
  if (wanted != dtype()) refuse(ErrorKind::type, fmt::format("has dtype {}", dtype_name(dtype())));
  if (rank >= 0 && rank != ndim()) refuse(ErrorKind::value, fmt::format("has rank {}", ndim()));
  if (rank < 0 && !is_contiguous()) {
    refuse(ErrorKind::value, fmt::format("is not contiguous (strides {}): use contiguous() or an accessor",
                                         list_text(strides())));
  }
  if (writable && is_read_only()) {
    refuse(ErrorKind::value, "is read-only: to read it, ask for const elements, as in <const float>");
  }
  if (numel() != 0 && reinterpret_cast<std::uintptr_t>(layout_->data) % alignment != 0) {
    refuse(ErrorKind::value, fmt::format("is not aligned to {} bytes: clone() it", alignment));
  }
  return writable ? mutable_raw_data() : const_cast<void*>(raw_data());
}

}  // namespace tensorkiln
