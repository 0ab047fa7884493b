// OpenCL, through whichever drivers the ICD loader finds.
#include <algorithm>
#include <array>
#include <climits>
#include <mutex>

#include "base/error.h"
#include "devices/driver.h"
#include "devices/opencl_api.h"
#include "devices/process.h"
#include "os/cancellation.h"

namespace tensorkiln::drivers {
namespace opencl {
namespace {

const Api& api() {
  static const auto* instance =
      new Api{Library(std::array<std::string, 1>{"libOpenCL.so.1"},
                      "OpenCL needs its loader and a driver, such as Debian's pocl-opencl-icd")};
  return *instance;
}

void check(Int result, const char* what) {
  if (result == 0) return;
  if (result == allocation_failure || result == out_of_host_memory)
    fail(ErrorKind::memory, "OpenCL ran out of memory to {} (error {})", what, result);
  fail(ErrorKind::runtime, "OpenCL failed to {} (error {})", what, result);
}

struct Release {
  Int (*function)(Handle);
  Lifetime lifetime{};
  void operator()(Handle handle) const {
    if (lifetime.may_release()) function(handle);
  }
};
using Owned = std::unique_ptr<void, Release>;

/// Calls a function whose last argument receives the error.
template <typename Function, typename... Arguments>
Owned create(const char* what, Int (*release)(Handle), Function function, Arguments... arguments) {
  Int result = 0;
  Owned object(function(arguments..., &result), {release});
  check(result, what);
  return object;
}

/// `get(size, data, size_needed)` is one of the functions that describe an object.
template <typename Get>
std::string text_from(Get get) {
  Size size = 0;
  std::string text(get(0, nullptr, &size) == 0 ? size : 0, '\0');
  get(text.size(), text.data(), nullptr);
  std::erase(text, '\0');
  return text;
}

/// 0 if the device does not know it.
template <typename T>
T property(Handle device, UInt name) {
  T value = 0;
  return api().clGetDeviceInfo(device, name, sizeof value, &value, nullptr) == 0 ? value : 0;
}

class Marker final : public Event {
 public:
  explicit Marker(Owned event) : event_(std::move(event)) {}

  bool is_done() const override {
    Int status = complete;
    api().clGetEventInfo(event_.get(), execution_status, sizeof status, &status, nullptr);
    return status <= complete;
  }
  void wait() const override {
    poll_until([&] { return is_done(); });
    Handle const event = event_.get();
    check(api().clWaitForEvents(1, &event), "finish its queued work");
  }
  std::chrono::nanoseconds time_of(UInt moment) const {
    std::uint64_t time = 0;
    check(api().clGetEventProfilingInfo(event_.get(), moment, sizeof time, &time, nullptr), "time a kernel");
    return std::chrono::nanoseconds(time);
  }

 private:
  Owned event_;
};

class Program final : public Module {
 public:
  Program(Handle device, Owned program) : device_(device), program_(std::move(program)) {}

  Kernel find(const std::string& name, int workgroup_size, int) override {
    kernels_.push_back(
        create("find a kernel", api().clReleaseKernel, api().clCreateKernel, program_.get(), name.c_str()));
    // A kernel that needs many registers may be allowed fewer threads than the device is.
    Size most = 0;
    check(api().clGetKernelWorkGroupInfo(kernels_.back().get(), device_, kernel_workgroup_size, sizeof most,
                                         &most, nullptr),
          "describe a kernel");
    return {kernels_.back().get(), static_cast<int>(std::clamp<Size>(most, 1, workgroup_size))};
  }

