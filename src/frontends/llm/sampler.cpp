// Drawing a token from logits.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "tensorkiln/llm.h"

namespace tensorkiln::llm {
namespace {

/// A token that is e^30 times less likely than the best would never be drawn.
constexpr double negligible = -30;

struct Candidate {
  double weight;
  Token token;
};

bool is_likelier(const Candidate& a, const Candidate& b) {
  return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
}

double total_of(const std::vector<Candidate>& candidates) {
  return std::accumulate(candidates.begin(), candidates.end(), 0.0,
                         [](double sum, const Candidate& next) { return sum + next.weight; });
}

/// How many of the first candidates it takes to pass this weight.
std::size_t count_to_pass(const std::vector<Candidate>& candidates, double weight) {
  std::size_t count = 0;
  while (count < candidates.size() && weight >= 0) weight -= candidates[count++].weight;
  return count;
}

}  // namespace

Sampler::Sampler(const SamplingOptions& options)
    : options_(options), random_(options.seed ? *options.seed : std::random_device()()) {
  if (!(options.temperature >= 0) || std::isinf(options.temperature))
    fail(ErrorKind::value, "temperature is {}, expected a finite number of at least 0", options.temperature);
  if (options.top_k < 0) fail(ErrorKind::value, "top_k is {}, expected a count, or 0 for all", options.top_k);
  if (!(options.top_p >= 0 && options.top_p <= 1))
    fail(ErrorKind::value, "top_p is {}, expected from 0 to 1", options.top_p);
}

Token Sampler::operator()(const Tensor& logits) {
  if (logits.ndim() != 1 || logits.numel() == 0)
    fail(ErrorKind::value, "the logits must have one axis, which is not empty");
  const Tensor contiguous = logits.contiguous();
  const std::span values(contiguous.data<const float>(), contiguous.numel());
  float most = values[0];
  Token best = 0;
  for (Token token = 0; token < std::ssize(values) && !std::isnan(most); ++token) {
    if (!(values[token] <= most)) std::tie(most, best) = std::pair(values[token], token);
  }
  if (!std::isfinite(most))
    fail(ErrorKind::value, "the logits are not finite, so the model's weights may be damaged");
  if (options_.temperature == 0) return best;

  std::vector<Candidate> candidates;
  const double least = most + negligible * options_.temperature;
  for (Token token = 0; token < std::ssize(values); ++token) {
    if (values[token] >= least) candidates.push_back({values[token], token});
  }
  if (options_.top_k > 0 && options_.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + options_.top_k, is_likelier);
    candidates.resize(options_.top_k);
  }
  for (Candidate& candidate : candidates)
    candidate.weight = std::exp((candidate.weight - most) / options_.temperature);
  if (options_.top_p < 1) {
    // Those that are this light weigh less together than what is dropped, so they need no sorting.
    const double total = total_of(candidates),
                 light = std::min(1.0, (1 - options_.top_p) * total / static_cast<double>(candidates.size()));
    std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < light; });
    std::ranges::sort(candidates, is_likelier);
    candidates.resize(count_to_pass(candidates, options_.top_p * total));
  }
  const double uniform = static_cast<double>(random_() >> 11) * 0x1p-53;
  return candidates[count_to_pass(candidates, uniform * total_of(candidates)) - 1].token;
}

}  // namespace tensorkiln::llm
