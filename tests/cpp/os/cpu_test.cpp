#include "os/cpu.h"

#include <gtest/gtest.h>

#include <map>

namespace tensorkiln {
namespace {

constexpr std::uint32_t all = 0xFFFF'FFFF, extended = 0x8000'0000;

/// A CPU of no known vendor, with every feature.
struct Pretend {
  std::map<std::pair<std::uint32_t, std::uint32_t>, Cpuid> leaves = {
      {{0, 0}, {.eax = 7}},
      {{1, 0}, {.ecx = all}},
      {{7, 0}, {.eax = 1, .ebx = all, .ecx = all}},
      {{7, 1}, {.eax = all}},
      {{extended, 0}, {.eax = extended + 6}},
      {{extended + 1, 0}, {.ecx = all}}};
  std::uint32_t state = all;
  bool has_read_state = false;

  Cpu describe() {
    return describe_x86([&](std::uint32_t leaf, std::uint32_t subleaf) { return leaves[{leaf, subleaf}]; },
                        [&] {
                          has_read_state = true;
                          return std::uint64_t{state};
                        });
  }
};

using Losses = std::map<int, Features>;

/// The features that go with each bit of a word, where any do.
Losses losses_without(Pretend& cpu, std::uint32_t& word) {
  const Features every = cpu.describe().features;
  Losses losses;
  for (int bit = 0; bit < 32; ++bit) {
    word = all ^ 1U << bit;
    if (const Features lost = every ^ cpu.describe().features; lost != 0) losses[bit] = lost;
  }
  word = all;
  return losses;
}

TEST(Cpu, AFeatureNeedsEachOfItsBits) {
  using namespace feature;
  constexpr Features wide = avx512 | avx512_vnni, every = wide | avx2 | float16_casts | avx_vnni;
  Pretend cpu;
  EXPECT_EQ(cpu.describe().features, every);
  Losses basic;
  for (const int bit : {0, 9, 12, 13, 19, 20, 22, 23, 26, 27, 28, 29}) basic[bit] = every;
  const Losses later = {{3, every}, {5, every}, {8, every}, {16, wide},
                        {17, wide}, {28, wide}, {30, wide}, {31, wide}},
               extra = {{0, every}, {5, every}},
               state = {{1, every}, {2, every}, {5, wide}, {6, wide}, {7, wide}};
  EXPECT_EQ(losses_without(cpu, cpu.leaves[{1, 0}].ecx), basic);
  EXPECT_EQ(losses_without(cpu, cpu.leaves[{7, 0}].ebx), later);
  EXPECT_EQ(losses_without(cpu, cpu.leaves[{7, 0}].ecx), (Losses{{11, avx512_vnni}}));
  EXPECT_EQ(losses_without(cpu, cpu.leaves[{7, 1}].eax), (Losses{{4, avx_vnni}}));
  EXPECT_EQ(losses_without(cpu, cpu.leaves[{extended + 1, 0}].ecx), extra);
  EXPECT_EQ(losses_without(cpu, cpu.state), state);
}

TEST(Cpu, NothingIsAskedThatItCannotAnswer) {
  Pretend old;
  old.leaves[{0, 0}].eax = 6;
  EXPECT_EQ(old.describe().features, 0U);
  Pretend one_subleaf;
  one_subleaf.leaves[{7, 0}].eax = 0;
  EXPECT_FALSE(one_subleaf.describe().has(feature::avx_vnni));
  Pretend unsaved;
  unsaved.leaves[{1, 0}].ecx ^= 1U << 27;
  unsaved.describe();
  EXPECT_FALSE(unsaved.has_read_state);
}

TEST(Cpu, CachesAreReadInEitherForm) {
  Pretend cpu;
  EXPECT_EQ(cpu.describe().l2_bytes, 0);
  cpu.leaves[{extended + 5, 0}].ecx = 32 << 24;
  cpu.leaves[{extended + 6, 0}].ecx = 512 << 16;
  EXPECT_EQ(cpu.describe().l1_bytes, 32 << 10);
  EXPECT_EQ(cpu.describe().l2_bytes, 512 << 10);
  // For instructions, for data and for both: 8, 12 and 16 ways of 64-byte lines.
  cpu.leaves[{4, 0}] = {1 << 5 | 2, 7 << 22 | 63, 63};
  cpu.leaves[{4, 1}] = {1 << 5 | 1, 11 << 22 | 63, 63};
  cpu.leaves[{4, 2}] = {2 << 5 | 3, 15 << 22 | 63, 2047};
  EXPECT_EQ(cpu.describe().l1_bytes, 48 << 10);
  EXPECT_EQ(cpu.describe().l2_bytes, 2 << 20);
}

}  // namespace
}  // namespace tensorkiln
