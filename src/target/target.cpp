#include "target/target.h"

#include <array>

#include "base/error.h"
#include "target/cpu.h"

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
    if (host_cpu().l1_bytes > 0) target.l1_bytes = host_cpu().l1_bytes;
    if (host_cpu().l2_bytes > 0) target.l2_bytes = host_cpu().l2_bytes;
    return target;
  }
  fail(ErrorKind::value, "unknown target '{}': the targets are x86-64, avx2, avx512 and neon", name);
}

}  // namespace tensorkiln::schedule
