// Probabilities of classes from those of their pairs, by the second method of Wu, Lin and Weng (2004).
#include <cmath>
#include <vector>

#include "kernels/built_in.h"

namespace tensorkiln::kernels {
namespace {

// LIBSVM's rule for stopping, which leaves an error that a model's results include.
constexpr int most_rounds = 100;
constexpr float tolerance = 0.005F;

/// Minimises p'Qp over the p that sum to 1, one coordinate at a time.
void minimise(std::span<const float> q, std::span<float> p, std::span<float> gradient) {
  const std::size_t count = p.size();
  std::ranges::fill(p, 1 / static_cast<float>(count));
  for (int round = 0; round < most_rounds; ++round) {
    for (std::size_t i = 0; i < count; ++i)
      gradient[i] = std::inner_product(p.begin(), p.end(), &q[i * count], 0.0F);
    float value = std::inner_product(p.begin(), p.end(), gradient.begin(), 0.0F);
    const auto is_settled = [&](float g) {
      return !(std::abs(g - value) >= tolerance / static_cast<float>(count));
    };
    if (std::ranges::all_of(gradient, is_settled)) return;
    for (std::size_t i = 0; i < count; ++i) {
      const float own = q[i * count + i], step = (value - gradient[i]) / own, total = 1 + step;
      p[i] += step;
      value = (value + step * (step * own + 2 * gradient[i])) / total / total;
      for (std::size_t j = 0; j < count; ++j) {
        gradient[j] = (gradient[j] + step * q[i * count + j]) / total;
        p[j] /= total;
      }
    }
  }
}

/// For each row, the probability of the first class in each pair, in the order (0, 1), (0, 2)… -> each
/// class's.
void couple_pairs(Arguments in, Arguments out, const Attributes& /*attributes*/) {
  const std::int64_t count = out[0].shape[1];
  parallel_for(0, out[0].shape[0], grain_for(8 * count * count), [&](std::int64_t first, std::int64_t last) {
    std::vector<float> q(count * count), p(count), gradient(count);
    Pacer pacer;
    for (std::int64_t row = first; row < last; ++row, pacer.step(count * count)) {
      std::ranges::fill(q, 0);
      std::int64_t pair = row * in[0].shape[1];
      for (std::int64_t i = 0; i < count; ++i) {
        for (std::int64_t j = i + 1; j < count; ++j) {
          const auto wins = load_element<float>(in[0].data, pair++);
          q[i * count + i] += (1 - wins) * (1 - wins);
          q[j * count + j] += wins * wins;
          q[i * count + j] = q[j * count + i] = -wins * (1 - wins);
        }
      }
      minimise(q, p, gradient);
      for (std::int64_t i = 0; i < count; ++i) store_element(out[0].data, p[i], row * count + i);
    }
  });
}

}  // namespace

void define_coupling(Define define) { define("couple_pairs", couple_pairs); }

}  // namespace tensorkiln::kernels
