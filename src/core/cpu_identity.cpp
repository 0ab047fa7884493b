#include "core/cpu_identity.h"

#include <fmt/core.h>

#if defined(__x86_64__)
#include <cpuid.h>

#include <array>
#include <utility>
#else
#include <sys/auxv.h>

#include <fstream>
#endif

namespace tensorkiln {

#if defined(__x86_64__)

std::string cpu_identity() {
  // The vendor, the model, the features, and the registers that the system saves.
  constexpr auto leaves = std::to_array<std::pair<unsigned, unsigned>>(
      {{0, 0}, {1, 0}, {7, 0}, {7, 1}, {0xD, 0}, {0xD, 1}, {0x8000'0001, 0}});
  std::string text;
  for (const auto& [leaf, subleaf] : leaves) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d);
    if (leaf == 1) b = 0;  // It says which core this is.
    text += fmt::format("{:x} {:x} {:x} {:x}\n", a, b, c, d);
  }
  return text;
}

#else

std::string cpu_identity() {
  std::string model;
  std::ifstream("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1") >> model;
  return fmt::format("{} {:x} {:x}", model, getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
}

#endif

}  // namespace tensorkiln
