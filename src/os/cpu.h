// What this machine's CPU can do. It is asked directly, so the answer does not depend on its vendor's name.
#pragma once

#include <cstdint>
#include <string>

#include "base/function_ref.h"
#include "tensorkiln/export.h"

namespace tensorkiln {

enum class Isa { x86_64, aarch64 };

#if defined(__x86_64__)
inline constexpr Isa host_isa = Isa::x86_64;
#else
inline constexpr Isa host_isa = Isa::aarch64;
#endif

/// A set of the flags below.
using Features = std::uint32_t;

namespace feature {
inline constexpr Features float16_casts = 1 << 0;  ///< F16C, and every AArch64 CPU.
inline constexpr Features avx2 = 1 << 1;           ///< All of x86-64-v3, which includes FMA.
inline constexpr Features avx512 = 1 << 2;         ///< All of x86-64-v4: F, BW, CD, DQ and VL.
inline constexpr Features avx_vnni = 1 << 3;
inline constexpr Features avx512_vnni = 1 << 4;
inline constexpr Features dotprod = 1 << 5;  ///< Arm's `sdot` and `udot`.
}  // namespace feature

struct Cpu {
  /// Those that the operating system supports too.
  Features features = 0;
  /// The data caches of one core. 0 if it does not say.
  std::int64_t l1_bytes = 0, l2_bytes = 0;

  bool has(Features wanted) const { return (features & wanted) == wanted; }
};

const Cpu& host_cpu();

/// Text that is the same on two CPUs only if `-march=native` means the same on them: the model and its
/// features, as this process sees them.
TENSORKILN_API std::string cpu_identity();

/// What the instruction CPUID gives.
struct Cpuid {
  std::uint32_t eax, ebx, ecx, edx;
};

/// The CPU that gives these answers. `saved_state` is XGETBV's: the registers that the system preserves.
Cpu describe_x86(FunctionRef<Cpuid(std::uint32_t leaf, std::uint32_t subleaf)> cpuid,
                 FunctionRef<std::uint64_t()> saved_state);

}  // namespace tensorkiln
