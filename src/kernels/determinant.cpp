// Determinants, by Gaussian elimination with partial pivoting, in float64.
#include <cmath>
#include <vector>

#include "kernels/built_in.h"

namespace tensorkiln::kernels {
namespace {

double eliminate(std::span<double> matrix, std::int64_t n) {
  const auto row = [&](std::int64_t i) { return matrix.subspan(i * n, n); };
  if (std::ranges::any_of(matrix, [](double x) { return std::isnan(x); })) return std::nan("");
  // The exponent is kept apart, so that a product in range is not lost to an overflow on the way.
  double fraction = 1;
  int exponent = 0;
  Pacer pacer;
  for (std::int64_t k = 0; k < n; ++k) {
    pacer.step((n - k) * (n - k));
    std::int64_t best = k;
    for (std::int64_t i = k + 1; i < n; ++i) {
      if (std::abs(row(i)[k]) > std::abs(row(best)[k])) best = i;
    }
    if (best != k) std::ranges::swap_ranges(row(k), row(best));
    const std::span pivot = row(k);
    if (pivot[k] == 0) return 0;
    int scale = 0;
    fraction = std::frexp(fraction * (best == k ? pivot[k] : -pivot[k]), &scale);
    exponent += scale;
    for (std::int64_t i = k + 1; i < n; ++i) {
      const std::span target = row(i);
      const double factor = target[k] / pivot[k];
      for (std::int64_t j = k + 1; j < n; ++j) target[j] -= factor * pivot[j];
    }
  }
  return std::ldexp(fraction, exponent);
}

/// Float64 [..., n, n] -> [...].
void determinant(Arguments in, Arguments out, const Attributes&) {
  const std::int64_t n = in[0].shape.back();
  parallel_for(0, count_of(out[0].shape), grain_for(n * n * (n + 8) / 3), [&](auto first, auto last) {
    std::vector<double> matrix(n * n);
    for (std::int64_t i = first; i < last; ++i) {
      for (std::int64_t j = 0; j < n * n; ++j) matrix[j] = load_element<double>(in[0].data, i * n * n + j);
      store_element(out[0].data, eliminate(matrix, n), i);
    }
  });
}

}  // namespace

void define_determinant(Define define) { define("determinant", determinant); }

}  // namespace tensorkiln::kernels
