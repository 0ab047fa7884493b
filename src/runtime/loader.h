// Turning a CodeImage into functions that can be called.
#pragma once

#include <string_view>

#include "os/pages.h"
#include "runtime/kernel.h"

namespace tensorkiln::runtime {

/// The address of a function in the fixed import table, or null if generated code may not call that name.
void* find_import(std::string_view name) noexcept;

/// An image in executable memory, which is never writable at the same time.
class LoadedCode {
 public:
  /// Refuses a target that this CPU cannot run, an unknown import, and an offset outside the image.
  explicit LoadedCode(const CodeImage& image);

  /// Valid while this object lives.
  Kernel kernel(std::size_t entry) const { return kernels_.at(entry); }

 private:
  Pages pages_;
  std::vector<Kernel> kernels_;
};

}  // namespace tensorkiln::runtime
