#include "target/cpu.h"

#include <gtest/gtest.h>

#include <map>

namespace tensorkiln {
namespace {

constexpr std::uint32_t all = 0xFFFF'FFFF, extended = 0x8000'0000;

/// A CPU of no known vendor, with every feature.
struct Pretend {
  std::map<std::pair<std::uint32_t, std::uint32_t>, Cpuid> leaves = {{{0, 0}, {.eax = 7}},
                                                                     {{1, 0}, {.ecx = all}},
                                                                     {{7, 0}, {.ebx = all}},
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

/// The level that is left without each bit of a word, where that is not 4.
std::map<int, int> levels_without(Pretend& cpu, std::uint32_t& word) {
  std::map<int, int> levels;
  for (int bit = 0; bit < 32; ++bit) {
    word = all ^ 1U << bit;
    if (const int level = cpu.describe().x86_level; level != 4) levels[bit] = level;
  }
  word = all;
  return levels;
}

TEST(Cpu, ALevelNeedsEachOfItsFeatures) {
  using Levels = std::map<int, int>;
  Pretend cpu;
  EXPECT_EQ(cpu.describe().x86_level, 4);
  const Levels basic = {{0, 1},  {9, 1},  {12, 2}, {13, 1}, {19, 1}, {20, 1},
                        {22, 2}, {23, 1}, {26, 2}, {27, 2}, {28, 2}, {29, 2}},
               later = {{3, 2}, {5, 2}, {8, 2}, {16, 3}, {17, 3}, {28, 3}, {30, 3}, {31, 3}},
               extra = {{0, 1}, {5, 2}}, state = {{1, 2}, {2, 2}, {5, 3}, {6, 3}, {7, 3}};
  EXPECT_EQ(levels_without(cpu, cpu.leaves[{1, 0}].ecx), basic);
  EXPECT_EQ(levels_without(cpu, cpu.leaves[{7, 0}].ebx), later);
  EXPECT_EQ(levels_without(cpu, cpu.leaves[{extended + 1, 0}].ecx), extra);
  EXPECT_EQ(levels_without(cpu, cpu.state), state);
}

TEST(Cpu, NothingIsAskedThatItCannotAnswer) {
  Pretend old;
  old.leaves[{0, 0}].eax = 6;
  EXPECT_EQ(old.describe().x86_level, 2);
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
