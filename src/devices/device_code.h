// Generated code for a device other than the CPU as data, and the interface of the kernels in it.
//
// A launch is one-dimensional: `Launch::chunks` workgroups of `workgroup_size` threads. A kernel takes the
// status, the number of its first index check, its buffers, and its sizes. With buffers a and b, and size n:
//
//   extern "C" __global__ void k(Status* status, int first_check, const float* a, float* b, long long n)
//
//   __kernel void k(__global Status* status, int first_check, __global const char* a, long a_offset,
//                   __global char* b, long b_offset, long n)
//
// OpenCL cannot point into a buffer, so each is followed by the bytes to skip, and several arguments may be
// the same memory object. Each buffer starts at a multiple of `device_buffer_alignment`; one with no elements
// may point anywhere.
//
// If `Launch::scratch_bytes` is not the constant 0, one more buffer follows the others. It has that many
// bytes for the whole launch, with no particular contents.
//
// A kernel whose arguments would be too many for the device takes an argument block as its first buffer
// instead, and no sizes. The block holds, as int64s, the sizes and then the offsets in bytes at which it has
// copies of the first few buffers. The other buffers follow it as usual.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "target/device_info.h"

namespace tensorkiln {

namespace drivers {
class LoadedKernels;
}  // namespace drivers

inline constexpr std::int64_t device_buffer_alignment = 16;

/// If a kernel needs an argument block, the number of buffers that are in it.
inline std::optional<std::size_t> buffers_in_block(const DeviceInfo& device, std::size_t buffers,
                                                   std::size_t sizes) {
  // In words of 8 bytes, after the status and the number of the first check.
  const auto capacity = static_cast<std::size_t>(device.max_argument_bytes) / 8 - 2;
  const std::size_t for_buffer = device.type == DeviceType::opencl ? 2 : 1;
  if (buffers * for_buffer + sizes <= capacity) return std::nullopt;
  const std::size_t beside_block = capacity / for_buffer - 1;
  return buffers > beside_block ? buffers - beside_block : 0;
}

/// One for a run, zero at its start. A thread whose index check `k` (from 0) fails does this:
///
///   if (atomic_compare_and_swap(&status->check, 0, first_check + k + 1) == 0) { set the other two }
///
/// It must then keep inside its buffers, and still reach every barrier. Later kernels run too, on whatever
/// it stored.
struct DeviceStatus {
  std::int32_t check;
  std::int32_t unused;
  std::int64_t bad_index;
  std::int64_t extent;
};

struct DeviceCode {
  struct Entry {
    int module;
    std::string name;
    int workgroup_size;
    int dynamic_shared_bytes = 0;  ///< CUDA's `extern __shared__` array.
  };

  /// OpenCL C source, or what `drivers::compile_cuda` gives. Each may hold any number of kernels.
  std::vector<std::string> modules;
  std::vector<Entry> entries;
  /// The same on the device, if the compiler has loaded them already.
  std::shared_ptr<const drivers::LoadedKernels> loaded{};
};

}  // namespace tensorkiln
