#include "compiler/kernel_cache.h"

#include <elf.h>
#include <fmt/core.h>
#include <link.h>

#include <algorithm>

#include "codegen/codegen.h"
#include "compiler/device_kernels.h"

namespace tensorkiln::compiler {
namespace {

constexpr std::int64_t most_bytes = std::int64_t{256} << 20;

/// The notes of the binary that this code is in, among which the linker puts a hash of its contents.
const std::string& build_notes() {
  static const std::string notes = [] {
    std::string found;
    const auto visit = [](dl_phdr_info* binary, std::size_t, void* result) {
      const std::span segments(binary->dlpi_phdr, binary->dlpi_phnum);
      const auto holds_us = [&](const ElfW(Phdr) & segment) {
        const auto here = reinterpret_cast<std::uintptr_t>(&build_notes);
        return segment.p_type == PT_LOAD && here - (binary->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
      };
      if (std::ranges::none_of(segments, holds_us)) return 0;
      for (const auto& segment : segments) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
        const auto* start = reinterpret_cast<const char*>(binary->dlpi_addr + segment.p_vaddr);
        if (segment.p_type == PT_NOTE) static_cast<std::string*>(result)->append(start, segment.p_memsz);
      }
      return 1;
    };
    dl_iterate_phdr(visit, &found);
    return found;
  }();
  return notes;
}

}  // namespace

KernelCache::KernelCache(const schedule::Target& target, bool is_wanted) {
  const auto folder = is_wanted ? DiskCache::default_folder("kernels") : std::nullopt;
  if (!folder) return;
  disk_.emplace(*folder, most_bytes);
  prefix_ = fmt::format("{} LLVM {} {} {} {}\n", build_notes(), codegen::llvm_version(), target.name,
                        target.l1_bytes, target.l2_bytes);
  if (target.device) prefix_ += fingerprint(*target.device) + "\n";
}

runtime::KernelObject KernelCache::find_or_add(const schedule::Signature& signature,
                                               FunctionRef<runtime::KernelObject()> compile) const {
  if (!disk_) return compile();
  const std::string key = prefix_ + signature.key;
  if (const auto bytes = disk_->find(key)) return runtime::deserialize_kernel(*bytes);
  runtime::KernelObject kernel = compile();
  disk_->add(key, runtime::serialize(kernel));
  return kernel;
}

}  // namespace tensorkiln::compiler
