// What this machine's CPU can do. It is asked directly, so the answer does not depend on its vendor's name.
#pragma once

#include <cstdint>
#include <string>

#include "base/function_ref.h"
#include "tensorkiln/export.h"

namespace tensorkiln {

struct Cpu {
  /// The highest of the levels x86-64-v1 to v4 that it and the operating system support in full. 0 for
  /// another architecture.
  int x86_level = 0;
  /// The data caches of one core. 0 if it does not say.
  std::int64_t l1_bytes = 0, l2_bytes = 0;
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
