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
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tensorkiln {

inline constexpr std::int64_t device_buffer_alignment = 16;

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

  /// OpenCL C source, or cubins from `drivers::compile_cuda`. Each may hold any number of kernels.
  std::vector<std::string> modules;
  std::vector<Entry> entries;
};

}  // namespace tensorkiln
