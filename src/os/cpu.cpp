#include "os/cpu.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>

#include "os/fork.h"

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#include <unistd.h>

#include <fstream>
#endif

namespace tensorkiln {
namespace {

// Bits of ECX in leaf 1,
constexpr int sse3 = 0, ssse3 = 9, fma = 12, cmpxchg16b = 13, sse4_1 = 19, sse4_2 = 20, movbe = 22,
              popcnt = 23, xsave = 26, osxsave = 27, avx = 28, f16c = 29;
// of EBX in leaf 7,
constexpr int bmi1 = 3, avx2 = 5, bmi2 = 8, avx512f = 16, avx512dq = 17, avx512cd = 28, avx512bw = 30,
              avx512vl = 31;
// of ECX in leaf 7, and of EAX in its subleaf 1,
constexpr int avx512_vnni = 11, avx_vnni = 4;
// of ECX in the first extended leaf,
constexpr int lahf = 0, lzcnt = 5;
// and of the saved state.
constexpr int xmm = 1, ymm = 2, masks = 5, zmm = 6, upper_zmm = 7;

constexpr std::uint32_t extended = 0x8000'0000;

bool has(std::uint64_t word, std::initializer_list<int> bits) {
  return std::ranges::all_of(bits, [&](int bit) { return (word >> bit & 1) != 0; });
}

/// The size of the data cache at a level, from leaf 4's list. AMD and Hygon leave that empty.
std::int64_t listed_cache(FunctionRef<Cpuid(std::uint32_t, std::uint32_t)> ask, std::uint32_t level) {
  constexpr std::uint32_t most_caches = 16, end = 0, instructions = 2;
  for (std::uint32_t i = 0; i < most_caches; ++i) {
    const Cpuid cache = ask(4, i);
    const std::uint32_t type = cache.eax & 31;
    if (type == end) break;
    if (type == instructions || (cache.eax >> 5 & 7) != level) continue;
    const std::int64_t ways = (cache.ebx >> 22) + 1, partitions = (cache.ebx >> 12 & 1023) + 1,
                       line = (cache.ebx & 4095) + 1, sets = std::int64_t{cache.ecx} + 1;
    return ways * partitions * line * sets;
  }
  return 0;
}

Cpu describe_host() {
#if defined(__x86_64__)
  const auto cpuid = [](std::uint32_t leaf, std::uint32_t subleaf) {
    Cpuid answer{};
    __cpuid_count(leaf, subleaf, answer.eax, answer.ebx, answer.ecx, answer.edx);
    return answer;
  };
  return describe_x86(cpuid, [] {
    std::uint32_t low = 0, high = 0;
    asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return std::uint64_t{high} << 32 | low;
  });
#else
  const bool has_dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  return {feature::float16_casts | (has_dot ? feature::dotprod : 0),
          std::max(sysconf(_SC_LEVEL1_DCACHE_SIZE), 0L), std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0L)};
#endif
}

}  // namespace

Cpu describe_x86(FunctionRef<Cpuid(std::uint32_t leaf, std::uint32_t subleaf)> cpuid,
                 FunctionRef<std::uint64_t()> saved_state) {
  // Past its last leaf, a CPU may repeat another's answer.
  const std::uint32_t last = cpuid(0, 0).eax, last_extended = cpuid(extended, 0).eax;
  const auto ask = [&](std::uint32_t leaf, std::uint32_t subleaf) {
    return leaf <= (leaf < extended ? last : last_extended) ? cpuid(leaf, subleaf) : Cpuid{};
  };
  const std::uint32_t basic = ask(1, 0).ecx, later = ask(7, 0).ebx, extra = ask(extended + 1, 0).ecx;
  // XGETBV traps unless the system has switched it on.
  const std::uint64_t state = has(basic, {xsave, osxsave}) ? saved_state() : 0;

  const bool is_v2 = has(basic, {sse3, ssse3, sse4_1, sse4_2, popcnt, cmpxchg16b}) && has(extra, {lahf});
  const bool is_v3 = is_v2 && has(basic, {avx, f16c, fma, movbe}) && has(later, {avx2, bmi1, bmi2}) &&
                     has(extra, {lzcnt}) && has(state, {xmm, ymm});
  const bool is_v4 = is_v3 && has(later, {avx512f, avx512bw, avx512cd, avx512dq, avx512vl}) &&
                     has(state, {masks, zmm, upper_zmm});

  Cpu cpu{0, listed_cache(ask, 1), listed_cache(ask, 2)};
  if (is_v3) cpu.features |= feature::avx2 | feature::float16_casts;
  if (is_v4) cpu.features |= feature::avx512;
  if (is_v4 && has(ask(7, 0).ecx, {avx512_vnni})) cpu.features |= feature::avx512_vnni;
  // EAX of leaf 7 is its last subleaf.
  if (is_v3 && ask(7, 0).eax >= 1 && has(ask(7, 1).eax, {avx_vnni})) cpu.features |= feature::avx_vnni;
  if (cpu.l1_bytes == 0) cpu.l1_bytes = std::int64_t{ask(extended + 5, 0).ecx >> 24} << 10;
  if (cpu.l2_bytes == 0) cpu.l2_bytes = std::int64_t{ask(extended + 6, 0).ecx >> 16} << 10;
  return cpu;
}

const Cpu& host_cpu() {
  return lazy([] { return new Cpu(describe_host()); });
}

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
