#include "tensorkiln/te.h"

#include <gtest/gtest.h>

#include <sstream>
#include <vector>

#include "tensorkiln/ops.h"

namespace tensorkiln {
namespace {

Tensor counting(IntList shape) {
  Tensor result = empty(shape, DType::float32);
  for (std::int64_t i = 0; i < result.numel(); ++i) result.data<float>()[i] = static_cast<float>(i);
  return result;
}

template <typename T = float>
std::vector<T> values(const Tensor& tensor) {
  return {tensor.data<T>(), tensor.data<T>() + tensor.numel()};
}

TEST(Te, FormulasTakeIndicesOneByOneOrAsAList) {
  const te::PrimExpr n = te::var("n"), k = te::reduce_axis(0, 3, "k");
  const te::Tensor a = te::placeholder({n, 3}, DType::float32, "a");
  const te::Tensor half = te::compute(a.shape(), [&](const te::Exprs& i) { return a(i) / 2; });
  const te::Tensor s =
      te::compute({n}, [&](const te::PrimExpr& i) { return te::sum(half(i, k) * a[i][k], k); }, "s");
  const te::Tensors ends = te::compute({n}, [&](const auto& i) {
    return te::Exprs{te::max(a(i, k), k),
                     te::if_then_else(i > 0 && !(i == 5), te::max(a(i - 1, 2), 1.5), -1)};
  });
  const Outputs outputs =
      te::build({a}, {s, ends[0], ends[1]}, {.threads = 1}).run({{"a", counting({2, 3})}});
  EXPECT_EQ(values(outputs["s"]), std::vector<float>({2.5, 25}));
  EXPECT_EQ(values(outputs[1]), std::vector<float>({2, 5}));
  EXPECT_EQ(values(outputs[2]), std::vector<float>({-1, 2}));
}

TEST(Te, AGradientIsAFormula) {
  const te::Tensor x = te::placeholder({te::var("n")}, DType::float32, "x");
  const te::PrimExpr k = te::reduce_axis(0, x.shape()[0]);
  const te::Tensor cubes = te::compute({}, [&](const te::Exprs&) { return te::sum(x(k) * x(k) * x(k), k); });
  const Outputs outputs = te::build({x}, te::gradient(cubes, {x})).run({{"x", counting({4})}});
  EXPECT_EQ(values(outputs[0]), std::vector<float>({0, 3, 12, 27}));
}

TEST(Te, ReducersScansAndSizesFromData) {
  const te::Tensor length = te::placeholder({}, DType::float32, "length");
  const te::Tensor state = te::placeholder({te::PrimExpr(length).astype(DType::int64) + 4});
  const te::Tensor update =
      te::compute(state.shape(), [&](const te::PrimExpr& t) { return state(t - 1) * 2; });
  const te::Tensor powers =
      te::scan(te::compute({1}, [](const te::PrimExpr&) { return 1.0; }), update, state);
  const te::CommReducer product = te::comm_reducer(
      [](const te::Exprs& x, const te::Exprs& y) { return te::Exprs{x[0] * y[0]}; },
      [](const std::vector<DType>& dtypes) { return te::Exprs{te::constant(1, dtypes[0])}; });
  const te::PrimExpr k = te::reduce_axis(0, powers.shape()[0]);
  const te::Tensor all = te::compute({}, [&] { return product({powers(k)}, k)[0]; });
  const Outputs outputs = te::build({length}, {powers, all}).run({{"length", counting({})}});
  EXPECT_EQ(values(outputs[0]), std::vector<float>({1, 2, 4, 8}));
  EXPECT_EQ(values(outputs[1]), std::vector<float>({64}));
}

TEST(Te, PythonsSpellingsCarryOver) {
  const te::Tensor a = te::placeholder({4}, DType::float32, "a"), one = te::placeholder({}, DType::int64);
  const te::PrimExpr k = te::reduce_axis({0, 4}, "k");
  const te::Tensor s = te::compute(
      {}, [&] { return te::sum(te::if_then_else(te::all(k > 0, te::any(k < 2, k > 2)), a(k), 0), k); });
  EXPECT_EQ(values(te::build({a}, {s})(counting({4}))), std::vector<float>({4}));
  EXPECT_EQ(te::as_exprs({one, one}).size(), 2);
  EXPECT_EQ(te::as_exprs(te::Tensors{one}).size(), 1);
  EXPECT_EQ(te::as_exprs(a).size(), 4);
  EXPECT_EQ((std::ostringstream() << s).str(), s.str());
}

TEST(Te, MistakesAreErrors) {
  const te::Tensor a = te::placeholder({4, 5}, DType::float32, "a");
  EXPECT_THROW(te::exp(a), Error);
  EXPECT_THROW(a[0] + 1, Error);
  EXPECT_THROW(te::PrimExpr() + 1, Error);
  EXPECT_THROW(te::build({te::Tensor()}, {a}), Error);
  EXPECT_THROW(te::compute({4, 5}, [](const te::PrimExpr& i) { return i; }), Error);
}

TEST(Te, ACustomOperatorIsKnownByName) {
  const auto cube = [](const te::Tensors& inputs, const Attributes& attributes) {
    const te::Tensor& x = inputs[0];
    const double scale = attributes.contains("scale") ? attributes.at("scale").as<double>() : 1.0;
    return te::Tensors{
        te::compute(x.shape(), [&](const te::Exprs& i) { return scale * x(i) * x(i) * x(i); })};
  };
  custom_op("test", "Cube", cube, {.inputs = {"x"}, .outputs = {"y"}, .attributes = {"scale"}});
  EXPECT_EQ(values(op("test.Cube", {counting({3})}, {{"scale", 2}})[0].tensor()),
            std::vector<float>({0, 2, 16}));
  EXPECT_THROW(custom_op("test", "Bad", cube, {.inputs = {"x*", "y"}}), Error);
}

}  // namespace
}  // namespace tensorkiln
