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

inline expr::Tensor input(Shape shape, std::string name = "x") {
  return expr::placeholder(std::move(shape), DType::float32, std::move(name));
}

inline expr::Tensor weights(IntList shape, std::string name = "w") {
  return expr::constant(eighths(shape, 1), std::move(name));
}

inline expr::Function function_of(const std::vector<expr::Tensor>& inputs,
                                  const std::vector<expr::Tensor>& outputs) {
  expr::Function function;
  for (const expr::Tensor& tensor : inputs) function.inputs.push_back({tensor});
  for (const expr::Tensor& tensor : outputs) function.outputs.push_back({tensor->name, tensor});
  return function;
}

template <typename F>
expr::Tensor each(const expr::Tensor& x, F f, std::string name) {
  return expr::compute(x.shape(), [&](const expr::Indices& i) { return f(x(i)); }, std::move(name));
}

inline expr::Tensor relu(const expr::Tensor& x, std::string name = "relu") {
  return each(x, [](const expr::PrimExpr& v) { return expr::maximum(v, 0); }, std::move(name));
}

inline expr::Tensor matmul(const expr::Tensor& a, const expr::Tensor& b, std::string name = "product") {
  const Dim k = expr::reduce_axis(a.shape()[1]);
  const auto element = [&](const expr::Indices& i) { return expr::sum(a(i[0], k) * b(k, i[1]), {k}); };
  return expr::compute({a.shape()[0], b.shape()[1]}, element, std::move(name));
}

/// NCHW, with the padding that keeps the size. Weights with one channel make it depthwise.
inline expr::Tensor conv2d(const expr::Tensor& x, const expr::Tensor& w, const std::string& name = "conv") {
  const Shape &in = x.shape(), &filter = w.shape();
  const Dim pad = floordiv(filter[2], 2);
  const auto padding = [&](const expr::Indices& i) {
    const Dim h = i[2] - pad, v = i[3] - pad;
    return expr::if_then_else(expr::in_range(h, 0, in[2]) & expr::in_range(v, 0, in[3]), x(i[0], i[1], h, v),
                              0);
  };
  const expr::Tensor padded =
      expr::compute({in[0], in[1], in[2] + pad * 2, in[3] + pad * 2}, padding, name + ".padded");
  const Dim c = expr::reduce_axis(filter[1], "c"), r = expr::reduce_axis(filter[2], "r"),
            s = expr::reduce_axis(filter[3], "s");
  const auto element = [&](const expr::Indices& i) {
    return expr::sum(padded(i[0], filter[1] == in[1] ? c : i[1], i[2] + r, i[3] + s) * w(i[1], c, r, s),
                     {c, r, s});
  };
  return expr::compute({in[0], filter[0], in[2], in[3]}, element, name);
}

/// Along the rows of a matrix, as one formula.
inline expr::Tensor softmax(const expr::Tensor& x) {
  const Dim j = expr::reduce_axis(x.shape()[1], "j"), k = expr::reduce_axis(x.shape()[1]);
  const auto element = [&](const expr::Indices& i) {
    const expr::PrimExpr top = expr::reduce_max(x(i[0], j), {j});
    return expr::exp(x(i) - top) / expr::sum(expr::exp(x(i[0], k) - top), {k});
  };
  return expr::compute(x.shape(), element, "softmax");
}

}  // namespace tensorkiln::support
