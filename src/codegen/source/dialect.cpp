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
    .warp_matrices = "",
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
    // A fragment's words are the quarters of a matrix, with the first half of the terms first.
    .warp_matrices = R"c(#define LOAD_MATRIX(name, how) \
  static __device__ __forceinline__ void name(u32* f, const u16* line) { \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3]) \
                 : "r"((u32)__cvta_generic_to_shared(line)) : "memory"); \
  }
#define MULTIPLY_MATRICES(name, types) \
  static __device__ __forceinline__ void name(float* upper, float* lower, const u32* a, const u32* b) { \
    _Pragma("unroll") for (int i = 0; i < 2; ++i) \
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." types ".f32" \
                   " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                   : "+f"(upper[2 * i]), "+f"(upper[2 * i + 1]), "+f"(lower[2 * i]), "+f"(lower[2 * i + 1]) \
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[i]), "r"(b[i + 2])); \
  }
LOAD_MATRIX(load_matrix, "")
LOAD_MATRIX(load_transposed_matrix, ".trans")
MULTIPLY_MATRICES(multiply_float16, "f16.f16")
MULTIPLY_MATRICES(multiply_bfloat16, "bf16.bf16"))c",
};

}  // namespace

const Dialect& dialect_of(DeviceType type) { return type == DeviceType::cuda ? cuda : opencl; }

}  // namespace tensorkiln::codegen::source
