// Shared libraries: opening others', and looking at our own as the dynamic loader mapped it.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace tensorkiln {

/// It is never closed.
class Library {
 public:
  /// Opens the first of these names or paths that loads. If none does, throws an Error that is `missing`
  /// followed by the loader's reason for the first.
  Library(std::span<const std::string> candidates, const std::string& missing);
  /// The library of that name or path, if the process has loaded it already.
  static std::optional<Library> if_loaded(const std::string& name);

  /// Converts to a pointer to any function.
  struct Symbol {
    void* address;
    template <typename Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  /// Null if the library has no such function.
  Symbol find(const char* name) const;
  /// Throws if it has none.
  Symbol operator[](const char* name) const;

 private:
  Library(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}

  void* handle_ = nullptr;
  std::string name_;
};

/// The ELF notes of the binary that this code is in, among which the linker puts a hash of its contents.
const std::string& build_notes();

/// Offers this library's exports to those loaded later, even if it was itself opened with `RTLD_LOCAL`.
void share_own_symbols();

/// Takes the code and constants of the shared library that holds `address` out of the process's resident
/// memory. They come back from the page cache as they are used. The executable is left alone.
void release_library_pages(const void* address);

}  // namespace tensorkiln
