// Our declarations of the drivers' functions, against the vendors' headers where those are installed.
#include <gtest/gtest.h>

#include <cstddef>
#include <type_traits>

#include "devices/cuda_api.h"
#include "devices/opencl_api.h"

#if __has_include(<CL/cl_ext.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_ext.h>
#endif
#if __has_include(<cuda.h>)
#include <cuda.h>
// From 12.8 this name stands for a second version, with the same parameters, which older drivers lack.
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
extern "C" decltype(cuEventElapsedTime_v2) cuEventElapsedTime;
#endif
#endif

namespace tensorkiln::drivers {
namespace {

/// Whether the two are passed in the same way. Where ours points to something, so does theirs.
template <typename Ours, typename Theirs>
constexpr bool is_like() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Pointee = std::remove_pointer_t<Ours>;
    if constexpr (std::is_void_v<Pointee>) {
      return true;
    } else {
      return is_like<Pointee, std::remove_pointer_t<Theirs>>();
    }
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <typename Ours, typename Theirs>
constexpr bool is_call_like = false;
template <typename Result, typename... Ours, typename TheirResult, typename... Theirs>
  requires(sizeof...(Ours) == sizeof...(Theirs))
constexpr bool is_call_like<Result (*)(Ours...), TheirResult (*)(Theirs...)> =
    (is_like<Result, TheirResult>() && ... && is_like<Ours, Theirs>());  // NOLINT(misc-redundant-expression)

static_assert(!is_call_like<int (*)(int), int (*)(long)>);
static_assert(!is_call_like<int (*)(int*), int (*)(long*)>);
static_assert(!is_call_like<int (*)(int), int (*)(int, int)>);

#define SAME_CONSTANT(ours, theirs, value) EXPECT_EQ(std::int64_t{ours}, std::int64_t{theirs});
#define SAME_FUNCTION(name, ...) EXPECT_TRUE((is_call_like<decltype(Api::name), decltype(&::name)>)) << #name;
#define SAME_TYPED_FUNCTION(Result, ...) SAME_FUNCTION(__VA_ARGS__)

TEST(Declarations, AgreeWithKhronos) {
#ifdef CL_VERSION_1_2
  using namespace opencl;
  TK_OPENCL_CONSTANTS(SAME_CONSTANT)
  TK_OPENCL_FUNCTIONS(SAME_TYPED_FUNCTION)
#else
  GTEST_SKIP() << "OpenCL's headers are not installed";
#endif
}

TEST(Declarations, AgreeWithNvidia) {
#if defined(CUDA_VERSION) && CUDA_VERSION >= 12000
  using namespace cuda;
  TK_CUDA_CONSTANTS(SAME_CONSTANT)
  TK_CUDA_FUNCTIONS(SAME_FUNCTION)
  using Theirs = CUDA_KERNEL_NODE_PARAMS_v2;
  EXPECT_EQ(offsetof(KernelNode, grid), offsetof(Theirs, gridDimX));
  EXPECT_EQ(offsetof(KernelNode, block), offsetof(Theirs, blockDimX));
  EXPECT_EQ(offsetof(KernelNode, shared_bytes), offsetof(Theirs, sharedMemBytes));
  EXPECT_EQ(offsetof(KernelNode, arguments), offsetof(Theirs, kernelParams));
#else
  GTEST_SKIP() << "there is no CUDA toolkit";
#endif
}

}  // namespace
}  // namespace tensorkiln::drivers
