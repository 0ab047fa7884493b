// These are not inline, so that no compiler moves the arithmetic that they enclose across them.
#include "os/float_mode.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tensorkiln {

#if defined(__x86_64__)

namespace {

// The fields of MXCSR. Writing it may drain the pipeline, so that is done only to change it.
constexpr unsigned flags = 0x3F, denormals_are_zero = 0x40, exception_masks = 0x1F80, flush_to_zero = 0x8000;

}  // namespace

FloatMode::FloatMode(Subnormals subnormals) noexcept {
  const unsigned outer = _mm_getcsr();
  outer_control_ = outer & ~flags;
  outer_flags_ = outer & flags;
  const unsigned wanted =
      exception_masks | (subnormals == Subnormals::flushed ? denormals_are_zero | flush_to_zero : 0);
  if (outer_control_ != wanted) _mm_setcsr(wanted | (outer & flags));
}

FloatMode::~FloatMode() {
  const auto outer = static_cast<unsigned>(outer_control_ | outer_flags_);
  if (_mm_getcsr() != outer) _mm_setcsr(outer);
}

#elif defined(__aarch64__)

FloatMode::FloatMode(Subnormals subnormals) noexcept {
  constexpr std::uint64_t flush_to_zero = 1 << 24;
  const std::uint64_t wanted = subnormals == Subnormals::flushed ? flush_to_zero : 0;
  asm volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(outer_control_), "=r"(outer_flags_));
  if (outer_control_ != wanted) asm volatile("msr fpcr, %0" : : "r"(wanted));
}

FloatMode::~FloatMode() {
  std::uint64_t control = 0;
  asm volatile("mrs %0, fpcr\n\tmsr fpsr, %1" : "=&r"(control) : "r"(outer_flags_));
  if (control != outer_control_) asm volatile("msr fpcr, %0" : : "r"(outer_control_));
}

#else
#error "Tensorkiln runs on x86-64 and AArch64"
#endif

}  // namespace tensorkiln