 private:
  Handle const device_;
  Owned program_;
  std::vector<Owned> kernels_;
};

/// OpenCL 1.2 has no pointers, so an address is made up: a buffer's number, then the offset into it.
constexpr int offset_bits = 40;
constexpr Size most_buffers = Size{1} << (62 - offset_bits);

/// A driver queues without limit, so a caller that is faster than the device would fill the memory with
/// commands. It waits instead when it is between one and two such stretches ahead.
constexpr int commands_in_stretch = 1024;

class OpenClDriver final : public Driver {
 public:
  OpenClDriver(Handle device, const DeviceInfo& info)
      : device_(device),
        // PoCL otherwise allocates at the first use, which is too late to fail.
        buffer_flags_(read_write | (info.is_gpu ? 0 : in_host_memory)),
        options_(std::string("-cl-std=CL1.2 -w") +
                 (info.has_exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "")),
        context_(create("open the device", api().clReleaseContext, api().clCreateContext, nullptr, 1U,
                        &device_, nullptr, nullptr)),
        queue_(make_queue(with_profiling)),
        mapping_queue_(make_queue(0)) {}

  std::byte* allocate(std::int64_t bytes) override {
    const std::lock_guard lock(mutex_);
    if (bytes >> offset_bits != 0 || (unused_numbers_.empty() && buffers_.size() == most_buffers))
      return nullptr;
    Int result = 0;
    Handle const buffer = api().clCreateBuffer(context_.get(), buffer_flags_, bytes, nullptr, &result);
    if (std::ranges::count(
            std::array{invalid_buffer_size, allocation_failure, out_of_resources, out_of_host_memory},
            result) > 0) {
      return nullptr;
    }
    check(result, "allocate a buffer");
    if (unused_numbers_.empty()) {
      unused_numbers_.push_back(buffers_.size());
      buffers_.emplace_back();
    }
    const Size number = unused_numbers_.back();
    unused_numbers_.pop_back();
    buffers_[number] = buffer;
    return reinterpret_cast<std::byte*>(number << offset_bits);  // NOLINT(performance-no-int-to-ptr)
  }

  std::int64_t largest_block() const override { return property<std::int64_t>(device_, largest_buffer); }

  void free(std::byte* block) noexcept override {
    const std::lock_guard lock(mutex_);
    const Size number = reinterpret_cast<Size>(block) >> offset_bits;
    api().clReleaseMemObject(std::exchange(buffers_[number], nullptr));
    unused_numbers_.push_back(number);
  }

  PinnedMemory allocate_pinned(std::int64_t bytes) override {
    const std::shared_ptr<void> buffer =
        create("allocate pinned memory", api().clReleaseMemObject, api().clCreateBuffer, context_.get(),
               Bits{read_write | in_host_memory}, Size(bytes), nullptr);
    Int result = 0;
    void* const data = api().clEnqueueMapBuffer(mapping_queue_.get(), buffer.get(), 1, map_read | map_write,
                                                0, bytes, 0, nullptr, nullptr, &result);
    check(result, "map pinned memory");
    return {static_cast<std::byte*>(data), [this, buffer](std::byte* mapped) {
              api().clEnqueueUnmapMemObject(mapping_queue_.get(), buffer.get(), mapped, 0, nullptr, nullptr);
              api().clFlush(mapping_queue_.get());
            }};
  }

  void upload(std::byte* target, const std::byte* pinned, std::int64_t bytes) override {
    enqueue("copy to the device", [&] {
      const auto [buffer, offset] = locate(target);
      return api().clEnqueueWriteBuffer(queue_.get(), buffer, 0, offset, bytes, pinned, 0, nullptr, nullptr);
    });
  }

  void download(std::byte* pinned, const std::byte* source, std::int64_t bytes) override {
    enqueue("copy from the device", [&] {
      const auto [buffer, offset] = locate(source);
      return api().clEnqueueReadBuffer(queue_.get(), buffer, 0, offset, bytes, pinned, 0, nullptr, nullptr);
    });
  }

  void copy(std::byte* target, const std::byte* source, std::int64_t bytes) override {
    enqueue("copy on the device", [&] {
      const Place to = locate(target), from = locate(source);
      return api().clEnqueueCopyBuffer(queue_.get(), from.buffer, to.buffer, from.offset, to.offset, bytes, 0,
                                       nullptr, nullptr);
    });
  }

