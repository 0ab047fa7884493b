#include "tensorkiln/device.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/backend.h"
#include "core/error.h"
#include "core/text.h"

namespace tensorkiln {
namespace {

constexpr std::array<std::string_view, 3> type_names = {"cpu", "opencl", "cuda"};

/// Never destroyed, since tensors may outlive `main`.
std::vector<Backend*>& backends(DeviceType type) {
  static auto* table = new std::array<std::vector<Backend*>, type_names.size()>{{{&cpu_backend()}}};
  return table->at(static_cast<std::size_t>(type));
}

[[noreturn]] void fail_absent(std::string_view name) {
  fail(ErrorKind::value, "there is no device '{}': the devices here are {}", name,
       join(devices(), ", ", &Device::str));
}

}  // namespace

Device::Device(std::string_view name) {
  std::string wanted(name);
  for (char& letter : wanted) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (wanted == "cpu") return;
  if (wanted.find(':') == std::string::npos) wanted += ":0";
  for (const Device device : devices()) {
    if (wanted == fmt::format("{}:{}", type_names[static_cast<int>(device.type_)], device.index_)) {
      *this = device;
      return;
    }
  }
  fail_absent(name);
}

Device::Device(DeviceType type, int index) : type_(type), index_(index) {
  if (index < 0 || index >= std::ssize(backends(type))) {
    fail_absent(fmt::format("{}:{}", type_names[static_cast<int>(type)], index));
  }
}

std::string Device::str() const {
  return is_cpu() ? "cpu" : fmt::format("{}:{}", type_names[static_cast<int>(type_)], index_);
}

std::vector<Device> devices() {
  std::vector<Device> present;
  for (const DeviceType type : {DeviceType::cpu, DeviceType::opencl, DeviceType::cuda}) {
    for (int index = 0; index < std::ssize(backends(type)); ++index) present.emplace_back(type, index);
  }
  return present;
}

void empty_cache() {
  for (const Device device : devices()) backend_of(device).empty_cache();
}

const DeviceInfo& Backend::info() const {
  fail(ErrorKind::unsupported, "this device runs no generated source");
}

const DeviceInfo& device_info(Device device) { return backend_of(device).info(); }

Backend& backend_of(Device device) { return *backends(device.type())[device.index()]; }

Device register_backend(DeviceType type, std::unique_ptr<Backend> backend) {
  TK_ASSERT(type != DeviceType::cpu);
  backends(type).push_back(backend.release());
  return {type, static_cast<int>(backends(type).size()) - 1};
}

}  // namespace tensorkiln
