#include "compiler/kernel_cache.h"

#include <fmt/core.h>

#include "codegen/llvm/codegen.h"
#include "compiler/device_kernels.h"
#include "os/library.h"

namespace tensorkiln::compiler {
namespace {

constexpr std::int64_t most_bytes = std::int64_t{256} << 20;

}  // namespace

std::string compiler_fingerprint(const Target& target) {
  return fmt::format("{} LLVM {} {}\n{}", build_notes(), codegen::llvm_version(), fingerprint(target),
                     target.device ? fingerprint(*target.device) + "\n" : "");
}

KernelCache::KernelCache(const Target& target, bool is_wanted)
    : disk_(is_wanted ? DiskCache::open("kernels", most_bytes) : std::nullopt) {
  if (disk_) prefix_ = compiler_fingerprint(target);
}

runtime::KernelObject KernelCache::find_or_add(const std::string& definition, schedule::Economy economy,
                                               FunctionRef<runtime::KernelObject()> compile) const {
  if (!disk_) return compile();
  const std::string key = fmt::format("{}economy {}\n{}", prefix_, static_cast<int>(economy), definition);
  if (const auto bytes = disk_->find(key)) return runtime::deserialize_kernel(*bytes);
  runtime::KernelObject kernel = compile();
  disk_->add(key, runtime::serialize(kernel));
  return kernel;
}

}  // namespace tensorkiln::compiler
