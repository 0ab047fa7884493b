#include "frontends/llm/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace tensorkiln::llm {

std::int64_t checked_size(std::string_view key, std::int64_t size, std::int64_t most) {
  if (size < 1 || size > most) fail(ErrorKind::value, "'{}' is {}, expected from 1 to {}", key, size, most);
  return size;
}

// The roundings to float32 are those of transformers, since a late position magnifies any other.
Rotary::Rotary(std::int64_t elements, double given) : base(given) {
  if (checked_size("the rotated part of a head", elements, longest_head) % 2 != 0)
    fail(ErrorKind::value, "{} elements of a head cannot be rotated in pairs", elements);
  if (!(base > 1 && base < 1e30)) fail(ErrorKind::value, "the base of the rotary frequencies is {}", base);
  for (std::int64_t i = 0; i < elements; i += 2)
    frequencies.push_back(
        1 / std::pow(static_cast<float>(base), static_cast<float>(i) / static_cast<float>(elements)));
}

std::vector<float> Rotary::divided(const std::vector<double>& factors) const {
  if (factors.size() != frequencies.size())
    fail(ErrorKind::value, "there are {} rotary factors for {} frequencies", factors.size(),
         frequencies.size());
  std::vector<float> result = frequencies;
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (!(factors[i] > 1e-9 && factors[i] < 1e30))
      fail(ErrorKind::value, "a rotary factor is {}", factors[i]);
    result[i] /= static_cast<float>(factors[i]);
  }
  return result;
}

void Rotary::stretch(double factor, double original, double fast_turns, double slow_turns, bool truncates) {
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(original / (turns * 2 * std::numbers::pi)) / std::log(base);
  };
  const double fast = pair_that_turns(fast_turns), slow = pair_that_turns(slow_turns);
  const double low = std::max(truncates ? std::floor(fast) : fast, 0.0),
               high = std::min(truncates ? std::ceil(slow) : slow, 2 * pairs - 1);
  std::vector<double> factors(frequencies.size());
  for (std::size_t i = 0; i < factors.size(); ++i) {
    const double slowed =
        std::clamp((static_cast<double>(i) - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
    factors[i] = 1 / (slowed / factor + 1 - slowed);
  }
  frequencies = divided(factors);
  amplitude = factor > 1 ? 1 + 0.1 * std::log(factor) : 1;
}

void Config::check() const {
  if (heads % kv_heads != 0)
    fail(ErrorKind::value, "its {} heads cannot share {} heads of keys evenly", heads, kv_heads);
  for (const Rotary& each : {rotary, window_rotary.value_or(rotary)}) {
    if (2 * std::ssize(each.frequencies) > head_size)
      fail(ErrorKind::value, "more than a head's {} elements are to be rotated", head_size);
  }
  if (std::ssize(windows) != layers)
    fail(ErrorKind::value, "it has {} layers, but gives the kinds of {}", layers, windows.size());
  for (const std::int64_t window : windows) {
    if (window != 0) checked_size("the sliding window", window, INT32_MAX);
  }
  for (const double number : {epsilon, attention_scale, logit_cap, rotary.amplitude}) {
    if (!(number >= 0 && number < 1e30)) fail(ErrorKind::value, "an epsilon, a scale or a cap is {}", number);
  }
}

}  // namespace tensorkiln::llm
