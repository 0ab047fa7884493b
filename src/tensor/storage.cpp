#include "tensor/storage.h"

#include "os/cancellation.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {

Storage::Storage(Device device, std::size_t bytes)
    : data_(backend_of(device).allocate(bytes)),
      bytes_(bytes),
      device_(device),
      owner_(Owner::self),
      indirect_(device.is_cpu() ? 0 : 1) {}

Storage::Storage(Device device, void* data, std::unique_ptr<detail::Deleter> deleter) noexcept
    : data_(data),
      device_(device),
      owner_(Owner::other),
      deleter_(std::move(deleter)),
      indirect_(device.is_cpu() ? 0 : 1) {}

Storage::Storage(Device device, void* data) noexcept : Storage(device, data, nullptr) {
  owner_ = Owner::larger_storage;
}

Storage::~Storage() {
  if (owner_ == Owner::self) backend_of(device_).free(data_, bytes_);
  if (deleter_) (*deleter_)(data_);
}

std::shared_ptr<Event> Storage::writer() {
  const std::lock_guard lock(mutex_);
  return writer_;
}

void Storage::set_writer(std::shared_ptr<Event> event) {
  const std::lock_guard lock(mutex_);
  writer_ = std::move(event);
  refresh();
}

void Storage::add_reader(std::shared_ptr<Event> event) {
  const std::lock_guard lock(mutex_);
  readers_.push_back(std::move(event));
  refresh();
}

void Storage::wait(bool for_readers) {
  if (std::atomic_ref(indirect_).load(std::memory_order_acquire) == 0) return;
  std::unique_lock lock(mutex_);
  const auto writer = writer_;
  const auto readers = for_readers ? readers_ : decltype(readers_)();
  lock.unlock();

  if (writer) writer->wait();
  for (const auto& reader : readers) {
    try {
      reader->wait();
    } catch (const Cancelled&) {
      throw;
    } catch (const std::exception&) {
      continue;  // That failure belongs to the tensor it was filling.
    }
  }

  lock.lock();
  if (writer_ == writer) writer_.reset();
  refresh();
}

void Storage::refresh() {
  std::erase_if(readers_, [](const auto& reader) { return reader->is_done(); });
  const bool direct = device_.is_cpu() && !writer_ && readers_.empty();
  std::atomic_ref(indirect_).store(direct ? 0 : 1, std::memory_order_release);
}

bool is_shared_on_device(const Tensor& tensor) {
  const Storage& storage = *impl_of(tensor).storage;
  return !storage.device().is_cpu() && storage.is_shared();
}

Loan::Loan(Tensor tensor) : tensor_(std::move(tensor)) {
  impl_of(tensor_).storage->wait_to_write();
  impl_of(tensor_).storage->count_loan(1);
}

Loan::~Loan() {
  if (tensor_.defined()) impl_of(tensor_).storage->count_loan(-1);
}

}  // namespace tensorkiln
