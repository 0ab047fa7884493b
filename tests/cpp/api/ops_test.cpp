#include "tensorkiln/ops.h"

#include <gtest/gtest.h>

#include <cmath>

namespace {

namespace tk = tensorkiln;
using Floats = std::vector<float>;

tk::Tensor matrix() {
  const Floats values = {1, 2, 3, 4, 5, 6};
  return tk::from_blob(values.data(), {2, 3}, tk::DType::float32).clone();
}

Floats values_of(const tk::Tensor& tensor) {
  const tk::Tensor flat = tensor.to(tk::DType::float32).contiguous();
  return {flat.data<const float>(), flat.data<const float>() + flat.numel()};
}

TEST(Ops, OperatorsBroadcastAndPromote) {
  const tk::Tensor x = matrix();
  EXPECT_EQ(values_of(-x * 2 + x[0]), (Floats{-1, -2, -3, -7, -8, -9}));
  EXPECT_EQ(values_of(tk::where(x > 3, x, 0)), (Floats{0, 0, 0, 4, 5, 6}));
  EXPECT_EQ((x * 0.5).dtype(), tk::DType::float32);
  EXPECT_EQ((x * std::complex<double>(0, 1)).dtype(), tk::DType::complex64);
  EXPECT_EQ((tk::astype(x, tk::DType::int8) / 2).dtype(), tk::DType::float64);
  x -= 1;
  EXPECT_EQ(values_of(tk::clip(x, {}, 3)), (Floats{0, 1, 2, 3, 3, 3}));
  // Elements and numbers keep their own functions.
  EXPECT_EQ(exp(x[0][0] + 0), 1);
}

TEST(Ops, ReductionsShapesAndLayers) {
  const tk::Tensor x = matrix();
  EXPECT_EQ(tk::sum(x).item<float>(), 21);
  EXPECT_EQ(tk::sum(x, {.axis = {{0, 1}}, .keepdims = true}).desc().str(), "f32[1, 1]");
  EXPECT_EQ(values_of(tk::sum(x, {.axis = 0})), (Floats{5, 7, 9}));
  EXPECT_EQ(values_of(tk::max(x, 1)), (Floats{3, 6}));
  EXPECT_EQ(values_of(tk::stddev(x, {.axis = 1, .correction = 1})), (Floats{1, 1}));
  EXPECT_EQ(values_of(tk::concat({tk::split(x, 3, 1)[2], tk::split(x, {1}, 1)[0]})), (Floats{3, 6, 1, 4}));
  EXPECT_EQ(values_of(tk::einsum("ij,kj->ik", x, x)), values_of(tk::matmul(x, tk::permute_dims(x, {1, 0}))));
  EXPECT_EQ(values_of(tk::unstack(tk::swapaxes(x, 0, 1))[2]), (Floats{3, 6}));
  EXPECT_EQ(values_of(tk::unstack(tk::moveaxis(x, 0, -1), 1)[1]), (Floats{4, 5, 6}));
  const tk::Tensor image = tk::reshape(x, {1, 1, 2, -1});
  EXPECT_EQ(values_of(tk::conv2d(image, tk::ones({1, 1, 2, 2}), {}, {.padding = {0, 0}})), (Floats{12, 16}));
  EXPECT_EQ(values_of(tk::max_pool2d(image, 2, {.stride = 1})), (Floats{5, 6}));
  EXPECT_EQ(values_of(tk::layer_norm(tk::matrix_transpose(x), {2}, {}, {}, 0)),
            (Floats{-1, 1, -1, 1, -1, 1}));
  EXPECT_THROW(tk::matmul(x, x), tk::Error);
}

TEST(Ops, TheSameFunctionsTrace) {
  const tk::te::Tensor x = tk::te::placeholder({tk::te::var("n"), 3}, tk::DType::float32, "x");
  const tk::te::Tensor y = tk::sum(tk::relu(x - 2) * matrix()[0], -1);
  EXPECT_EQ(values_of(tk::te::build({x}, {y})(matrix())[0]), (Floats{3, 20}));
}

TEST(Ops, OperatorsByName) {
  const auto parts = tk::op("Split", {matrix()}, {{"axis", 1}, {"split", std::vector<std::int64_t>{1, 2}}});
  ASSERT_EQ(parts.size(), 2);
  EXPECT_EQ(values_of(parts[0].tensor()), (Floats{1, 4}));
  EXPECT_EQ(values_of(tk::op("Clip", {matrix()}, {{"max", 2}})[0].tensor()), (Floats{1, 2, 2, 2, 2, 2}));
}

}  // namespace
