#include "symbolic/size_hints.h"

#include <gtest/gtest.h>

#include <thread>

namespace tensorkiln {
namespace {

TEST(SizeHints, AFormulaTakesTheHintsOfTheInnermostScope) {
  const Dim n("n"), m("m"), formula = 2 * n + floordiv(m, 4);
  EXPECT_EQ(size_hint(formula), 256 + 32);
  const SizeHints small = {{"n", 4}}, large = {{"m", 1024}};
  const SizeHintScope outer(&small);
  EXPECT_EQ(size_hint(formula), 8 + 32);
  EXPECT_EQ(size_hint(make_variable("i", n)), 3);
  {
    const SizeHintScope inner(&large);
    EXPECT_EQ(size_hint(formula), 256 + 256);
  }
  EXPECT_EQ(size_hint(n), 4);
  std::thread([&] { EXPECT_EQ(size_hint(n), default_size_hint); }).join();
}

TEST(SizeHints, ARangeMovesTheDefaultOnlyAsFarAsItMust) {
  EXPECT_EQ(choose_size_hint({0, 1}, {}), 4);
  EXPECT_EQ(choose_size_hint({1, 4}, {}), 4);
  EXPECT_EQ(choose_size_hint({1, 20}, {}), 32);
  EXPECT_EQ(choose_size_hint({1, 100'000}, {}), default_size_hint);
  EXPECT_EQ(choose_size_hint({.low = 200}, {}), 256);
  EXPECT_EQ(choose_size_hint({.low = INT64_MAX}, {}), 1024);
}

TEST(SizeHints, AnExampleOnlyRaisesTheDefault) {
  EXPECT_EQ(choose_size_hint({.low = 0}, 2), default_size_hint);
  EXPECT_EQ(choose_size_hint({.low = 0}, 300), 512);
  EXPECT_EQ(choose_size_hint({.low = 0}, 1'000'000), 1024);
  EXPECT_EQ(choose_size_hint({1, 16}, 300), 16);
}

}  // namespace
}  // namespace tensorkiln
