#include "devices/accelerator.h"

#include <optional>

#include "base/error.h"
#include "os/cancellation.h"
#include "os/thread_pool.h"
#include "tensor/copy_queue.h"
#include "tensor/storage.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {
namespace drivers {
namespace {

std::atomic<DeviceCast> device_cast = nullptr;

/// A list, newest first, that needs no lock: a forked child may have inherited one that was held.
struct Listed {
  Accelerator* accelerator;
  const Listed* next;
};
std::atomic<const Listed*> all_accelerators = nullptr;

void list(Accelerator& accelerator) {
  auto* entry = new Listed{&accelerator, all_accelerators.load()};
  while (!all_accelerators.compare_exchange_weak(entry->next, entry)) {
  }
}

void finish_all() {
  finish_device_copies();
  for (const Listed* entry = all_accelerators; entry != nullptr; entry = entry->next)
    entry->accelerator->finish_quietly();
}

Transfers::Cast cast_on(Device device) {
  return [device](DType to, std::byte* target, DType from, std::byte* source, std::int64_t count) {
    const DeviceCast cast = device_cast;
    return cast != nullptr && cast(borrow(device, target, count, to), borrow(device, source, count, from));
  };
}

}  // namespace

void set_device_cast(DeviceCast cast) { device_cast = cast; }

Accelerator::Opened::Opened(const FoundDevice& found, Device device)
    : driver(found.open()),
      allocator(*driver, found.info, device.str()),
      transfers(*driver, found.info, allocator, cast_on(device)) {}

Accelerator& Accelerator::of(Device device) {
  auto* const accelerator = dynamic_cast<Accelerator*>(&backend_of(device));
  TK_ASSERT(accelerator != nullptr);
  return *accelerator;
}

Accelerator::Opened& Accelerator::open() {
  if (lifetime_.is_forked()) {
    fail(ErrorKind::runtime,
         "{} cannot be used in this process, which was forked after the driver was loaded: start processes "
         "with 'spawn', or fork before anything asks for the device or lists the devices",
         device().str());
  }
  if (opened_.load(std::memory_order_acquire) == nullptr) {
    const std::lock_guard lock(opening_);
    if (opened_ == nullptr) opened_ = new Opened(found_, device());
  }
  return *opened_.load(std::memory_order_acquire);
}

void* Accelerator::allocate(std::size_t bytes) {
  return allocator().allocate(static_cast<std::int64_t>(bytes));
}

void Accelerator::free(void* data, std::size_t bytes) noexcept {
  if (Opened* const opened = if_open())
    opened->allocator.free(static_cast<std::byte*>(data), static_cast<std::int64_t>(bytes));
}

void Accelerator::empty_cache() {
  if (Opened* const opened = if_open()) {
    opened->allocator.empty_cache();
    opened->transfers.empty_cache();
  }
}

void Accelerator::copy(const Tensor& target, const Tensor& source) {
  const StridedArray to = array_of(target), from = array_of(source);
  // Once this returns, even by an exception, another library may free the memory that it shares.
  const bool is_shared = is_shared_on_device(target) || is_shared_on_device(source);
  std::optional<CancellationScope> cannot_be_cancelled;
  if (is_shared) cannot_be_cancelled.emplace();
  if (target.device().is_cpu()) return transfers().download(target.shape(), to, from);
  if (source.device().is_cpu()) {
    transfers().upload(target.shape(), to, from);
  } else {
    transfers().copy(target.shape(), to, from);
  }
  if (is_shared) synchronize();
}

void Accelerator::synchronize() { driver().finish(); }

void Accelerator::wait_for_other_streams() noexcept {
  if (Opened* const opened = if_open()) opened->driver->wait_for_other_streams();
}

void Accelerator::finish_quietly() noexcept {
  try {
    if (Opened* const opened = if_open()) opened->driver->finish();
  } catch (const std::exception&) {
    return;  // The next use reports it, if there is one.
  }
}

LoadedKernels::LoadedKernels(Driver& driver, const DeviceCode& code, int threads)
    : modules_(code.modules.size()) {
  const auto load = [&](std::int64_t first, std::int64_t last, int) {
    for (std::int64_t i = first; i < last; ++i) modules_[i] = driver.load(code.modules[i]);
  };
  run_chunks(std::ssize(modules_), threads, load, 1);
  for (const DeviceCode::Entry& entry : code.entries) {
    TK_ASSERT(entry.module >= 0 && entry.module < std::ssize(modules_) && entry.workgroup_size > 0);
    kernels_.push_back(
        modules_[entry.module]->find(entry.name, entry.workgroup_size, entry.dynamic_shared_bytes));
    if (const int allowed = kernels_.back().workgroup_size; allowed < entry.workgroup_size)
      workgroup_limit_ = std::min(allowed, workgroup_limit_.value_or(allowed));
  }
}

}  // namespace drivers

std::vector<std::unique_ptr<Backend>> discover_backends(DeviceType type) {
  std::vector<drivers::FoundDevice> found =
      type == DeviceType::cuda ? drivers::find_cuda_devices() : drivers::find_opencl_devices();
  drivers::watch_process(drivers::finish_all);
  std::vector<std::unique_ptr<Backend>> backends;
  for (drivers::FoundDevice& device : found) {
    auto accelerator =
        std::make_unique<drivers::Accelerator>(std::move(device), static_cast<int>(backends.size()));
    drivers::list(*accelerator);
    backends.push_back(std::move(accelerator));
  }
  return backends;
}

}  // namespace tensorkiln
