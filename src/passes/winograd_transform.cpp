// The points are 0, pairs +p and -p, and infinity. A pair shares its even and its odd part.
#include "passes/winograd_transform.h"

#include <cmath>

#include "expr/build.h"

namespace tensorkiln::passes {
namespace {

using expr::Exprs;
using expr::fma;
using expr::PrimExpr;

// The pairs of F(4, 3). They are exact in binary, and nearly reciprocal, which keeps the powers of both near
// 1: the error is about half of that with the textbook's 1 and 2.
constexpr double a = 0.625, b = 1.5;

PrimExpr pick(const Dim& index, const Exprs& choices) {
  PrimExpr picked = choices.back();
  for (auto i = std::ssize(choices) - 1; i-- > 0;)
    picked = expr::select(expr::eq(index, i), choices[i], picked);
  return picked;
}

Exprs list(WinogradTransform::Values value, int count) {
  Exprs values;
  for (int i = 0; i < count; ++i) values.push_back(value(i));
  return values;
}

}  // namespace

PrimExpr WinogradTransform::of_inputs(Values input, const Dim& point) const {
  const Exprs d = list(input, points());
  if (outputs_ == 2) return pick(point, {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]});
  const auto end = [&](int i) { return fma(d[i], a * a * b * b, fma(d[i + 2], -(a * a + b * b), d[i + 4])); };
  const auto at = [&](double p, double other) {
    return fma(fma(d[1], -other * other, d[3]), p, fma(d[2], -other * other, d[4]));
  };
  return pick(point, {end(0), at(a, b), at(-a, b), at(b, a), at(-b, a), end(1)});
}

PrimExpr WinogradTransform::of_taps(Values tap, const Dim& point) const {
  const Exprs g = list(tap, taps);
  // The filter's polynomial at each point, over what the input's transform is scaled by there.
  struct Row {
    double point, scale;
  };
  const double scale_a = 2 * a * a * (a * a - b * b), scale_b = 2 * b * b * (b * b - a * a);
  const std::vector<Row> rows =
      outputs_ == 2
          ? std::vector<Row>{{0, 1}, {1, 2}, {-1, 2}}
          : std::vector<Row>{{0, a * a * b * b}, {a, scale_a}, {-a, scale_a}, {b, scale_b}, {-b, scale_b}};
  const auto weight = [&](int power) {
    Exprs weights;
    for (const Row& row : rows)
      weights.push_back(expr::make_constant(DType::float32, std::pow(row.point, power) / row.scale));
    weights.push_back(expr::make_constant(DType::float32, power == taps - 1 ? 1.0 : 0.0));
    return pick(point, weights);
  };
  return fma(g[2], weight(2), fma(g[1], weight(1), g[0] * weight(0)));
}

PrimExpr WinogradTransform::of_products(Values product, const Dim& output) const {
  const Exprs m = list(product, points());
  const PrimExpr even_a = m[1] + m[2], odd_a = m[1] - m[2];
  if (outputs_ == 2) return pick(output, {m[0] + even_a, odd_a + m[3]});
  const PrimExpr even_b = m[3] + m[4], odd_b = m[3] - m[4];
  return pick(output, {m[0] + even_a + even_b, fma(odd_a, a, odd_b * b), fma(even_a, a * a, even_b * (b * b)),
                       fma(odd_a, a * a * a, fma(odd_b, b * b * b, m[5]))});
}

PrimExpr WinogradTransform::gain(const Dim& point) const {
  const PrimExpr one = expr::make_constant(DType::float32, 1), most = one * (b * b * b);
  return outputs_ == 2 ? one : pick(point, {one, one, one, most, most, one});
}

}  // namespace tensorkiln::passes
