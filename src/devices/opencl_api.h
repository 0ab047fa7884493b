// The part of OpenCL 1.2 that is used, declared here so that building needs no SDK. A test compares both
// lists with Khronos's headers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "os/library.h"

namespace tensorkiln::drivers::opencl {

using Int = std::int32_t;
using UInt = std::uint32_t;
using Bits = std::uint64_t;
using Size = std::size_t;
using Handle = void*;

// clang-format off
#define TK_OPENCL_CONSTANTS(X) \
  X(allocation_failure, CL_MEM_OBJECT_ALLOCATION_FAILURE, -4) \
  X(out_of_resources, CL_OUT_OF_RESOURCES, -5) \
  X(out_of_host_memory, CL_OUT_OF_HOST_MEMORY, -6) \
  X(build_failure, CL_BUILD_PROGRAM_FAILURE, -11) \
  X(invalid_buffer_size, CL_INVALID_BUFFER_SIZE, -61) \
  X(type_cpu, CL_DEVICE_TYPE_CPU, 2) \
  X(type_all, CL_DEVICE_TYPE_ALL, 0xFFFFFFFF) \
  X(device_type, CL_DEVICE_TYPE, 0x1000) \
  X(compute_units, CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002) \
  X(max_workgroup_size, CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004) \
  X(dimensions, CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS, 0x1003) \
  X(max_item_sizes, CL_DEVICE_MAX_WORK_ITEM_SIZES, 0x1005) \
  X(max_argument_bytes, CL_DEVICE_MAX_PARAMETER_SIZE, 0x1017) \
  X(float32_features, CL_DEVICE_SINGLE_FP_CONFIG, 0x101B) \
  X(largest_buffer, CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010) \
  X(global_memory, CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F) \
  X(local_memory, CL_DEVICE_LOCAL_MEM_SIZE, 0x1023) \
  X(is_little_endian, CL_DEVICE_ENDIAN_LITTLE, 0x1026) \
  X(is_available, CL_DEVICE_AVAILABLE, 0x1027) \
  X(has_compiler, CL_DEVICE_COMPILER_AVAILABLE, 0x1028) \
  X(device_name, CL_DEVICE_NAME, 0x102B) \
  X(driver_version, CL_DRIVER_VERSION, 0x102D) \
  X(device_version, CL_DEVICE_VERSION, 0x102F) \
  X(float64_features, CL_DEVICE_DOUBLE_FP_CONFIG, 0x1032) \
  X(nvidia_warp_width, CL_DEVICE_WARP_SIZE_NV, 0x4003) \
  X(amd_warp_width, CL_DEVICE_WAVEFRONT_WIDTH_AMD, 0x4043) \
  X(subnormals, CL_FP_DENORM, 1) \
  X(exact_division, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 128) \
  X(with_profiling, CL_QUEUE_PROFILING_ENABLE, 2) \
  X(read_write, CL_MEM_READ_WRITE, 1) \
  X(in_host_memory, CL_MEM_ALLOC_HOST_PTR, 16) \
  X(map_read, CL_MAP_READ, 1) \
  X(map_write, CL_MAP_WRITE, 2) \
  X(build_log, CL_PROGRAM_BUILD_LOG, 0x1183) \
  X(kernel_workgroup_size, CL_KERNEL_WORK_GROUP_SIZE, 0x11B0) \
  X(execution_status, CL_EVENT_COMMAND_EXECUTION_STATUS, 0x11D3) \
  X(complete, CL_COMPLETE, 0) \
  X(command_start, CL_PROFILING_COMMAND_START, 0x1282) \
  X(command_end, CL_PROFILING_COMMAND_END, 0x1283)

// A command ends with the events to wait for, and where to put its own.
#define TK_OPENCL_EVENTS UInt, const Handle*, Handle*

#define TK_OPENCL_FUNCTIONS(X) \
  X(Int, clGetPlatformIDs, UInt, Handle*, UInt*) \
  X(Int, clGetDeviceIDs, Handle, Bits, UInt, Handle*, UInt*) \
  X(Int, clGetDeviceInfo, Handle, UInt, Size, void*, Size*) \
  X(Handle, clCreateContext, const std::intptr_t*, UInt, const Handle*, void*, void*, Int*) \
  X(Int, clReleaseContext, Handle) \
  X(Handle, clCreateCommandQueue, Handle, Handle, Bits, Int*) \
  X(Int, clReleaseCommandQueue, Handle) \
  X(Handle, clCreateBuffer, Handle, Bits, Size, void*, Int*) \
  X(Int, clReleaseMemObject, Handle) \
  X(void*, clEnqueueMapBuffer, Handle, Handle, UInt, Bits, Size, Size, TK_OPENCL_EVENTS, Int*) \
  X(Int, clEnqueueUnmapMemObject, Handle, Handle, void*, TK_OPENCL_EVENTS) \
  X(Int, clEnqueueWriteBuffer, Handle, Handle, UInt, Size, Size, const void*, TK_OPENCL_EVENTS) \
  X(Int, clEnqueueReadBuffer, Handle, Handle, UInt, Size, Size, void*, TK_OPENCL_EVENTS) \
  X(Int, clEnqueueCopyBuffer, Handle, Handle, Handle, Size, Size, Size, TK_OPENCL_EVENTS) \
  X(Int, clEnqueueFillBuffer, Handle, Handle, const void*, Size, Size, Size, TK_OPENCL_EVENTS) \
  X(Int, clEnqueueNDRangeKernel, Handle, Handle, UInt, const Size*, const Size*, const Size*, TK_OPENCL_EVENTS) \
  X(Int, clEnqueueMarkerWithWaitList, Handle, TK_OPENCL_EVENTS) \
  X(Int, clFlush, Handle) \
  X(Int, clWaitForEvents, UInt, const Handle*) \
  X(Int, clGetEventInfo, Handle, UInt, Size, void*, Size*) \
  X(Int, clGetEventProfilingInfo, Handle, UInt, Size, void*, Size*) \
  X(Int, clReleaseEvent, Handle) \
  X(Handle, clCreateProgramWithSource, Handle, UInt, const char**, const Size*, Int*) \
  X(Int, clBuildProgram, Handle, UInt, const Handle*, const char*, void*, void*) \
  X(Int, clGetProgramBuildInfo, Handle, Handle, UInt, Size, void*, Size*) \
  X(Int, clReleaseProgram, Handle) \
  X(Handle, clCreateKernel, Handle, const char*, Int*) \
  X(Int, clGetKernelWorkGroupInfo, Handle, Handle, UInt, Size, void*, Size*) \
  X(Int, clSetKernelArg, Handle, UInt, Size, const void*) \
  X(Int, clReleaseKernel, Handle)
// clang-format on

#define TK_CONSTANT(name, theirs, value) inline constexpr auto name = (value);
TK_OPENCL_CONSTANTS(TK_CONSTANT)
#undef TK_CONSTANT

struct Api {
  Library library;
#define TK_FUNCTION(Result, name, ...) Result (*name)(__VA_ARGS__) = library[#name];
  TK_OPENCL_FUNCTIONS(TK_FUNCTION)  // NOLINT(bugprone-macro-parentheses)
#undef TK_FUNCTION
};

}  // namespace tensorkiln::drivers::opencl
