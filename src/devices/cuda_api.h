// The part of CUDA 12's driver interface that is used, declared here so that building needs no toolkit. Where
// there is one, a test compares both lists with its header.
#pragma once

#include <cstddef>
#include <cstdint>

#include "os/library.h"

namespace tensorkiln::drivers::cuda {

using Handle = void*;
using Address = std::uint64_t;
using Size = std::size_t;

/// CUDA_KERNEL_NODE_PARAMS_v2
struct KernelNode {
  Handle function;
  unsigned grid[3], block[3], shared_bytes;
  void** arguments;
  void** extra;
  Handle kernel, context;
};

// clang-format off
#define TK_CUDA_CONSTANTS(X) \
  X(out_of_memory, CUDA_ERROR_OUT_OF_MEMORY, 2) \
  X(not_ready, CUDA_ERROR_NOT_READY, 600) \
  X(max_block_threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1) \
  X(static_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8) \
  X(warp_width, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 10) \
  X(multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
  X(major_version, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
  X(minor_version, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  X(opt_in_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
  X(allowed_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(timed, CU_EVENT_DEFAULT, 0) \
  X(untimed, CU_EVENT_DISABLE_TIMING, 2)

// Each returns 0 for success.
#define TK_CUDA_FUNCTIONS(X) \
  X(cuInit, unsigned) \
  X(cuGetErrorName, int, const char**) \
  X(cuGetErrorString, int, const char**) \
  X(cuDriverGetVersion, int*) \
  X(cuDeviceGetCount, int*) \
  X(cuDeviceGet, int*, int) \
  X(cuDeviceGetName, char*, int, int) \
  X(cuDeviceGetAttribute, int*, int, int) \
  X(cuDeviceTotalMem_v2, Size*, int) \
  X(cuDevicePrimaryCtxRetain, Handle*, int) \
  X(cuCtxGetCurrent, Handle*) \
  X(cuCtxPushCurrent_v2, Handle) \
  X(cuCtxPopCurrent_v2, Handle*) \
  X(cuCtxSynchronize, void) \
  X(cuMemAlloc_v2, Address*, Size) \
  X(cuMemFree_v2, Address) \
  X(cuMemHostAlloc, void**, Size, unsigned) \
  X(cuMemFreeHost, void*) \
  X(cuMemcpyHtoDAsync_v2, Address, const void*, Size, Handle) \
  X(cuMemcpyDtoHAsync_v2, void*, Address, Size, Handle) \
  X(cuMemcpyDtoDAsync_v2, Address, Address, Size, Handle) \
  X(cuMemsetD8Async, Address, unsigned char, Size, Handle) \
  X(cuStreamSynchronize, Handle) \
  X(cuStreamWaitEvent, Handle, Handle, unsigned) \
  X(cuEventCreate, Handle*, unsigned) \
  X(cuEventRecord, Handle, Handle) \
  X(cuEventQuery, Handle) \
  X(cuEventSynchronize, Handle) \
  X(cuEventElapsedTime, float*, Handle, Handle) \
  X(cuEventDestroy_v2, Handle) \
  X(cuModuleLoadData, Handle*, const void*) \
  X(cuModuleGetFunction, Handle*, Handle, const char*) \
  X(cuModuleUnload, Handle) \
  X(cuFuncSetAttribute, Handle, int, int) \
  X(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, \
    void**) \
  X(cuGraphCreate, Handle*, unsigned) \
  X(cuGraphAddKernelNode_v2, Handle*, Handle, const Handle*, Size, const KernelNode*) \
  X(cuGraphAddEventRecordNode, Handle*, Handle, const Handle*, Size, Handle) \
  X(cuGraphInstantiateWithFlags, Handle*, Handle, std::uint64_t) \
  X(cuGraphExecKernelNodeSetParams_v2, Handle, Handle, const KernelNode*) \
  X(cuGraphLaunch, Handle, Handle) \
  X(cuGraphExecDestroy, Handle) \
  X(cuGraphDestroy, Handle)
// clang-format on

#define TK_CONSTANT(name, theirs, value) inline constexpr int name = (value);
TK_CUDA_CONSTANTS(TK_CONSTANT)
#undef TK_CONSTANT

struct Api {
  Library library;
#define TK_FUNCTION(name, ...) int (*name)(__VA_ARGS__) = library[#name];
  TK_CUDA_FUNCTIONS(TK_FUNCTION)  // NOLINT(bugprone-macro-parentheses)
#undef TK_FUNCTION
};

}  // namespace tensorkiln::drivers::cuda
