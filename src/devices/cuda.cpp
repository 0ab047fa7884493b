// CUDA, through its driver.
//
// The queue is the default stream of the device's primary context, which is where PyTorch, CuPy and CUDA's
// own runtime work unless told otherwise. Memory that is shared with them is then used in the program's
// order.
#include <array>
#include <climits>

#include "base/error.h"
#include "devices/cuda_api.h"
#include "devices/driver.h"
#include "devices/process.h"
#include "os/cancellation.h"

namespace tensorkiln::drivers {
namespace cuda {
namespace {

constexpr std::nullptr_t default_stream = nullptr;

const Api& api() {
  static const auto* instance = new Api{Library(std::array<std::string, 1>{"libcuda.so.1"},
                                                "CUDA needs NVIDIA's driver, version 525 or later")};
  return *instance;
}

void check(int result, const char* what) {
  if (result == 0) return;
  const char *name = nullptr, *meaning = nullptr;
  api().cuGetErrorName(result, &name);
  api().cuGetErrorString(result, &meaning);
  fail(result == out_of_memory ? ErrorKind::memory : ErrorKind::runtime, "CUDA failed to {}: {} ({})", what,
       meaning != nullptr ? meaning : "unknown error", name != nullptr ? name : std::to_string(result));
}

Address address_of(const std::byte* pointer) { return reinterpret_cast<Address>(pointer); }

/// Makes a context the thread's for a scope, and leaves other libraries the one that they chose.
class Using {
 public:
  explicit Using(Handle context) {
    Handle current = nullptr;
    api().cuCtxGetCurrent(&current);
    is_pushed_ = current != context && api().cuCtxPushCurrent_v2(context) == 0;
  }
  Using(const Using&) = delete;
  Using& operator=(const Using&) = delete;
  ~Using() {
    if (Handle popped = nullptr; is_pushed_) api().cuCtxPopCurrent_v2(&popped);
  }

 private:
  bool is_pushed_;
};

struct Release {
  Handle context = nullptr;
  int (*function)(Handle) = nullptr;
  Lifetime lifetime{};
  void operator()(Handle handle) const {
    if (!lifetime.may_release()) return;
    const Using scope(context);
    function(handle);
  }
};
using Owned = std::unique_ptr<void, Release>;

class Context {
 public:
  explicit Context(int device) { check(api().cuDevicePrimaryCtxRetain(&handle_, device), "open the device"); }

  template <typename Function, typename... Arguments>
  int attempt(Function function, Arguments... arguments) const {
    const Using scope(handle_);
    return function(arguments...);
  }
  template <typename... Arguments>
  void call(const char* what, Arguments... arguments) const {
    check(attempt(arguments...), what);
  }
  /// Calls a function whose first argument receives the object.
  template <typename Function, typename... Arguments>
  Owned create(const char* what, int (*release)(Handle), Function function, Arguments... arguments) const {
    Handle object = nullptr;
    call(what, function, &object, arguments...);
    return {object, {handle_, release}};
  }
  Owned make_event(unsigned flags) const {
    return create("make an event", api().cuEventDestroy_v2, api().cuEventCreate, flags);
  }

 private:
  Handle handle_ = nullptr;
};

class Marker final : public Event {
 public:
  explicit Marker(Context context) : context_(context), event_(context.make_event(untimed)) {
    context_.call("queue an event", api().cuEventRecord, event_.get(), default_stream);
  }

  Handle handle() const { return event_.get(); }
  bool is_done() const override { return context_.attempt(api().cuEventQuery, handle()) != not_ready; }
  void wait() const override {
    poll_until([&] { return is_done(); });
    context_.call("finish its queued work", api().cuEventSynchronize, handle());
  }

 private:
  Context context_;
  Owned event_;
};

class Cubin final : public Module {
 public:
  Cubin(Context context, const std::string& code)
      : context_(context),
        module_(context.create("load a kernel", unload, api().cuModuleLoadData, code.data())) {}

  Kernel find(const std::string& name, int workgroup_size, int dynamic_shared_bytes) override {
    Handle function = nullptr;
    context_.call("find a kernel", api().cuModuleGetFunction, &function, module_.get(), name.c_str());
    if (dynamic_shared_bytes > 0) {
      context_.call("give a kernel its shared memory", api().cuFuncSetAttribute, function,
                    allowed_shared_bytes, dynamic_shared_bytes);
    }
    return {function, workgroup_size, dynamic_shared_bytes};
  }

