// Linked after LLVM's static libraries.
#include <unistd.h>

#include <cstdint>

#include "os/library.h"

/// Debian's LLVM would take this from glibc 2.36, which alone would keep the wheel from Ubuntu 22.04.
extern "C" std::uint32_t arc4random() noexcept {
  std::uint32_t value = 0;
  return getentropy(&value, sizeof value) == 0 ? value : 0;
}

// The linker sends both ways of asking for something at exit here. Static objects are never destroyed, so a
// thread can go on using LLVM while the process exits. Handlers still run.
// NOLINTBEGIN(bugprone-reserved-identifier): the linker and the C++ ABI chose these names.
extern "C" {
extern void* __dso_handle;
int __real___cxa_atexit(void (*function)(void*), void* argument, void* library);

int __wrap___cxa_atexit(void (*)(void*), void*, void*) { return 0; }

int __wrap_atexit(void (*handler)()) {
  const auto call = [](void* function) { reinterpret_cast<void (*)()>(function)(); };
  return __real___cxa_atexit(call, reinterpret_cast<void*>(handler), static_cast<void*>(&__dso_handle));
}
}
// NOLINTEND(bugprone-reserved-identifier)

namespace {

/// Initialisers run in the order of linking, so this follows LLVM's, which touch pages all over it.
[[gnu::constructor]] void release_after_llvm() {
  tensorkiln::release_library_pages(reinterpret_cast<const void*>(&release_after_llvm));
}

}  // namespace
