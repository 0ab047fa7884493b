#include "codegen/source/dialect.h"

namespace tensorkiln::codegen::source {
namespace {

constexpr Dialect opencl{
    .header = R"(#pragma OPENCL FP_CONTRACT OFF
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;)",
    .float64 = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable",
    .kernel = "__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void",
    .function = "static inline",
    .global = "__global ",
    .shared = "__local ",
    .shared_array = "__local",
    .no_alias = "restrict",
    .has_offsets = true,
    .workgroup = "get_group_id(0)",
    .thread = "get_local_id(0)",
    .barrier = "barrier(CLK_LOCAL_MEM_FENCE);",
    .compare_and_swap = "atomic_cmpxchg",
    .float32_suffix = "",
    .to_bits = {"as_uint", "as_ulong"},
    .from_bits = {"as_float", "as_double"},
    .half_conversions = "",
};

constexpr Dialect cuda{
    .header = R"(typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
#ifndef FEWEST_WORKGROUPS
#define FEWEST_WORKGROUPS
#endif)",
    .float64 = "",
    .kernel = R"(extern "C" __global__ void __launch_bounds__({} FEWEST_WORKGROUPS))",
    .function = "static __device__ __forceinline__",
    .global = "",
    .shared = "",
    .shared_array = "__shared__",
    .no_alias = "__restrict__",
    .has_offsets = false,
    .workgroup = "blockIdx.x",
    .thread = "threadIdx.x",
    .barrier = "__syncthreads();",
    .compare_and_swap = "atomicCAS",
    .float32_suffix = "f",
    .to_bits = {"__float_as_uint", "__double_as_longlong"},
    .from_bits = {"__uint_as_float", "__longlong_as_double"},
    // The instructions give one NaN for all, and a cast keeps the sign.
    .half_conversions = R"(static __device__ __forceinline__ float from_half(u16 h) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h));
  return x == x ? x : __uint_as_float((u32)(i16)h << 13 | 0x7F800000u);
}
static __device__ __forceinline__ u16 to_half(float x) {
  u16 h;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x));
  return x == x ? h : (u16)((__float_as_uint(x) >> 16 & 0x8000u) | 0x7E00u);
})",
};

}  // namespace

const Dialect& dialect_of(DeviceType type) { return type == DeviceType::cuda ? cuda : opencl; }

}  // namespace tensorkiln::codegen::source
