// What the compiler knows of a device other than the CPU.
#pragma once

#include <cstdint>
#include <string>

#include "tensorkiln/device.h"

namespace tensorkiln {

struct DeviceInfo {
  /// The dialect of its kernels: OpenCL C 1.2 or CUDA C++.
  DeviceType type = DeviceType::opencl;
  std::string name;    ///< As the vendor gives it.
  std::string driver;  ///< The driver's version, for keys of caches.
  bool is_gpu = true;  ///< Not for OpenCL on a CPU, where a workgroup is a loop on one core.

  int compute_units = 1;
  int max_workgroup_size = 256;            ///< Along one dimension. A driver may allow a kernel fewer.
  std::int64_t max_argument_bytes = 4096;  ///< For all of a kernel's arguments.
  int warp_width = 1;                      ///< Threads that run in step; 1 if the driver does not say.
  std::int64_t shared_bytes = 0;           ///< The most that a workgroup may declare statically.
  /// The most that it may have with `DeviceCode::Entry::dynamic_shared_bytes`; 0 on OpenCL.
  std::int64_t dynamic_shared_bytes = 0;
  std::int64_t memory_bytes = 0;

  bool has_float64 = true;
  bool has_float32_subnormals = true;
  /// Whether float32 division and square root round correctly. The runtime asks OpenCL for that if it can.
  bool has_exact_division = true;
  int cuda_architecture = 0;  ///< 90 for sm_90; 0 on OpenCL.
};

/// `device` is not the CPU.
TENSORKILN_API const DeviceInfo& device_info(Device device);

}  // namespace tensorkiln
