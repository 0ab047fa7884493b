#include "tensor/deferred.h"

#include <algorithm>

#include "base/dtype.h"
#include "os/cancellation.h"
#include "tensor/storage.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {
namespace {

/// The pending work of a deferred tensor. The first thread that waits for it does it.
struct Fill final : Event {
  bool is_done() const override { return done; }
  void wait() const override {
    const std::scoped_lock lock(mutex);
    const CancellationScope cannot_be_cancelled;
    if (!done) fill(data);
    done = true;
  }

  std::function<void(std::byte*)> fill;
  std::byte* data = nullptr;
  std::int64_t bytes = 0;
  Tensor sample;
  mutable std::mutex mutex;
  mutable std::atomic<bool> done = false;
};

/// Null unless the tensor is the whole of a deferred one that has not been read.
std::shared_ptr<const Fill> pending_fill(const Tensor& tensor) {
  auto fill = std::dynamic_pointer_cast<const Fill>(impl_of(tensor).storage->writer());
  return fill && tensor.is_contiguous() && tensor.nbytes() == fill->bytes ? fill : nullptr;
}

}  // namespace

Tensor deferred(IntList shape, DType dtype, Tensor sample, std::function<void(std::byte*)> fill) {
  Tensor tensor = empty(shape, dtype);
  auto pending = std::make_shared<Fill>();
  pending->fill = std::move(fill);
  pending->data = impl_of(tensor).data;
  pending->bytes = tensor.nbytes();
  pending->sample = std::move(sample);
  impl_of(tensor).storage->set_writer(std::move(pending));
  return tensor;
}

Tensor materialised(const Tensor& tensor) {
  const auto pending = pending_fill(tensor);
  if (!pending) return tensor;
  Tensor copy = empty(tensor.shape(), tensor.dtype());
  impl_of(copy).formatted = impl_of(tensor).formatted;
  pending->fill(impl_of(copy).data);
  return copy;
}

Tensor sample_of(const Tensor& tensor) {
  const auto pending = pending_fill(tensor);
  return pending ? pending->sample : tensor;
}

MemoryIdentity identity_of(const Tensor& tensor) {
  // An element of fewer than 8 bits leaves part of its byte unused.
  return {impl_of(tensor).data, tensor.nbytes(), std::min(bit_width(tensor.dtype()), 8)};
}

}  // namespace tensorkiln