  void fill(std::byte* target, std::byte value, std::int64_t bytes) override {
    enqueue("fill a buffer", [&] {
      const auto [buffer, offset] = locate(target);
      return api().clEnqueueFillBuffer(queue_.get(), buffer, &value, 1, offset, bytes, 0, nullptr, nullptr);
    });
  }

  void launch(const Call& call) override { start(call, nullptr); }

  std::unique_ptr<Event> mark() override {
    Handle event = nullptr;
    check(api().clEnqueueMarkerWithWaitList(queue_.get(), 0, nullptr, &event), "queue a marker");
    auto marker = std::make_unique<Marker>(Owned(event, {api().clReleaseEvent}));
    check(api().clFlush(queue_.get()), "start its queued work");
    return marker;
  }

  // Unlike clFinish, this reports a failure, and does not wait for what other threads go on adding.
  void finish() override { mark()->wait(); }

  std::unique_ptr<Module> load(const std::string& code) override {
    const char* source = code.c_str();
    Owned program = create("take a kernel's source", api().clReleaseProgram, api().clCreateProgramWithSource,
                           context_.get(), 1U, &source, nullptr);
    const Int result = api().clBuildProgram(program.get(), 1, &device_, options_.c_str(), nullptr, nullptr);
    if (result == build_failure) {
      fail(ErrorKind::internal, "OpenCL could not compile a generated kernel:\n{}",
           text_from([&](auto... rest) {
             return api().clGetProgramBuildInfo(program.get(), device_, build_log, rest...);
           }));
    }
    check(result, "compile a kernel");
    return std::make_unique<Program>(device_, std::move(program));
  }

  std::vector<std::chrono::nanoseconds> time(const Batch& batch) override {
    std::vector<std::chrono::nanoseconds> times;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      Handle event = nullptr;
      start(batch[i], &event);
      const Marker marker(Owned(event, {api().clReleaseEvent}));
      marker.wait();
      times.push_back(marker.time_of(command_end) - marker.time_of(command_start));
    }
    return times;
  }

 private:
  struct Place {
    Handle buffer;
    Size offset;
  };

  Owned make_queue(Bits properties) const {
    return create("make a queue", api().clReleaseCommandQueue, api().clCreateCommandQueue, context_.get(),
                  device_, properties);
  }

  /// The mutex is held. Null gives no buffer.
  Place locate(const std::byte* address) const {
    const auto bits = reinterpret_cast<Size>(address);
    TK_ASSERT(bits >> offset_bits < buffers_.size());
    return {buffers_[bits >> offset_bits], bits & ((Size{1} << offset_bits) - 1)};
  }

  template <typename Command>
  void enqueue(const char* what, Command command) {
    std::unique_lock lock(mutex_);
    // This comes first, so that if the wait is cancelled, nothing has been queued.
    if (++commands_ % commands_in_stretch == 0) {
      const std::unique_ptr<Event> earlier = std::exchange(last_stretch_, mark());
      lock.unlock();
      if (earlier) earlier->wait();
      lock.lock();
    }
    check(command(), what);
    check(api().clFlush(queue_.get()), what);
  }

  /// A kernel object holds its arguments, so setting them and queueing it is one step under the mutex.
  void start(const Call& call, Handle* event) {
    enqueue("launch a kernel", [&] {
      UInt position = 0;
      const auto pass = [&](const auto& value) {
        // NOLINTNEXTLINE(bugprone-sizeof-expression,bugprone-multi-level-implicit-pointer-conversion)
        check(api().clSetKernelArg(call.kernel.handle, position++, sizeof value, &value),
              "set a kernel's argument");
      };
      pass(locate(call.status).buffer);
      pass(call.first_check);
      for (const std::byte* const address : call.buffers) {
        const Place place = locate(address);
        pass(place.buffer);
        pass(std::uint64_t{place.offset});
      }
      for (const std::int64_t size : call.sizes) pass(size);
      const Size local = call.kernel.workgroup_size, global = local * call.workgroups;
      return api().clEnqueueNDRangeKernel(queue_.get(), call.kernel.handle, 1, nullptr, &global, &local, 0,
                                          nullptr, event);
    });
  }

