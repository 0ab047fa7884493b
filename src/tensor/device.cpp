// Devices by name, their discovery, and the CPU as one of them.
#include "tensorkiln/device.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "os/fork.h"
#include "os/host_memory.h"
#include "tensor/backend.h"
#include "tensor/strided_copy.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {
namespace {

class CpuBackend final : public Backend {
 public:
  void* allocate(std::size_t bytes) override { return allocate_host(bytes); }
  void free(void* data, std::size_t bytes) noexcept override { free_host(data, bytes); }
  void empty_cache() override { empty_host_cache(); }
  void copy(const Tensor& target, const Tensor& source) override {
    strided_copy(target.shape(), array_of(target), array_of(source));
  }
};

constexpr std::array<std::string_view, 3> type_names = {"cpu", "opencl", "cuda"};
constexpr std::array all_types = {DeviceType::cpu, DeviceType::opencl, DeviceType::cuda};

std::string_view name_of(DeviceType type) { return type_names.at(static_cast<std::size_t>(type)); }

/// The devices of one type.
struct Family {
  std::once_flag search;
  std::atomic<int> searched_in = -1;  ///< The `fork_count` of the process that began to search.
  std::atomic<bool> is_known = false;
  std::vector<Backend*> backends;
  std::string missing;  ///< Why there are none.
};

/// Never destroyed, since tensors may outlive `main`.
Family& family_of(DeviceType type) {
  return lazy([] { return new std::array<Family, all_types.size()>; }).at(static_cast<std::size_t>(type));
}

/// A driver is loaded only when someone asks for a device of its type.
const Family& discovered(DeviceType type) {
  Family& family = family_of(type);
  if (family.is_known) return family;
  // In a forked child, glibc starts a call again that another thread had not finished.
  std::call_once(family.search, [&] {
    const int earlier = family.searched_in.exchange(fork_count());
    try {
      if (type == DeviceType::cpu) {
        const ForkGuard guard;
        family.backends = {&cpu_backend()};
      } else if (earlier >= 0 && earlier != fork_count()) {
        family.backends.clear();
        family.missing = "this process was forked while the driver was being loaded";
      } else {
        for (auto& backend : discover_backends(type)) family.backends.push_back(backend.release());
      }
    } catch (const Error& error) {
      family.missing = error.what();
    }
    family.is_known = true;
  });
  return family;
}

[[noreturn]] void fail_absent(std::string_view name, const std::string& missing) {
  fail(ErrorKind::value, "there is no device '{}': the devices here are {}{}{}", name,
       join(devices(), ", ", &Device::str), missing.empty() ? "" : "; ", missing);
}

/// In lower case, and with its index.
std::string in_full(std::string_view name) {
  std::string full(name);
  for (char& letter : full) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return full.find(':') == std::string::npos ? full + ":0" : full;
}

}  // namespace

Backend& cpu_backend() {
  return lazy([] { return new CpuBackend; });
}

bool is_name_of(std::string_view name, Device device) {
  return in_full(name) == fmt::format("{}:{}", name_of(device.type()), device.index());
}

Device::Device(std::string_view name) {
  if (name == "cpu") return;
  const std::string wanted = in_full(name);
  for (const DeviceType type : all_types) {
    if (wanted.substr(0, wanted.find(':')) != name_of(type)) continue;
    const Family& family = discovered(type);
    type_ = type;
    for (index_ = 0; index_ < std::ssize(family.backends); ++index_) {
      if (is_name_of(wanted, *this)) return;
    }
    fail_absent(name, family.missing);
  }
  fail_absent(name, "");
}

Device::Device(DeviceType type, int index) : type_(type), index_(index) {
  if (const Family& family = discovered(type); index < 0 || index >= std::ssize(family.backends))
    fail_absent(fmt::format("{}:{}", name_of(type), index), family.missing);
}

std::string Device::str() const { return is_cpu() ? "cpu" : fmt::format("{}:{}", name_of(type_), index_); }

std::vector<Device> devices() {
  std::vector<Device> present;
  for (const DeviceType type : all_types) {
    for (int index = 0; index < std::ssize(discovered(type).backends); ++index)
      present.emplace_back(type, index);
  }
  return present;
}

void empty_cache() {
  for (const DeviceType type : all_types) {
    if (type != DeviceType::cpu && !family_of(type).is_known) continue;
    for (Backend* const backend : discovered(type).backends) backend->empty_cache();
  }
}

const DeviceInfo& Backend::info() const {
  fail(ErrorKind::unsupported, "this device runs no generated source");
}

const DeviceInfo& device_info(Device device) { return backend_of(device).info(); }

Backend& backend_of(Device device) {
  return device.is_cpu() ? cpu_backend() : *family_of(device.type()).backends[device.index()];
}

Device register_backend(DeviceType type, std::unique_ptr<Backend> backend) {
  TK_ASSERT(type != DeviceType::cpu);
  Family& family = family_of(type);
  family.is_known = true;
  family.backends.push_back(backend.release());
  return {type, static_cast<int>(family.backends.size()) - 1};
}

}  // namespace tensorkiln
