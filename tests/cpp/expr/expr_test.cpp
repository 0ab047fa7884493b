// Building, printing, verifying and rewriting expressions.
#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <sstream>
#include <thread>

#include "expr/printer.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "support/errors.h"
#include "support/scalars.h"

namespace tensorkiln::expr {
namespace {

using namespace tensorkiln::support;

class Expr : public ::testing::Test {
 protected:
  /// Verifies the function of `x` whose element at `i` is `body`.
  auto verifying(const PrimExpr& body) const {
    return [this, body] { verify({{{x}}, {{"y", compute_over({i}, body, "y")}}}); };
  }

  const Dim n{"n"}, i = make_variable("i", n), k = reduce_axis(8);
  const Tensor x = placeholder({n, 8}, DType::float32, "x");
};

TEST_F(Expr, EqualStructureIsOneNode) {
  EXPECT_TRUE((x(i, 0) + 1).same_as(x(i, 0) + 1.0));
  EXPECT_FALSE((x(i, 0) * 0.0).same_as(x(i, 0) * -0.0));
  EXPECT_FALSE(x(i, 0).same_as(placeholder({n, 8}, DType::float32, "x")(i, 0)));
}

TEST_F(Expr, ThreadsMayBuildAndDropTheSameNodes) {
  const auto churn = [&] {
    for (int round = 0; round < 3000; ++round)
      ASSERT_TRUE(exp(x(i, round % 8)).same_as(exp(x(i, round % 8))));
  };
  const std::jthread first(churn), second(churn);
}

TEST_F(Expr, NestingPastTheLimitIsRefused) {
  PrimExpr e = x(i, 0);
  while (e->depth < max_expression_depth) e = e * e;
  EXPECT_LT(to_string(e).size(), 30U * max_expression_depth);
  EXPECT_EQ(reads_of(substitute(e, {{i, 0}})).size(), 1U);
  EXPECT_THAT([&] { return exp(e); }, Fails(ErrorKind::value, "nested more than 1000 deep"));
}

TEST_F(Expr, ALongChainIsWalkedAndDestroyedWithoutRecursion) {
  Tensor last = placeholder({n}, DType::float32, "first");
  for (int step = 0; step < 100'000; ++step) last = compute_over({i}, -last(i), "t");
  EXPECT_EQ(topological_order(std::span(&last, 1)).size(), 100'001U);
}

TEST_F(Expr, BadTensorsAreRefused) {
  EXPECT_THAT([] { placeholder({2, -1}, DType::int8, "p"); }, Fails(ErrorKind::value, "-1 is not a size"));
  EXPECT_THAT([&] { placeholder({i}, DType::int8, "p"); }, Fails(ErrorKind::value, "i is not a size"));
  EXPECT_THAT([] { placeholder(Shape(33, 1), DType::int8, "p"); }, Fails(ErrorKind::value, "33 axes"));
  EXPECT_THAT([] { placeholder({1LL << 62}, DType::int32, "p"); }, Fails(ErrorKind::overflow, "overflows"));
  EXPECT_THAT([&] { x(i); }, Fails(ErrorKind::index, "'x' is f32[n, 8], but is read with 1 indices"));
  EXPECT_THAT([&] { sum(x(i, k), {k, k}); }, Fails(ErrorKind::value, "expected distinct"));
  EXPECT_THAT([&] { reduce_axis(i); }, Fails(ErrorKind::value, "depends on no index"));
}

TEST_F(Expr, ReductionsOverOneValueOrNoneVanish) {
  const Dim one = reduce_axis(1), none = reduce_axis(0);
  EXPECT_EQ(to_string(sum(x(i, one + 2), {one})), "x[i, 2]");
  EXPECT_EQ(to_string(reduce_max(x(i, k), {k, none})), "-inf");
}

TEST_F(Expr, PrintsFormulas) {
  const PrimExpr shifted = x(i, k) - 0.5;
  EXPECT_EQ(to_string(x), "x: f32[n, 8]");
  EXPECT_EQ(to_string(compute_over({i}, sum(shifted * shifted, {k}), "y")),
            "y: f32[n] = (i) -> sum(%0 * %0 for k < 8) where %0 = x[i, k] - 0.5");
  EXPECT_EQ(to_string(reduce_max(x(i, k), {k})), "reduce(x[i, k] for k < 8 from -inf by max($0, $1))");
  EXPECT_EQ(to_string((x(i, 0) + 1) * cast(DType::float32, i + 1)), "(x[i, 0] + 1) * f32(i + 1)");
}

TEST_F(Expr, NamesThatClashArePrintedApart) {
  const Tensor twin = placeholder({n, 8}, DType::float32, "x");
  EXPECT_EQ(to_string(x(i, k) + twin(i, reduce_axis(8))), "x[i, k] + x'1[i, k'1]");
}

TEST_F(Expr, AnonymousTextIsEqualOnlyForEqualStructure) {
  const auto text = [](const char* name, DType dtype, double scale) {
    const Tensor in = placeholder({Dim(name)}, dtype, name);
    const Tensor out = compute(in.shape(), [&](const Indices& at) { return in(at)*scale; }, name);
    return Printer(Printer::Names::anonymous).print(out);
  };
  EXPECT_EQ(text("a", DType::float32, 2), text("b", DType::float32, 2));
  EXPECT_NE(text("a", DType::float32, 2), text("a", DType::float64, 2));
  EXPECT_NE(text("a", DType::float32, 0.0), text("a", DType::float32, -0.0));
}

TEST_F(Expr, TheVerifierFindsWhatIsUnbound) {
  const Tensor other = placeholder({n}, DType::float32, "other");
  EXPECT_THAT(verifying(x(i, k)), Fails(ErrorKind::value, "'y' uses the variable 'k' outside"));
  EXPECT_THAT(verifying(sum(x(i, k), {k}) + x(i, k)), Fails(ErrorKind::value, "the variable 'k' outside"));
  EXPECT_THAT(verifying(Dim("m")), Fails(ErrorKind::value, "the size 'm', which no input's shape gives"));
  EXPECT_THAT(verifying(other(i)), Fails(ErrorKind::value, "'other' is used, but is not among the inputs"));
  EXPECT_THAT([&] { verify({{{x}, {x}}}); }, Fails(ErrorKind::value, "listed once"));
  EXPECT_THAT([&] { verify({{{placeholder({n + 1}, DType::int8, "p")}}}); },
              Fails(ErrorKind::value, "an integer or one name"));
}

TEST_F(Expr, TheVerifierFindsUnguardedReadsOutOfRange) {
  const auto escapes = Fails(ErrorKind::index, "'y' reads 'x', which is f32[n, 8], out of range");
  EXPECT_THAT(verifying(x(i + 1, 0)), escapes);
  EXPECT_THAT(verifying(x(n - 2 - i, 0)), escapes);
  EXPECT_THAT(verifying(sum(x(i, k + 1), {k})), escapes);
  EXPECT_THAT(verifying(select(gt(i, 0), x(i - 1, 0), 0)), escapes);
  EXPECT_NO_THROW(verifying(if_then_else(gt(i, 0), x(i - 1, 0), 0))());
  EXPECT_NO_THROW(verifying(x(n - 1 - i, 7))());
}

TEST_F(Expr, SubstitutionRespectsAReductionsAxes) {
  const PrimExpr row = sum(x(i, k), {k});
  EXPECT_TRUE(substitute(row, {{k, 3}}).same_as(row));
  EXPECT_EQ(to_string(substitute(row, {{i, k}})), "sum(x[k'1, k] for k < 8)");
  EXPECT_TRUE(uses(row, i));
  EXPECT_FALSE(uses(row, k));
  EXPECT_TRUE(uses(row + x(0, k), k));
}

TEST_F(Expr, AnIndexMayBeReplacedByData) {
  const PrimExpr id = placeholder({}, DType::int64, "id")();
  const PrimExpr read = substitute(x(floordiv(i, 2), k), std::vector{i, k}, Exprs{id, 3});
  EXPECT_EQ(to_string(read), "x[floordiv(id[], 2), 3]");
  EXPECT_EQ(to_string(offset_of(read)), "(floordiv(id[], 2) * 8) + 3");
}

TEST_F(Expr, ShapeArithmeticIsKnownAtCompileTime) {
  const Tensor shape = from_elements({3}, {n, 8, -1}, DType::int64);
  const Dim axis = reduce_axis(2);
  const Tensor ones =
      compute({3}, [&](const Indices& at) { return select(eq(shape(at), -1), 1, shape(2 - at[0])); });
  const Exprs elements = known_elements(ones).value();
  EXPECT_EQ(to_string(Shape{*try_dim(elements[0]), *try_dim(elements[1]), *try_dim(elements[2])}),
            "[-1, 8, 1]");
  EXPECT_EQ(try_dim(compute_over({}, prod(shape(axis), {axis}), "count")())->str(), "8*n");
  EXPECT_FALSE(known_elements(shape, 2));
  EXPECT_FALSE(known_elements(compute({2}, [&](const Indices& at) { return x(0, at[0]); })));
  EXPECT_TRUE(known_elements(placeholder({n, 0}, DType::int8, "empty"))->empty());
}

TEST_F(Expr, TryDimRefusesWhatMayWrapOrNeedsData) {
  EXPECT_FALSE(try_dim(cast(DType::int32, n)));
  EXPECT_EQ(try_dim(cast(DType::int32, min(n, 512)))->str(), "min(n, 512)");
  EXPECT_FALSE(try_dim(cast(DType::int64, cast(DType::float32, n))));
  EXPECT_FALSE(try_dim(cast(DType::int64, x(0, 0))));
}

TEST_F(Expr, TryDimAllowsForADivisorOfZero) {
  const PrimExpr flag = cast(DType::int64, lt(k, 3));
  const Dim same = try_dim(eq(apply(Op::rem, {flag, flag}), flag)).value();
  EXPECT_EQ(tensorkiln::substitute(same, {{k, 2}}).value(), 0);
  EXPECT_EQ(tensorkiln::substitute(same, {{k, 3}}).value(), 1);
}

TEST(TryDim, AgreesWithTheInterpreter) {
  const Dim i = make_variable("i", 7), j = make_variable("j", 4);
  const Seeds seeds(100);
  int found = 0;
  for (std::uint64_t seed = seeds.first; seed < seeds.end; ++seed) {
    Random random(seed);
    Exprs made = {i, j, i - 3, 2, -1, 100};
    for (int step = 0; step < 10; ++step) {
      const DType dtype = random.pick({DType::int64, DType::int64, DType::int8, DType::uint8, DType::uint64});
      const PrimExpr a = cast(dtype, random.pick(made)), b = cast(dtype, random.pick(made));
      const Op op = random.pick({Op::add, Op::sub, Op::mul, Op::div, Op::rem, Op::floordiv, Op::floormod,
                                 Op::min, Op::max, Op::eq, Op::ne, Op::lt, Op::le});
      const PrimExpr p = cast(DType::bool_, a), q = cast(DType::bool_, b);
      const PrimExpr e = random.one_in(3) ? random.pick({-a, abs(a), ~p, p & q, p | q, select(p, a + 1, b)})
                                          : apply(op, {a, b});
      // A wrapped uint64 is so large that a Dim made from it would overflow, which is an error.
      if (e.dtype() != DType::uint64) made.push_back(e);
      const std::optional<Dim> dim = try_dim(e);
      if (!dim) continue;
      ++found;
      const tensorkiln::Tensor same = interpret(std::vector{i, j}, eq(cast(DType::int64, e), *dim), {});
      ASSERT_EQ(std::count(same.data<bool>(), same.data<bool>() + same.numel(), false), 0)
          << "seed " << seed << ": " << to_string(e) << " is not " << dim->str();
    }
  }
  EXPECT_GT(found, 0);
}

TEST_F(Expr, ZeroIsKnownByItsValue) {
  EXPECT_TRUE(is_zero(0) && is_zero(make_constant(DType::float16, -0.0)));
  // This dtype has only exponents, and its least value is 2^-127.
  EXPECT_FALSE(is_zero(make_constant(Scalar{DType::float8_e8m0fnu, 0})));
  EXPECT_FALSE(is_zero(x(i, 0)) || is_zero(n));
}

TEST_F(Expr, OnlyAnInputIsAPlaceholder) {
  const Tensor view = make_tensor({.dtype = DType::int32, .shape = x.shape(), .kind = TensorNode::View{x}});
  EXPECT_TRUE(x->is_placeholder() && view->memory_of() == x);
  for (const Tensor& other :
       {view, make_tensor({}), constant(zeros({2}), "w"), compute_over({i}, x(i, 0), "y")})
    EXPECT_FALSE(other->is_placeholder()) << to_string(other);
}

/// Files store the names, so this also keeps a name or an arity from changing by accident.
TEST(Manual, ListsEveryOperationWithItsArity) {
  std::ostringstream page;
  page << std::ifstream(TENSORKILN_SOURCE_DIR "/docs/kiln-format.md").rdbuf();
  const std::string text = page.str(), table = text.substr(text.find("| `op` | Operands |"));
  const std::map<std::string, int> arities = {{"None", 0}, {"One", 1}, {"Two", 2}, {"Three", 3}};
  for (const OpInfo& row : all_ops) {
    if (row.op == Op::dot) continue;  // Only loop nests have it.
    const std::size_t name = table.find("`" + std::string(row.name) + "`");
    ASSERT_LT(name, table.find("\n\n")) << row.name;
    const std::size_t cell = table.find("| ", name) + 2;
    const auto arity = arities.find(table.substr(cell, table.find(" |", cell) - cell));
    EXPECT_TRUE(arity == arities.end() || arity->second == row.arity) << row.name;
  }
}

TEST(Interning, ThreadsMakeAndDropOneNodeAtOnce) {
  const auto churn = [] {
    for (int i = 0; i < 300'000; ++i) {
      const PrimExpr one = make_constant(DType::float32, 1234.5);
      ASSERT_TRUE(one.same_as(make_constant(DType::float32, 1234.5)));
    }
  };
  const std::jthread other(churn);
  churn();
}

}  // namespace
}  // namespace tensorkiln::expr
