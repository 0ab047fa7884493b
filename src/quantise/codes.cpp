#include "quantise/codes.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <vector>

#include "base/unaligned.h"
#include "os/thread_pool.h"
#include "tensorkiln/element.h"

namespace tensorkiln::quantise {
namespace {

/// Adding this rounds to an integer, which is left in the low bits.
constexpr float rounder = 0x1.8p23F;
constexpr std::int64_t terms_between_polls = 1 << 20;

/// The inverse of `expr::hadamard`, on each block. Every round pairs neighbours, and writes their sums and
/// then their differences, so it is one loop that vectorises.
void rotate(std::span<float> row, std::size_t block) {
  std::vector<float> other(block);
  const std::size_t half = block / 2;
  for (std::size_t first = 0; first < row.size(); first += block) {
    float *from = &row[first], *to = other.data();
    for (std::size_t done = 1; done < block; done *= 2) {
      for (std::size_t i = 0; i < half; ++i) to[i] = 0.5F * (from[2 * i] + from[2 * i + 1]);
      for (std::size_t i = 0; i < half; ++i) to[half + i] = 0.5F * (from[2 * i] - from[2 * i + 1]);
      std::swap(from, to);
    }
    if (from != &row[first]) std::ranges::copy(other, &row[first]);
  }
}

/// Magnitudes are in the order of their bits, with NaN last.
std::int32_t magnitude(float x) { return std::bit_cast<std::int32_t>(x) & INT32_MAX; }

/// Gives the scale.
float round_run(std::span<const float> values, std::size_t paired_run, std::int8_t* codes) {
  std::int32_t most = magnitude(0x1p-100F);
  for (const float x : values) most = std::max(most, magnitude(x));
  for (std::size_t first = 0; paired_run > 0 && first < values.size(); first += paired_run) {
    // Rounding adds at most a half to each, which takes 127 to 128.
    for (std::size_t i = 0; i < paired_run / 2; ++i)
      most = std::max(most, magnitude(values[first + 2 * i] + values[first + 2 * i + 1]));
  }
  const float scale = std::bit_cast<float>(most) / 127, inverse = 1 / scale;
  const float* const source = values.data();
  for (std::size_t i = 0, count = values.size(); i < count; ++i)
    codes[i] = static_cast<std::int8_t>(std::bit_cast<std::int32_t>(source[i] * inverse + rounder));
  return scale;
}

constexpr int q4_terms = 32, q4_bytes = 18;

/// Codes run from -8 to 7, so the element of greatest magnitude goes near -8. Gives the scale.
float round_block(const float* x, std::uint8_t* nibbles) {
  const float extreme =
      *std::max_element(x, x + q4_terms, [](float a, float b) { return magnitude(a) < magnitude(b); });
  const auto code = [](float scaled) {
    return std::clamp(std::bit_cast<std::int32_t>(scaled + rounder) - std::bit_cast<std::int32_t>(rounder),
                      -8, 7);
  };
  const float unit = std::isnormal(extreme) ? 1 / extreme : 0;
  float best_steps = -8, best_fit = 0, scale = extreme / -8;
  for (const float steps : {-8.0F, -8.4F, -7.6F, -8.8F, -7.2F, 7.0F, 7.4F}) {
    // The least-squares scale for these codes leaves an error of sum(x²) - product² / squares.
    std::array<float, 4> products{};
    int squares = 0;
    for (int first = 0; first < q4_terms; first += 4) {
      for (int i = 0; i < 4; ++i) {
        const int q = code(x[first + i] * unit * steps);
        products[i] += x[first + i] * static_cast<float>(q);
        squares += q * q;
      }
    }
    const float product = products[0] + products[1] + products[2] + products[3],
                fitted = product / static_cast<float>(std::max(squares, 1));
    if (product * fitted > best_fit)
      std::tie(best_steps, best_fit, scale) = std::tuple(steps, product * fitted, fitted);
  }
  for (int i = 0; i < q4_terms / 2; ++i)
    nibbles[i] = static_cast<std::uint8_t>((code(x[i] * unit * best_steps) + 8) |
                                           (code(x[i + q4_terms / 2] * unit * best_steps) + 8) << 4);
  return scale;
}

}  // namespace

Tensor round_to_q4_0(const Tensor& matrix, int threads) {
  const std::int64_t rows = matrix.size(0), blocks = matrix.size(1) / q4_terms;
  Tensor result = empty({rows, blocks * q4_bytes}, DType::uint8);
  auto* const bytes = result.data<std::uint8_t>();
  const Tensor floats = matrix.to(DType::float32, {.copy = true});
  const float* const values = floats.data<const float>();
  std::atomic<bool> fits = true;
  const auto round_blocks = [&](std::int64_t first, std::int64_t last, int) {
    for (std::int64_t block = first; block < last; ++block) {
      const float scale = round_block(values + block * q4_terms, bytes + block * q4_bytes + 2);
      if (!(std::abs(scale) < 65504)) fits = false;
      store_element(bytes + block * q4_bytes, Float16(scale));
    }
  };
  run_chunks(rows * blocks, threads > 0 ? threads : max_threads, round_blocks,
             terms_between_polls / q4_terms);
  return fits ? result : Tensor();
}

Tensor smoothing_for(const Tensor& gain, const Tensor& bias) {
  std::vector<float> sizes(gain.numel());
  for (const Tensor& part : {gain, bias}) {
    if (!part.defined()) continue;
    const Tensor values = part.to(DType::float32).clone();
    std::ranges::transform(sizes, std::span(values.data<const float>(), sizes.size()), sizes.begin(),
                           [](float a, float b) { return std::hypot(a, b); });
  }
  if (!std::ranges::all_of(sizes, [](float size) { return std::isfinite(size); })) return {};
  std::vector<float> sorted = sizes;
  std::ranges::sort(sorted);
  const float median = sorted[sorted.size() / 2];
  // Beyond the upper bound, the weights of one channel would leave no codes for the others.
  constexpr float least_outlier = 1.5F, most_moved = 16;
  if (!std::isnormal(median) || sorted.back() < least_outlier * median) return {};
  Tensor factors = empty({gain.numel()}, DType::float32);
  std::ranges::transform(sizes, factors.data<float>(),
                         [&](float size) { return 1 / std::clamp(size / median, 1.0F, most_moved); });
  return factors;
}

std::optional<Codes> round_weights(const Tensor& matrix, const Coding& coding, int threads) {
  const std::int64_t rows = matrix.shape()[0], terms = matrix.shape()[1],
                     run = coding.scales_blocks ? coding.block : terms;
  Codes result{empty({rows, terms / coding.block, coding.block}, DType::int8),
               empty({rows, terms / run}, DType::float32)};
  auto* const codes = result.codes.data<std::int8_t>();
  auto* const scales = result.scales.data<float>();
  const auto* const bytes = static_cast<const std::byte*>(matrix.raw_data());
  std::atomic<bool> is_finite = true;
  const auto round_rows = [&](std::int64_t first, std::int64_t last, int) {
    std::vector<float> row(terms);
    for (std::int64_t r = first; r < last; ++r) {
      // A file's weights may be unaligned.
      std::memcpy(row.data(), bytes + r * terms * sizeof(float), terms * sizeof(float));
      if (coding.smoothing.defined())
        std::transform(row.begin(), row.end(), coding.smoothing.data<const float>(), row.begin(),
                       std::divides());
      if (coding.rotates) rotate(row, coding.block);
      for (std::int64_t start = 0; start < terms; start += run) {
        const std::int64_t at = r * terms + start;
        scales[at / run] = round_run(std::span(row).subspan(start, run), coding.paired_run, codes + at);
        if (!std::isfinite(scales[at / run])) is_finite = false;
      }
    }
  };
  run_chunks(rows, threads > 0 ? threads : max_threads, round_rows, terms_between_polls / terms + 1);
  return is_finite ? std::optional(result) : std::nullopt;
}

}  // namespace tensorkiln::quantise
