// Copies between tensors: which device does the work, and what waits for what.
#include <algorithm>

#include "base/error.h"
#include "tensor/copy_queue.h"
#include "tensor/storage.h"
#include "tensor/strided_copy.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {
namespace {

bool same_values(IntList a, IntList b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

/// Two devices other than the CPU exchange data through it.
Tensor reachable_from(Device device, DType dtype, const Tensor& source, const ToOptions& options = {}) {
  if (device.is_cpu() || source.device().is_cpu() || source.device() == device) return source;
  return source.to(Device(), itemsize(dtype) < itemsize(source.dtype()) ? dtype : source.dtype(), options);
}

Backend& backend_for(const Tensor& target, const Tensor& source) {
  return backend_of(target.device().is_cpu() ? source.device() : target.device());
}

void copy_now(const Tensor& target, const Tensor& source) {
  impl_of(source).storage->wait_to_read();
  impl_of(target).storage->wait_to_write();
  backend_for(target, source).copy(target, source);
}

/// As in NumPy's assignment, a source may have extra leading axes of size 1.
Tensor broadcast_for_assignment(const Tensor& source, IntList shape) {
  if (same_values(source.shape(), shape)) return source;
  if (source.ndim() > std::ssize(shape) && source.size(0) == 1) {
    return broadcast_for_assignment(source.select(0, 0), shape);
  }
  return source.broadcast_to(shape);
}

}  // namespace

Extent extent_of(const Tensor& tensor) {
  return tensor.numel() == 0 ? Extent{0, 0} : extent_of(tensor.shape(), array_of(tensor));
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0 || a.device() != b.device()) return false;
  const auto start = [](const Tensor& tensor) {
    return reinterpret_cast<std::uintptr_t>(impl_of(tensor).data);
  };
  const Extent of_a = extent_of(a), of_b = extent_of(b);
  return start(a) + of_a.first < start(b) + of_b.last && start(b) + of_b.first < start(a) + of_a.last;
}

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : clone(); }

Tensor Tensor::clone() const { return to(dtype(), {.copy = true}); }

Tensor Tensor::to(Device device, DType dtype, const ToOptions& options) const {
  if (!options.copy && dtype == this->dtype() && device == this->device()) return *this;
  Tensor result = empty(shape(), dtype, device);
  impl_of(result).formatted = impl_of(*this).formatted;
  const Tensor source = reachable_from(device, dtype, *this, options);
  Storage& storage = *impl_of(source).storage;
  // Another library would not wait before writing to memory that it shares with us.
  if (!options.non_blocking || storage.is_shared()) {
    copy_now(result, source);
    if (device != source.device() && !device.is_cpu() && !options.non_blocking)
      backend_of(device).synchronize();
    return result;
  }
  const auto event = queue_copy(backend_for(result, source), result, source, storage.writer());
  impl_of(result).storage->set_writer(event);
  storage.add_reader(event);
  return result;
}

void Tensor::copy_from(const Tensor& source) const {
  check_writable(layout());
  Tensor values = broadcast_for_assignment(reachable_from(device(), dtype(), source), shape());
  if (may_overlap(*this, values)) {
    if (impl_of(values).data == layout_->data && values.dtype() == dtype() &&
        same_values(values.strides(), strides())) {
      return;
    }
    values = broadcast_for_assignment(source.clone(), shape());
  }
  copy_now(*this, values);
}

}  // namespace tensorkiln
