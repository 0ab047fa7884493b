// Compiled kernels, kept from one process to the next.
#pragma once

#include "compiler/disk_cache.h"
#include "ir/kernel.h"
#include "runtime/serialize.h"
#include "schedule/loop_ir.h"
#include "target/target.h"

namespace tensorkiln::compiler {

/// All that decides the code for a definition, as the start of a cache's keys.
std::string compiler_fingerprint(const Target& target);

/// An entry is keyed by the kernel's whole definition and size hints, the target's description, and the
/// builds of this library and of LLVM. The definition has small constants as literals, but no other weights
/// and no names of tensors, so models share the kernels that they have in common.
class KernelCache {
 public:
  KernelCache(const Target& target, bool is_wanted);

  /// What `compile` gives, from an earlier call if possible. It may be called on many threads at once.
  runtime::KernelObject find_or_add(const std::string& definition, schedule::Economy economy,
                                    FunctionRef<runtime::KernelObject()> compile) const;

 private:
  std::optional<DiskCache> disk_;
  std::string prefix_;
};

}  // namespace tensorkiln::compiler
