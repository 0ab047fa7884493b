#include "runtime/loader.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "target/target.h"
#include "tensorkiln/math_functions.h"

namespace tensorkiln::runtime {
namespace {

struct Import {
  std::string_view name;
  void* address;
};

template <typename Function>
Import entry(std::string_view name, Function* function) {
  return {name, reinterpret_cast<void*>(function)};
}

template <typename T>
using Unary = T(T);
template <typename T>
using Binary = T(T, T);
template <typename T>
using Ternary = T(T, T, T);

bool fits(std::uint64_t offset, std::size_t bytes, const CodeImage& image) {
  return image.bytes.size() >= bytes && offset <= image.bytes.size() - bytes;
}

}  // namespace

void* find_import(std::string_view name) noexcept {
  // NOLINTNEXTLINE(bugprone-macro-parentheses): `Arity` is a template.
#define TK_MATH(Arity, name) entry<Arity<double>>(#name, ::name), entry<Arity<float>>(#name "f", ::name##f)
#define TK_LISTED(name, description) TK_MATH(Unary, name),
  const Import table[] = {
      entry("memcpy", std::memcpy), entry("memmove", std::memmove), entry("memset", std::memset),
      TK_MATH(Unary, floor),        TK_MATH(Unary, ceil),           TK_MATH(Unary, trunc),
      TK_MATH(Unary, rint),         TK_MATH(Unary, nearbyint),      TK_MATH(Unary, roundeven),
      TK_MATH(Unary, sqrt),         TK_MATH(Binary, pow),           TK_MATH(Binary, fmod),
      TK_MATH(Binary, atan2),       TK_MATH(Ternary, fma),          TENSORKILN_C_MATH_FUNCTIONS(TK_LISTED)};
#undef TK_LISTED
#undef TK_MATH
  for (const Import& import : table) {
    if (import.name == name) return import.address;
  }
  return nullptr;
}

LoadedCode::LoadedCode(const CodeImage& image) {
  if (image.entries.empty()) return;
  if (!host_runs(image.target)) {
    fail(ErrorKind::unsupported, "the program was compiled for '{}', which this CPU cannot run",
         image.target);
  }
  for (const std::uint64_t offset : image.entries) {
    if (!fits(offset, 1, image)) {
      fail(ErrorKind::value, "a kernel starts at byte {} of {} bytes of code", offset, image.bytes.size());
    }
  }

  pages_ = Pages(image.bytes.size(), "the program's code");
  std::memcpy(pages_.data(), image.bytes.data(), image.bytes.size());
  for (const auto& [name, slot] : image.imports) {
    void* const address = find_import(name);
    if (address == nullptr) {
      fail(ErrorKind::unsupported, "the program's code calls '{}', which the runtime does not provide", name);
    }
    if (!fits(slot, sizeof address, image)) {
      fail(ErrorKind::value, "the slot for '{}' is at byte {} of {} bytes of code", name, slot,
           image.bytes.size());
    }
    std::memcpy(pages_.data() + slot, static_cast<const void*>(&address), sizeof address);
  }
  pages_.make_executable();
  for (const std::uint64_t offset : image.entries) {
    kernels_.push_back(reinterpret_cast<Kernel>(pages_.data() + offset));
  }
}

}  // namespace tensorkiln::runtime
