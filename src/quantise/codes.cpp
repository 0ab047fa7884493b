#include "quantise/codes.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <vector>

#include "os/thread_pool.h"

namespace tensorkiln::quantise {
namespace {

/// The inverse of `expr::hadamard`, on each block. Every round pairs neighbours, and writes their sums and then
/// their differences, so it is one loop that vectorises.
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
  // Adding this rounds to an integer, which is left in the low bits.
  constexpr float rounder = 0x1.8p23F;
  const float* const source = values.data();
  for (std::size_t i = 0, count = values.size(); i < count; ++i)
    codes[i] = static_cast<std::int8_t>(std::bit_cast<std::int32_t>(source[i] * inverse + rounder));
  return scale;
}

}  // namespace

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
      if (coding.rotates) rotate(row, coding.block);
      for (std::int64_t start = 0; start < terms; start += run) {
        const std::int64_t at = r * terms + start;
        scales[at / run] = round_run(std::span(row).subspan(start, run), coding.paired_run, codes + at);
        if (!std::isfinite(scales[at / run])) is_finite = false;
      }
    }
  };
  constexpr std::int64_t terms_between_polls = 1 << 20;
  run_chunks(rows, threads > 0 ? threads : max_threads, round_rows, terms_between_polls / terms + 1);
  return is_finite ? std::optional(result) : std::nullopt;
}

}  // namespace tensorkiln::quantise
