// The processor's floating-point mode, which is each thread's own and which other libraries may change.
#pragma once

#include <cstdint>

namespace tensorkiln {

/// While one lives, this thread rounds to nearest even and traps on nothing. It then has its own mode back,
/// with the exception flags that it had.
class FloatMode {
 public:
  enum class Subnormals {
    kept,
    flushed,  ///< They count as zero, both as operands and as results.
  };

  explicit FloatMode(Subnormals subnormals = Subnormals::kept) noexcept;
  ~FloatMode();
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
  std::uint64_t outer_control_, outer_flags_;
};

}  // namespace tensorkiln