 private:
  static int unload(Handle module) {
    api().cuStreamSynchronize(default_stream);
    return api().cuModuleUnload(module);
  }

  Context context_;
  Owned module_;
};

/// A call as the driver takes it. It points into the call.
class Node : public KernelNode {
 public:
  explicit Node(const Call& call)
      : KernelNode{.function = call.kernel.handle,
                   .grid = {static_cast<unsigned>(call.workgroups), 1, 1},
                   .block = {static_cast<unsigned>(call.kernel.workgroup_size), 1, 1},
                   .shared_bytes = static_cast<unsigned>(call.kernel.dynamic_shared_bytes)} {
    if (call.workgroups > INT_MAX)
      fail(ErrorKind::unsupported, "a kernel needs {} blocks, and CUDA allows {}", call.workgroups, INT_MAX);
    addresses_.reserve(2 + call.buffers.size() + call.sizes.size());
    pass(call.status);
    pass(call.first_check);
    for (std::byte* const& buffer : call.buffers) pass(buffer);
    for (const std::int64_t& size : call.sizes) pass(size);
    arguments = addresses_.data();
  }
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

 private:
  template <typename T>
  void pass(const T& value) {
    addresses_.push_back(static_cast<void*>(const_cast<T*>(&value)));
  }

  std::vector<void*> addresses_;
};

/// A chain of kernels. It is built node by node, since the default stream cannot be captured.
class Graph final : public Recording {
 public:
  /// If there are `events`, one is recorded before each call, and one at the end.
  Graph(Context context, const Batch& batch, std::span<const Owned> events = {})
      : context_(context),
        graph_(context.create("make a graph", api().cuGraphDestroy, api().cuGraphCreate, 0U)) {
    Handle last = nullptr;
    const auto add = [&](auto function, auto content) {
      const Handle before = last;
      context_.call("build a graph", function, &last, graph_.get(), before != nullptr ? &before : nullptr,
                    Size{before != nullptr ? 1U : 0U}, content);
      return last;
    };
    for (std::size_t i = 0; i < batch.size(); ++i) {
      if (!events.empty()) add(api().cuGraphAddEventRecordNode, events[i].get());
      const Call call = batch[i];
      const Node node(call);
      nodes_.push_back(add(api().cuGraphAddKernelNode_v2, &node));
    }
    if (!events.empty()) add(api().cuGraphAddEventRecordNode, events.back().get());
    executable_ = context_.create("prepare a graph", api().cuGraphExecDestroy,
                                  api().cuGraphInstantiateWithFlags, graph_.get(), std::uint64_t{0});
  }

  void update(std::size_t position, const Call& call) override {
    const Node node(call);
    context_.call("update a graph", api().cuGraphExecKernelNodeSetParams_v2, executable_.get(),
                  nodes_[position], &node);
  }
  void replay() override {
    context_.call("launch a graph", api().cuGraphLaunch, executable_.get(), default_stream);
  }

 private:
  Context context_;
  Owned graph_, executable_;
  std::vector<Handle> nodes_;
};

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int device) : context_(device) {}

