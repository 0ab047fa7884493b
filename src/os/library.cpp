#include "os/library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace tensorkiln::drivers {

Library::Library(std::span<const std::string> candidates, const std::string& missing) {
  std::string reason;
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    name_ = candidate;
    if (handle_ != nullptr) return;
    if (const char* const text = dlerror(); reason.empty() && text != nullptr) reason = text;
  }
  fail(ErrorKind::runtime, "{} ({})", missing, reason);
}

Library::Symbol Library::operator[](const char* name) const {
  void* const address = dlsym(handle_, name);
  if (address == nullptr) fail(ErrorKind::runtime, "{} is too old: it has no function {}", name_, name);
  return {address};
}

}  // namespace tensorkiln::drivers