  Handle const device_;
  const Bits buffer_flags_;
  const std::string options_;
  const Owned context_, queue_;
  const Owned mapping_queue_;  ///< So that getting pinned memory does not wait for kernels.

  std::mutex mutex_;
  std::vector<Handle> buffers_ = {nullptr};
  std::vector<Size> unused_numbers_;
  std::int64_t commands_ = 0;
  std::unique_ptr<Event> last_stretch_;
};

std::string text_property(Handle device, UInt name) {
  return text_from([&](auto... rest) { return api().clGetDeviceInfo(device, name, rest...); });
}

bool is_usable(Handle device) {
  return property<UInt>(device, is_available) != 0 && property<UInt>(device, has_compiler) != 0 &&
         property<UInt>(device, is_little_endian) != 0 &&
         text_property(device, device_version) >= "OpenCL 1.2";
}

/// Launches have one dimension, which has a limit of its own.
int largest_workgroup(Handle device) {
  std::vector<Size> sizes(std::max(property<UInt>(device, dimensions), 3U));
  check(api().clGetDeviceInfo(device, max_item_sizes, sizes.size() * sizeof(Size), sizes.data(), nullptr),
        "describe a device");
  return static_cast<int>(std::min({property<Size>(device, max_workgroup_size), sizes[0], Size{INT_MAX}}));
}

DeviceInfo describe(Handle device) {
  const auto float32 = property<Bits>(device, float32_features);
  return {
      .type = DeviceType::opencl,
      .name = text_property(device, device_name),
      .driver = text_property(device, driver_version),
      .is_gpu = (property<Bits>(device, device_type) & type_cpu) == 0,
      .compute_units = static_cast<int>(property<UInt>(device, compute_units)),
      .max_workgroup_size = largest_workgroup(device),
      // No device may have less than an embedded one.
      .max_argument_bytes = std::max<std::int64_t>(property<std::int64_t>(device, max_argument_bytes), 256),
      .warp_width = static_cast<int>(
          std::max({1U, property<UInt>(device, nvidia_warp_width), property<UInt>(device, amd_warp_width)})),
      .shared_bytes = property<std::int64_t>(device, local_memory),
      .memory_bytes = property<std::int64_t>(device, global_memory),
      .has_float64 = property<Bits>(device, float64_features) != 0,
      .has_float32_subnormals = (float32 & subnormals) != 0,
      .has_exact_division = (float32 & exact_division) != 0};
}

/// `get(room, handles, count)` is one of the functions that list objects. Having none is an error to them.
template <typename Get>
std::vector<Handle> handles_from(Get get) {
  UInt count = 0;
  if (get(0U, nullptr, &count) != 0 || count == 0) return {};
  std::vector<Handle> handles(count);
  check(get(count, handles.data(), nullptr), "list the devices");
  return handles;
}

}  // namespace
}  // namespace opencl

std::vector<FoundDevice> find_opencl_devices() {
  using namespace opencl;
  const std::vector<Handle> platforms = handles_from(api().clGetPlatformIDs);
  if (platforms.empty())
    fail(ErrorKind::runtime,
         "no OpenCL driver is installed; Debian's pocl-opencl-icd is one that runs on the CPU");
  std::vector<FoundDevice> found;
  for (Handle const platform : platforms) {
    for (Handle const device :
         handles_from([&](auto... rest) { return api().clGetDeviceIDs(platform, type_all, rest...); })) {
      if (!is_usable(device)) continue;
      const DeviceInfo info = describe(device);
      found.push_back({info, [device, info] { return std::make_unique<OpenClDriver>(device, info); }});
    }
  }
  if (found.empty())
    fail(ErrorKind::runtime, "the OpenCL drivers offer no device of version 1.2 or later with a compiler");
  std::ranges::stable_partition(found, [](const FoundDevice& device) { return device.info.is_gpu; });
  return found;
}

}  // namespace tensorkiln::drivers
