// Familiar computations, written as a user would write them with tensor expressions.
#pragma once

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/function.h"
#include "expr/reduce.h"
#include "support/random.h"

namespace tensorkiln::support {

/// Multiples of 1/8 in [-1, 1], whose short sums of products are exact in any order.
inline Tensor eighths(IntList shape, std::uint64_t seed = 0) {
  Random random(seed);
  Tensor result = empty(shape);
  for (float& x : std::span(result.data<float>(), result.numel()))
    x = static_cast<float>(random.between(-8, 8)) / 8;
  return result;
}

inline te::Tensor input(Shape shape, std::string name = "x") {
  return te::placeholder(std::move(shape), DType::float32, std::move(name));
}

inline te::Tensor weights(IntList shape, std::string name = "w") {
  return te::constant(eighths(shape, 1), std::move(name));
}

inline te::Function function_of(const std::vector<te::Tensor>& inputs,
                                const std::vector<te::Tensor>& outputs) {
  te::Function function;
  for (const te::Tensor& tensor : inputs) function.inputs.push_back({tensor});
  for (const te::Tensor& tensor : outputs) function.outputs.push_back({tensor->name, tensor});
  return function;
}

template <typename F>
te::Tensor each(const te::Tensor& x, F f, std::string name) {
  return te::compute(x.shape(), [&](const te::Indices& i) { return f(x(i)); }, std::move(name));
}

inline te::Tensor relu(const te::Tensor& x, std::string name = "relu") {
  return each(x, [](const te::PrimExpr& v) { return te::maximum(v, 0); }, std::move(name));
}

inline te::Tensor matmul(const te::Tensor& a, const te::Tensor& b, std::string name = "product") {
  const Dim k = te::reduce_axis(a.shape()[1]);
  const auto element = [&](const te::Indices& i) { return te::sum(a(i[0], k) * b(k, i[1]), {k}); };
  return te::compute({a.shape()[0], b.shape()[1]}, element, std::move(name));
}

/// NCHW, with the padding that keeps the size. Weights with one channel make it depthwise.
inline te::Tensor conv2d(const te::Tensor& x, const te::Tensor& w, const std::string& name = "conv") {
  const Shape &in = x.shape(), &filter = w.shape();
  const Dim pad = floordiv(filter[2], 2);
  const auto padding = [&](const te::Indices& i) {
    const Dim h = i[2] - pad, v = i[3] - pad;
    return te::if_then_else(te::in_range(h, 0, in[2]) & te::in_range(v, 0, in[3]), x(i[0], i[1], h, v), 0);
  };
  const te::Tensor padded =
      te::compute({in[0], in[1], in[2] + pad * 2, in[3] + pad * 2}, padding, name + ".padded");
  const Dim c = te::reduce_axis(filter[1], "c"), r = te::reduce_axis(filter[2], "r"),
            s = te::reduce_axis(filter[3], "s");
  const auto element = [&](const te::Indices& i) {
    return te::sum(padded(i[0], filter[1] == in[1] ? c : i[1], i[2] + r, i[3] + s) * w(i[1], c, r, s),
                   {c, r, s});
  };
  return te::compute({in[0], filter[0], in[2], in[3]}, element, name);
}

/// Along the rows of a matrix, as one formula.
inline te::Tensor softmax(const te::Tensor& x) {
  const Dim j = te::reduce_axis(x.shape()[1], "j"), k = te::reduce_axis(x.shape()[1]);
  const auto element = [&](const te::Indices& i) {
    const te::PrimExpr top = te::reduce_max(x(i[0], j), {j});
    return te::exp(x(i) - top) / te::sum(te::exp(x(i[0], k) - top), {k});
  };
  return te::compute(x.shape(), element, "softmax");
}

}  // namespace tensorkiln::support
