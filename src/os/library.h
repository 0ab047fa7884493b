// Vendors' shared libraries, which are opened when first needed and never closed.
#pragma once

#include <span>
#include <string>

namespace tensorkiln::drivers {

class Library {
 public:
  /// Opens the first of these names or paths that loads. If none does, throws an Error that is `missing`
  /// followed by the loader's reason for the first.
  Library(std::span<const std::string> candidates, const std::string& missing);

  /// Converts to a pointer to any function.
  struct Symbol {
    void* address;
    template <typename Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  /// Throws if the library has no such function.
  Symbol operator[](const char* name) const;

 private:
  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace tensorkiln::drivers
