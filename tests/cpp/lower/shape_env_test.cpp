#include "lower/shape_env.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "expr/build.h"
#include "expr/compute.h"
#include "support/errors.h"

namespace tensorkiln::graph {
namespace {

using support::Fails;

class SizesTest : public ::testing::Test {
 protected:
  Dim m{"m"}, n{"n"};
  expr::Tensor data = expr::placeholder({m, n, Dim("value0")}, DType::int64, "data");
  expr::Function function{.inputs = {{data}}};
  ShapeEnv shape_env{function};
};

std::int64_t at(const Dim& x, std::int64_t m, std::int64_t n) {
  return evaluate(x, [&](const Atom& leaf) { return leaf.name == "m" ? m : n; });
}

TEST_F(SizesTest, OnlyWhatIsNeitherProvedNorDisprovedIsGuarded) {
  shape_env.require_le(m, m + n, "proved");
  EXPECT_THAT([&] { shape_env.require_le(m + 1, m, "disproved"); }, Fails(ErrorKind::value, "disproved"));
  EXPECT_TRUE(function.guards.empty());
  shape_env.require_le(3, m, "new");
  shape_env.require_le(3, m, "repeated");
  shape_env.require_le(1, m * 2, "implied");
  EXPECT_EQ(function.guards.size(), 1);
  EXPECT_EQ(shape_env.simplify(max(m - 2, 0)), m - 2);
}

TEST_F(SizesTest, AnEqualityLeavesTheSimplerSize) {
  EXPECT_EQ(shape_env.require_equal(floordiv(m, 2) + 1, n, "differ"), n);
  EXPECT_EQ(shape_env.require_equal(n, 5, "differ"), 5);
  EXPECT_EQ(shape_env.simplify(floordiv(m, 2) + 1), 5);
  EXPECT_THAT([&] { shape_env.require_equal(n, 6, "differ"); }, Fails(ErrorKind::value, "differ"));
}

TEST_F(SizesTest, BroadcastingKeepsSizesPlainWhereItCan) {
  EXPECT_EQ(shape_env.broadcast(min(m, 512), m, ""), m);
  EXPECT_TRUE(shape_env.known_equal(min(m, 512), m));
  EXPECT_EQ(shape_env.broadcast(min(n, 1), n, ""), n);
  EXPECT_FALSE(shape_env.known_equal(min(n, 1), n));
  const Dim either = shape_env.broadcast(m, n, "");
  EXPECT_EQ(shape_env.broadcast(n, either, ""), either);
}

TEST_F(SizesTest, BroadcastingAgreesWithNumPyOrIsGuarded) {
  const Shape forms = {
      0, 1, 3, m, n, m + 1, m * 2, m * n, min(m, 1), min(m, 3), max(m - 1, 0), ceildiv(m, 2), min(m, n)};
  for (const Dim& a : forms) {
    for (const Dim& b : forms) {
      expr::Function fresh;
      std::optional<Dim> result;
      try {
        result = ShapeEnv(fresh).broadcast(a, b, "no");
      } catch (const Error&) {
        result.reset();
      }
      for (int point = 0; point < 36; ++point) {
        const auto value = [&](const Dim& x) { return at(x, point / 6, point % 6); };
        const bool accepted = result && std::ranges::all_of(fresh.guards, [&](const Guard& g) {
                                return value(g.condition) != 0;
                              });
        const std::int64_t x = value(a), y = value(b);
        SCOPED_TRACE(a.str() + " and " + b.str() + " as " + std::to_string(x) + " and " + std::to_string(y));
        // 0 against 1 may be refused.
        if (x + y != 1) {
          ASSERT_EQ(accepted, x == y || x == 1 || y == 1);
        }
        if (accepted) {
          ASSERT_EQ(value(*result), x == 1 ? y : x);
        }
      }
    }
  }
}

TEST_F(SizesTest, FloatArithmeticIsAFormulaOnlyWhileItIsExact) {
  const expr::PrimExpr size = expr::cast(DType::float32, m);
  EXPECT_EQ(shape_env.try_value(floor(size * 1.5)), floordiv(m * 3, 2));
  EXPECT_EQ(shape_env.try_value(ceil(size / 7)), ceildiv(m, 7));
  ASSERT_FALSE(function.guards.empty());
  EXPECT_EQ(at(function.guards[0].condition, 1 << 24, 0), 1);
  EXPECT_EQ(at(function.guards[0].condition, (1 << 24) + 1, 0), 0);
  EXPECT_EQ(shape_env.try_value(size * 0.7), std::nullopt);
  EXPECT_EQ(shape_env.try_value(size / 7 * 7), std::nullopt);
}

TEST_F(SizesTest, DataIsReadOnceIntoASymbolThatNoInputNames) {
  const Dim symbol = shape_env.value(data(0, 0, 0));
  EXPECT_EQ(shape_env.value(data(0, 0, 0)), symbol);
  EXPECT_EQ(function.symbols.size(), 1);
  EXPECT_TRUE(shape_env.depends_on_data(symbol + m));
  EXPECT_NE(symbol.str(), "value0");
}

}  // namespace
}  // namespace tensorkiln::graph
