#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkiln/export.h"

namespace tensorkiln {

enum class DeviceType : std::uint8_t { cpu, opencl, cuda };

/// A device that is present on this machine. The default is the CPU.
class TENSORKILN_API Device {
 public:
  Device() = default;
  /// "cpu", "opencl[:N]" or "cuda[:N]", in any letter case. The error for a device that is not here lists
  /// those that are.
  Device(std::string_view name);
  Device(const std::string& name) : Device(std::string_view(name)) {}
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(DeviceType type, int index);

  DeviceType type() const noexcept { return type_; }
  int index() const noexcept { return index_; }
  bool is_cpu() const noexcept { return type_ == DeviceType::cpu; }
  /// "cpu" or "opencl:0".
  std::string str() const;

  bool operator==(const Device&) const = default;

 private:
  DeviceType type_ = DeviceType::cpu;
  int index_ = 0;
};

/// The devices present, the CPU first.
TENSORKILN_API std::vector<Device> devices();

/// Returns to the system the freed buffers that were being kept for reuse.
TENSORKILN_API void empty_cache();

}  // namespace tensorkiln
