#include <gtest/gtest.h>

#include "support/errors.h"
#include "symbolic/symbolic.h"

namespace tensorkiln {
namespace {

using support::Fails;

class Dims : public ::testing::Test {
 protected:
  static constexpr std::int64_t most = Interval().high, least = Interval().low;

  const Dim n{"n"}, batch{"B"}, seq{"S"}, any = signed_symbol("any");
  const Dim i = make_variable("i", n), lane = make_variable("lane", 16);
  const Dim b = make_variable("b", batch), s = make_variable("s", seq);
};

TEST_F(Dims, SimplificationsFire) {
  const std::pair<Dim, Dim> rules[] = {
      {(n + 1) * (n - 1), n * n - 1},
      {n * seq - seq * n, 0},
      {floordiv(16 * i + lane, 64), floordiv(i, 4)},
      {mod(16 * i + lane, 64), 16 * mod(i, 4) + lane},
      {floordiv(16 * i + lane, 16), i},
      {mod(16 * i + lane, 16), lane},
      {floordiv(b * seq + s, seq), b},
      {mod(b * seq + s, seq), s},
      {floordiv(b * (seq + 2) + s, seq + 2), b},
      {floordiv(16 * (b * seq + s) + lane, 16 * seq), b},
      {floordiv(batch * seq * 768, batch * 12), seq * 64},
      {floordiv(n + 9, 4), floordiv(n + 1, 4) + 2},
      {floordiv(floordiv(n, 2) + 1, 3), floordiv(n + 2, 6)},
      {floordiv(n, -2), floordiv(-n, 2)},
      {mod(mod(any, 12), 4), mod(any, 4)},
      {ceildiv(4 * n, 4), n},
      {min(i, n), i},
      {min(n, most), n},
      {max(any, least), any},
      {max(n - 3, -3), n - 3},
      {min(n, seq), min(seq, n)},
      {min(min(n, 512), n), min(n, 512)},
      {is_equal(n, -1), 0},
      {is_equal(n, seq) * is_equal(n, seq), is_equal(n, seq)},
      {choose(is_less_equal(0, n), seq, batch), seq},
      {substitute(floordiv(i, 4), {{i, 4 * b + 3}}), b},
      {substitute(b - 2 * s, {{b, s}, {s, b}}), s - 2 * b},
  };
  for (const auto& [actual, expected] : rules) {
    EXPECT_TRUE(actual == expected) << actual.str() << " is not " << expected.str();
    EXPECT_EQ(hash_of(actual), hash_of(expected)) << actual.str();
  }
}

TEST_F(Dims, NearMissesKeepTheirDivision) {
  for (const Dim& x :
       {floordiv(15 * i + lane, 15), floordiv(16 * i + lane + 1, 16), floordiv(16 * i - lane, 16),
        floordiv(b * seq + s + 1, seq), mod(b * seq + i, seq), mod(any, n + 1)}) {
    EXPECT_EQ(count_divisions(x), 1) << x.str();
  }
  EXPECT_EQ(count_divisions(mod(mod(any, 10), 4)), 2);
}

TEST_F(Dims, FlatteningUndoesUnflattening) {
  for (const Shape& shape :
       {Shape{2, 3, 5}, Shape{1, 7, 1, 4}, Shape{batch, seq, 12, 64}, Shape{3, n + 2, seq},
        Shape{batch, ceildiv(n, 2), ceildiv(seq, 2), 8}, Shape{n, 4, n}}) {
    const Dim offset = make_variable("x", product(shape));
    EXPECT_EQ(flatten_index(unflatten_index(offset, shape), shape).str(), "x") << to_string(shape);
    std::vector<Dim> indices;
    for (const Dim& extent : shape) indices.push_back(extent == 1 ? Dim(0) : make_variable("v", extent));
    const std::vector<Dim> again = unflatten_index(flatten_index(indices, shape), shape);
    EXPECT_TRUE(again == indices) << to_string(shape) << " gives " << to_string(again);
  }
}

TEST_F(Dims, ProofsThatSchedulesNeedAreFound) {
  const Dim tile = make_variable("tile", floordiv(n, 16)),
            window = make_variable("w", floordiv(n - 3, 2) + 1);
  EXPECT_TRUE(provably_lt(b * seq + s, batch * seq));
  EXPECT_TRUE(provably_lt(16 * tile + lane, n));
  EXPECT_TRUE(provably_lt(2 * window + 2, n));
  EXPECT_TRUE(provably_le(n, 8 * ceildiv(n, 8)));
  EXPECT_TRUE(provably_lt(floordiv(make_variable("x", batch * seq), seq), batch));
  EXPECT_TRUE(provably_lt(mod(i, seq), seq));
  EXPECT_FALSE(provably_lt(2 * window + 3, n));
  EXPECT_FALSE(provably_le(1, n));
  EXPECT_FALSE(provably_le(0, any));
  EXPECT_EQ(upper_bound(b * seq + s)->str(), "B*S - 1");
  EXPECT_FALSE(upper_bound(any * i));
}

TEST_F(Dims, StridesAreLinearCoefficients) {
  EXPECT_EQ(stride_of(b * seq * 4 + s, b)->str(), "4*S");
  EXPECT_EQ(stride_of(s, b)->str(), "0");
  EXPECT_FALSE(stride_of(b * b, b));
  EXPECT_FALSE(stride_of(floordiv(b, 2), b));
}

TEST_F(Dims, VariablesAreEqualOnlyToThemselves) {
  EXPECT_FALSE(make_variable("i", n) == i);
  EXPECT_TRUE(Dim("n") == n);
  // Enough that some share a bit of the leaf filter.
  for (int count = 0; count < 200; ++count) EXPECT_FALSE(depends_on(floordiv(i, 3), make_variable("v", 4)));
}

TEST_F(Dims, PrintInTheUsualNotation) {
  EXPECT_EQ((2 * seq - batch * n + 1).str(), "-B*n + 2*S + 1");
  EXPECT_EQ(floordiv(n + 1, 2).str(), "((n + 1) // 2)");
  EXPECT_EQ(Dim(least).str(), "-9223372036854775808");
  EXPECT_EQ(to_string(Shape{batch, min(n, 3), mod(n, 3)}), "[B, min(n, 3), (n % 3)]");
  EXPECT_THAT([&] { return (n + 1).value(); }, Fails(ErrorKind::value, "'n + 1' is not known"));
}

TEST_F(Dims, OverflowIsAnError) {
  const auto overflows = Fails(ErrorKind::overflow, "overflows int64");
  EXPECT_THAT([&] { return n * most * 2; }, overflows);
  EXPECT_THAT([&] { return n + most + 1; }, overflows);
  EXPECT_THAT([&] { return floordiv(Dim(least), -1); }, overflows);
  EXPECT_THAT([&] { return evaluate(n * n, [](const Atom&) { return std::int64_t{1} << 32; }); }, overflows);
  EXPECT_EQ(product(Shape{most, most, 0}).value(), 0);
}

TEST_F(Dims, AProofThatWouldOverflowIsNotShown) {
  const std::int64_t large = std::int64_t{1} << 39;
  const Dim wide = make_variable("wide", large * n);
  EXPECT_FALSE(provably_le(large * wide, seq));
  EXPECT_FALSE(provably_lt(most, n));
  EXPECT_FALSE(upper_bound(large * wide));
}

}  // namespace
}  // namespace tensorkiln
