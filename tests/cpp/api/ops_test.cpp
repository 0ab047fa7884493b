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

TEST(Ops, CreationAndRearranging) {
  const tk::Tensor x = matrix();
  EXPECT_EQ(tk::arange(3).desc().str(), "i64[3]");
  EXPECT_EQ(tk::arange(3, {.dtype = tk::DType::float16}).dtype(), tk::DType::float16);
  EXPECT_EQ(values_of(tk::arange(1, 2, 0.5)), (Floats{1, 1.5}));
  EXPECT_EQ(values_of(tk::linspace(0, 1, 3)), (Floats{0, 0.5, 1}));
  EXPECT_EQ(values_of(tk::eye(2, 3, 1)), (Floats{0, 1, 0, 0, 0, 1}));
  EXPECT_EQ(values_of(tk::tril(x) + tk::triu(x, 1)), values_of(x));
  EXPECT_EQ(values_of(tk::roll(x, 1, 1)), (Floats{3, 1, 2, 6, 4, 5}));
  EXPECT_EQ(values_of(tk::repeat(tk::arange(2), 2)), (Floats{0, 0, 1, 1}));
  EXPECT_EQ(values_of(tk::tile(tk::arange(2), {2})), (Floats{0, 1, 0, 1}));
  EXPECT_EQ(values_of(tk::diff(x, {.prepend = 0})), (Floats{1, 1, 1, 4, 1, 1}));
  EXPECT_EQ(values_of(tk::cumulative_sum(tk::arange(3), {.include_initial = true})), (Floats{0, 0, 1, 3}));
  EXPECT_EQ(values_of(tk::meshgrid({tk::arange(2), tk::arange(2)})[1]), (Floats{0, 0, 1, 1}));
  EXPECT_EQ(tk::broadcast_arrays(x, tk::arange(3))[1].desc().str(), "i64[2, 3]");
  EXPECT_EQ(tk::broadcast_shapes({{2, 1}, {3}}), (std::vector<std::int64_t>{2, 3}));
  EXPECT_THROW(tk::reshape(tk::matrix_transpose(x), {6}, false), tk::Error);
}

TEST(Ops, SortingProductsAndTransforms) {
  const tk::Tensor x = matrix();
  EXPECT_EQ(values_of(tk::sort(x, {.axis = 0, .descending = true})), (Floats{4, 5, 6, 1, 2, 3}));
  EXPECT_EQ(values_of(tk::argsort(-x)), (Floats{2, 1, 0, 2, 1, 0}));
  EXPECT_EQ(values_of(tk::nonzero(x > 4)[1]), (Floats{1, 2}));
  EXPECT_EQ(tk::searchsorted(tk::arange(5), 2, "right").item<int>(), 3);
  EXPECT_EQ(values_of(tk::isin(x, tk::arange(3))), (Floats{1, 1, 0, 0, 0, 0}));
  EXPECT_EQ(values_of(tk::unique_values(x % 4)), (Floats{0, 1, 2, 3}));
  EXPECT_EQ(values_of(tk::unique_counts(x % 4).counts), (Floats{1, 2, 2, 1}));
  EXPECT_EQ(values_of(tk::unique_all(x % 4).indices), (Floats{3, 0, 1, 2}));
  EXPECT_EQ(values_of(tk::unique_inverse(x % 4).inverse_indices), values_of(x % 4));
  EXPECT_EQ(tk::tensordot(x, x).item<float>(), 91);
  EXPECT_EQ(values_of(tk::tensordot(x, x, 1, 1)), (Floats{14, 32, 32, 77}));
  EXPECT_EQ(values_of(tk::vecdot(x, x)), (Floats{14, 77}));
  EXPECT_EQ(values_of(tk::fft::irfft(tk::fft::rfft(x, {.axis = 0}), {.axis = 0})), values_of(x));
  EXPECT_EQ(tk::fft::fftn(x, {.s = {4, 5}}).desc().str(), "c64[4, 5]");
  EXPECT_EQ(values_of(tk::fft::fftshift(tk::fft::fftfreq(4))), (Floats{-0.5, -0.25, 0, 0.25}));
}

TEST(Ops, Dtypes) {
  EXPECT_EQ(tk::nextafter(tk::ones({}), 2).item<double>(), 1 + tk::finfo(tk::DType::complex64).eps);
  EXPECT_EQ(tk::iinfo(tk::DType::int4).min, -8);
  EXPECT_TRUE(tk::can_cast(tk::DType::uint8, tk::DType::int16));
  EXPECT_TRUE(tk::isdtype(tk::DType::bfloat16, "real floating"));
}

TEST(Ops, CreationWithASymbolicSizeTraces) {
  const tk::te::PrimExpr n = tk::te::var("n");
  const tk::te::Tensor x = tk::te::placeholder({n, 3}, tk::DType::float32, "x");
  EXPECT_EQ(values_of(tk::te::build({x}, {tk::sum(x, 1) * tk::arange(n)})(matrix())[0]), (Floats{0, 15}));
}

TEST(Ops, OperatorsByName) {
  const auto parts = tk::op("Split", {matrix()}, {{"axis", 1}, {"split", std::vector<std::int64_t>{1, 2}}});
  ASSERT_EQ(parts.size(), 2);
  EXPECT_EQ(values_of(parts[0].tensor()), (Floats{1, 4}));
  EXPECT_EQ(values_of(tk::op("Clip", {matrix()}, {{"max", 2}})[0].tensor()), (Floats{1, 2, 2, 2, 2, 2}));
}

}  // namespace
