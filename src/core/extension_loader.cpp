#include "core/extension_loader.h"

#include <dlfcn.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/error.h"

namespace tensorkiln {
namespace {

/// The version that TENSORKILN_EXTENSION left in the file, or nothing. It is read from the bytes, because
/// loading a stale binary would already run its constructors, or fail on a symbol that has since changed.
std::string interface_version(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) {
    fail(errno == ENOENT ? ErrorKind::file_not_found : ErrorKind::io, "cannot open the extension '{}': {}",
         path, std::strerror(errno));
  }
  constexpr std::string_view prefix = "<tensorkiln extension interface ";
  for (std::string text; std::getline(file, text, '\0');) {
    const std::size_t start = text.find(prefix);
    if (start != std::string::npos && text.ends_with('>')) {
      return text.substr(start + prefix.size(), text.size() - start - prefix.size() - 1);
    }
  }
  return {};
}

}  // namespace

void open_extension(const std::string& path, std::string_view name, Module& module) {
  const std::string version = interface_version(path);
  if (version.empty()) {
    fail(
        ErrorKind::value,
        "the extension '{}' does not say what it offers. Add this to one of its sources, with a def for each "
        "function:\n\n    TENSORKILN_EXTENSION(m) {{ m.def(\"my_function\", my_function); }}",
        name);
  }
  if (version != TENSORKILN_EXTENSION_VERSION) {
    fail(ErrorKind::runtime,
         "the extension '{}' ({}) was built for version {} of the extension interface, but this Tensorkiln "
         "has "
         "version {}: build it again",
         name, path, version, TENSORKILN_EXTENSION_VERSION);
  }
  // Without a slash, dlopen would search for some other file.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* define = library == nullptr ? nullptr : dlsym(library, "tensorkiln_extension_define");
  if (define == nullptr) fail(ErrorKind::runtime, "cannot load the extension '{}': {}", name, dlerror());
  reinterpret_cast<void (*)(Module&)>(define)(module);
}

}  // namespace tensorkiln
