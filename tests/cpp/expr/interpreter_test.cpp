// The interpreter is the reference for generated code, so it is checked here against worked values.
#include <gtest/gtest.h>

#include "expr/reduce.h"
#include "support/errors.h"
#include "support/scalars.h"

namespace tensorkiln::expr {
namespace {

using namespace tensorkiln::support;
using ::testing::ElementsAre;
using Data = tensorkiln::Tensor;

Data data(IntList shape, std::initializer_list<double> values, DType dtype = DType::float32) {
  Data result = empty(shape, DType::float64);
  std::ranges::copy(values, result.data<double>());
  return result.to(dtype);
}

std::vector<double> run(const Function& function, const std::vector<Data>& inputs, std::size_t output = 0) {
  verify(function);
  const Data y = interpret(function, inputs)[output].to(DType::float64);
  return {y.data<double>(), y.data<double>() + y.numel()};
}

TEST(Evaluate, EdgesOfArithmetic) {
  using enum DType;
  struct Case {
    Op op;
    DType dtype;
    double a, b, result;
  };
  const Case cases[] = {
      {Op::add, int8, 127, 1, -128},        {Op::mul, uint8, 16, 17, 16},
      {Op::div, int32, -7, 2, -3},          {Op::div, int32, 7, 0, 0},
      {Op::div, int8, -128, -1, -128},      {Op::rem, int32, -7, 2, -1},
      {Op::rem, int64, -0x1p63, -1, 0},     {Op::floordiv, int32, -7, 2, -4},
      {Op::floormod, int32, 7, -2, -1},     {Op::floormod, float32, -7.5, 2, 0.5},
      {Op::rem, float32, -7.5, 2, -1.5},    {Op::shift_left, int8, 1, 7, -128},
      {Op::shift_left, int32, 1, 32, 0},    {Op::shift_right, int8, -8, 1, -4},
      {Op::shift_right, int8, -8, -1, -1},  {Op::shift_right, uint8, 200, 8, 0},
      {Op::max, uint64, 0x1p63, 1, 0x1p63}, {Op::min, float32, 1, NAN, NAN},
      {Op::max, float32, NAN, 1, NAN},      {Op::add, float32, 0x1p24, 1, 0x1p24},
  };
  for (const auto& [op, dtype, a, b, result] : cases) {
    const Scalar actual =
        evaluate(op, dtype, Scalars{Scalar::from_double(dtype, a), Scalar::from_double(dtype, b)});
    EXPECT_TRUE(same_value(actual, Scalar::from_double(dtype, result)))
        << op_name(op) << "(" << a << ", " << b << ") is " << actual.str();
  }
}

TEST(Interpreter, MultipliesMatricesOfAnySize) {
  const Dim n("n"), inner("inner"), k = reduce_axis(inner);
  const Tensor a = placeholder({n, inner}, DType::float32, "a"),
               b = placeholder({inner, 2}, DType::float32, "b");
  const Tensor c = compute({n, 2}, [&](const Indices& i) { return sum(a(i[0], k) * b(k, i[1]), {k}); });
  const Function function{{{a}, {b}}, {{"c", c}}};
  EXPECT_THAT(run(function, {data({2, 2}, {1, 2, 3, 4}), data({2, 2}, {5, 6, 7, 8})}),
              ElementsAre(19, 22, 43, 50));
  EXPECT_THAT(run(function, {data({1, 0}, {}), data({0, 2}, {})}), ElementsAre(0, 0));
  EXPECT_THAT([&] { run(function, {data({1, 1}, {1}), data({0, 2}, {})}); },
              Fails(ErrorKind::value, "input 'b' is f32[0, 2], expected f32[inner, 2]"));
}

TEST(Interpreter, OnlyIfThenElseGuardsARead) {
  const Dim n("n");
  const Tensor x = placeholder({n}, DType::float32, "x");
  const auto padded = [&](auto choice) {
    const auto element = [&](const Indices& i) { return choice(in_range(i[0], 1, n + 1), x(i[0] - 1), -1); };
    return interpret(Function{{{x}}, {{"y", compute({n + 2}, element)}}}, std::vector{data({1}, {5})})[0];
  };
  const Data y = padded(if_then_else);
  EXPECT_THAT(std::vector(y.data<float>(), y.data<float>() + 3), ElementsAre(-1, 5, -1));
  EXPECT_THAT([&] { padded(select); }, Fails(ErrorKind::index, "'x' is read at -1 on axis 0"));
}

TEST(Interpreter, ChecksIndicesThatDependOnData) {
  const Tensor table = constant(data({3}, {10, 20, 30}), "table");
  const auto gather = [&](DType dtype, std::initializer_list<double> values) {
    const OriginScope origin("embed");
    const Tensor ids = placeholder({values.size()}, dtype, "ids");
    const auto element = [&](const Indices& i) { return table(wrapped_index(ids(i), 3, "the table")); };
    return run({{{ids}}, {{"y", compute(ids.shape(), element)}}},
               {data({std::ssize(values)}, values, dtype)});
  };
  EXPECT_THAT(gather(DType::int8, {2, -3, -1}), ElementsAre(30, 10, 30));
  EXPECT_THAT(
      [&] { gather(DType::int64, {3}); },
      Fails(ErrorKind::index, "index 3 is out of range for the table (node 'embed'), whose size is 3"));
  EXPECT_THAT([&] { gather(DType::int32, {-4}); }, Fails(ErrorKind::index, "index -4"));
  EXPECT_THAT([&] { gather(DType::uint64, {0x1p64}); }, Fails(ErrorKind::index, "out of range"));
}

TEST(Interpreter, FoldsTuples) {
  const Tensor x = placeholder({4}, DType::float32, "x");
  const Dim k = reduce_axis(4);
  const Exprs best =
      reduce({x(k), k}, {k}, {lowest_value(x.dtype()), -1}, [](const Exprs& a, const Exprs& b) {
        return Exprs{maximum(a[0], b[0]), select(gt(b[0], a[0]), b[1], a[1])};
      });
  const Function function{
      {{x}}, {{"max", compute_over({}, best[0], "max")}, {"at", compute_over({}, best[1], "at")}}};
  EXPECT_THAT(run(function, {data({4}, {3, 9, -1, 4})}, 0), ElementsAre(9));
  EXPECT_THAT(run(function, {data({4}, {3, 9, -1, 4})}, 1), ElementsAre(1));
}

TEST(Interpreter, SumsANarrowFloatInFloat32) {
  const Tensor x = placeholder({3}, DType::float16, "x");
  const Dim k = reduce_axis(3);
  EXPECT_THAT(
      run({{{x}}, {{"y", compute_over({}, sum(x(k), {k}), "y")}}}, {data({3}, {2048, 1, 1}, DType::float16)}),
      ElementsAre(2050));
}

TEST(Interpreter, BindsSymbolsFromDataAndChecksGuards) {
  const Dim count = signed_symbol("count");
  const Tensor limit = placeholder({1}, DType::int32, "limit");
  const Function function{{{limit, data({1}, {2}, DType::int32)}},
                          {{"y", compute({count}, [](const Indices& i) { return PrimExpr(i[0] * i[0]); })}},
                          {{count, limit}},
                          {{is_less_equal(0, count), {"the limit is ", count}}}};
  EXPECT_THAT(run(function, {data({1}, {4}, DType::int32)}), ElementsAre(0, 1, 4, 9));
  EXPECT_THAT(run(function, {Data()}), ElementsAre(0, 1));
  EXPECT_THAT([&] { run(function, {data({1}, {-2}, DType::int32)}); },
              Fails(ErrorKind::value, "the limit is -2"));
}

}  // namespace
}  // namespace tensorkiln::expr
