#include "schedule/target.h"

#include <unistd.h>

#include <array>

#include "core/error.h"

namespace tensorkiln::schedule {

Target describe_target(std::string_view name) {
  // The cache sizes here are each family's smallest in common use, for systems that report none.
  const std::array<Target, 4> targets = {{
      {"x86-64", 16, 16, 3, 32 << 10, 256 << 10},  // With no FMA, each product needs a register too.
      {"avx2", 32, 16, 1, 32 << 10, 256 << 10},
      {"avx512", 64, 32, 1, 32 << 10, 1024 << 10},
      {"neon", 16, 32, 6, 32 << 10, 512 << 10},  // LLVM loads every row's element ahead of its use.
  }};
  for (Target target : targets) {
    if (target.name != name) continue;
    if (const long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1_bytes = bytes;
    if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
    return target;
  }
  fail(ErrorKind::value, "unknown target '{}': the targets are x86-64, avx2, avx512 and neon", name);
}

}  // namespace tensorkiln::schedule
