// Linked after LLVM's static libraries.
#include <unistd.h>

#include <cstdint>

#include "core/loaded_binary.h"

/// Debian's LLVM would take this from glibc 2.36, which alone would keep the wheel from Ubuntu 22.04.
extern "C" std::uint32_t arc4random() noexcept {
  std::uint32_t value = 0;
  return getentropy(&value, sizeof value) == 0 ? value : 0;
}

namespace {

/// Initialisers run in the order of linking, so this follows LLVM's, which touch pages all over it.
[[gnu::constructor]] void release_after_llvm() {
  tensorkiln::release_library_pages(reinterpret_cast<const void*>(&release_after_llvm));
}

}  // namespace