  std::byte* allocate(std::int64_t bytes) override {
    Address address = 0;
    const int result = context_.attempt(api().cuMemAlloc_v2, &address, Size(bytes));
    if (result == out_of_memory) return nullptr;
    check(result, "allocate memory");
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  void free(std::byte* block) noexcept override {
    context_.attempt(api().cuStreamSynchronize, default_stream);
    context_.attempt(api().cuMemFree_v2, address_of(block));
  }

  PinnedMemory allocate_pinned(std::int64_t bytes) override {
    Owned block =
        context_.create("allocate pinned memory", api().cuMemFreeHost, api().cuMemHostAlloc, Size(bytes), 0U);
    return {static_cast<std::byte*>(block.release()), block.get_deleter()};
  }

  void upload(std::byte* target, const std::byte* pinned, std::int64_t bytes) override {
    context_.call("copy to the device", api().cuMemcpyHtoDAsync_v2, address_of(target), pinned, Size(bytes),
                  default_stream);
  }
  void download(std::byte* pinned, const std::byte* source, std::int64_t bytes) override {
    context_.call("copy from the device", api().cuMemcpyDtoHAsync_v2, pinned, address_of(source), Size(bytes),
                  default_stream);
  }
  void copy(std::byte* target, const std::byte* source, std::int64_t bytes) override {
    context_.call("copy on the device", api().cuMemcpyDtoDAsync_v2, address_of(target), address_of(source),
                  Size(bytes), default_stream);
  }
  void fill(std::byte* target, std::byte value, std::int64_t bytes) override {
    context_.call("fill memory", api().cuMemsetD8Async, address_of(target), static_cast<unsigned char>(value),
                  Size(bytes), default_stream);
  }
  void launch(const Call& call) override {
    const Node node(call);
    context_.call("launch a kernel", api().cuLaunchKernel, node.function, node.grid[0], 1U, 1U, node.block[0],
                  1U, 1U, node.shared_bytes, default_stream, node.arguments, nullptr);
  }

  std::unique_ptr<Event> mark() override { return std::make_unique<Marker>(context_); }
  void finish() override {
    if (CancellationScope::current() != nullptr) return mark()->wait();
    context_.call("finish its queued work", api().cuStreamSynchronize, default_stream);
  }

  std::unique_ptr<Module> load(const std::string& code) override {
    return std::make_unique<Cubin>(context_, code);
  }
  std::unique_ptr<Recording> record(const Batch& batch) override {
    return std::make_unique<Graph>(context_, batch);
  }

  // In a graph, so that the time between two events includes no wait for the host.
  std::vector<std::chrono::nanoseconds> time(const Batch& batch) override {
    std::vector<Owned> events;
    for (std::size_t i = 0; i <= batch.size(); ++i) events.push_back(context_.make_event(timed));
    Graph graph(context_, batch, events);
    graph.replay();
    finish();
    std::vector<std::chrono::nanoseconds> times;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      float milliseconds = 0;
      context_.call("time a kernel", api().cuEventElapsedTime, &milliseconds, events[i].get(),
                    events[i + 1].get());
      times.emplace_back(static_cast<std::int64_t>(milliseconds * 1e6));
    }
    return times;
  }

  void hand_over(std::uintptr_t stream) override {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    context_.call("make a stream wait", api().cuStreamWaitEvent, reinterpret_cast<Handle>(stream),
                  Marker(context_).handle(), 0U);
  }
  void wait_for_other_streams() noexcept override { context_.attempt(api().cuCtxSynchronize); }

 private:
  Context context_;
};

DeviceInfo describe(int device) {
  const auto attribute = [&](int name) {
    int value = 0;
    check(api().cuDeviceGetAttribute(&value, name, device), "describe a device");
    return value;
  };
  std::array<char, 256> name{};
  Size memory = 0;
  int version = 0;
  check(api().cuDeviceGetName(name.data(), name.size() - 1, device), "describe a device");
  check(api().cuDeviceTotalMem_v2(&memory, device), "describe a device");
  check(api().cuDriverGetVersion(&version), "give its version");
  return {.type = DeviceType::cuda,
          .name = name.data(),
          .driver = fmt::format("{}.{}", version / 1000, version % 1000 / 10),
          .compute_units = attribute(multiprocessors),
          .max_workgroup_size = attribute(max_block_threads),
          .warp_width = attribute(warp_width),
          .shared_bytes = attribute(static_shared_bytes),
          .dynamic_shared_bytes = attribute(opt_in_shared_bytes),
          .memory_bytes = static_cast<std::int64_t>(memory),
          .cuda_architecture = 10 * attribute(major_version) + attribute(minor_version)};
}

}  // namespace
}  // namespace cuda

std::vector<FoundDevice> find_cuda_devices() {
  using namespace cuda;
  check(api().cuInit(0), "start");
  int count = 0;
  check(api().cuDeviceGetCount(&count), "count the devices");
  if (count == 0) fail(ErrorKind::runtime, "NVIDIA's driver finds no GPU");
  std::vector<FoundDevice> found;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    check(api().cuDeviceGet(&device, ordinal), "find a device");
    found.push_back({describe(device), [device] { return std::make_unique<CudaDriver>(device); }});
  }
  return found;
}

}  // namespace tensorkiln::drivers
