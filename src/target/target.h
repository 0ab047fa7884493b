// What the schedule templates know about a machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "target/device_info.h"
#include "tensorkiln/dtype.h"

namespace tensorkiln::schedule {

inline constexpr std::int64_t cache_line_bytes = 64;

struct Target {
  std::string name;
  int vector_bytes;
  int vector_registers;
  /// The registers that a step of a matrix product needs for the elements that it broadcasts.
  int broadcast_registers;
  std::int64_t l1_bytes;  ///< Data cache, for each core.
  std::int64_t l2_bytes;
  /// If there is one, kernels run on it, and the CPU above only folds constants.
  std::optional<DeviceInfo> device{};

  /// Elements in a vector. Narrower types are computed four bytes wide, so they count as that.
  int lanes(DType dtype = DType::float32) const { return vector_bytes / (itemsize(dtype) > 4 ? 8 : 4); }
};

/// "x86-64", "avx2", "avx512" or "neon", with this machine's cache sizes.
Target describe_target(std::string_view name);

}  // namespace tensorkiln::schedule
