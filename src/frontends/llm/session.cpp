// Sessions, their key-value caches, and generation.
#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "frontends/llm/model.h"
#include "runtime/profile.h"

namespace tensorkiln::llm {
namespace {

/// A longer prompt is fed in parts, whose activations stay in cache.
constexpr std::size_t most_tokens_at_once = 256;
constexpr std::int64_t least_capacity = 256;

}  // namespace

struct detail::SessionState {
  explicit SessionState(std::shared_ptr<const ModelState> given)
      : model(std::move(given)), files(model->files), caches(2 * model->config.layers) {}

  /// Makes the tokens the first `kept` ones and then `added`, and gives the logits.
  Tensor extend(std::size_t kept, std::span<const Token> added, runtime::Profile* profile = nullptr) {
    const Config& config = model->config;
    const auto total = static_cast<std::int64_t>(kept + added.size());
    if (added.empty()) fail(ErrorKind::value, "feed: there are no tokens");
    for (const Token token : added) {
      if (token < 0 || token >= model->vocabulary_size())
        fail(ErrorKind::index, "feed: the token {} is out of range for a vocabulary of {}", token,
             model->vocabulary_size());
    }
    if (total > config.context_length)
      fail(ErrorKind::value, "the context is full: the model takes {} tokens, and this would make {}",
           config.context_length, total);

    const bool wants_long = !config.rotary.long_frequencies.empty() && total > config.rotary.long_after;
    if (std::exchange(is_long, wants_long) != wants_long) cached = 0;
    cached = std::min(cached, kept);
    tokens.resize(kept);
    tokens.insert(tokens.end(), added.begin(), added.end());
    try {
      reserve(total);
      return files.during([&] {
        Tensor logits;
        while (cached < tokens.size())
          logits = run(std::min(tokens.size() - cached, most_tokens_at_once), profile);
        return logits;
      });
    } catch (...) {
      tokens.resize(kept);
      cached = std::min(cached, kept);
      throw;
    }
  }

  std::shared_ptr<const ModelState> model;
  std::mutex mutex;
  std::vector<Token> tokens;

 private:
  void reserve(std::int64_t total) {
    const Config& config = model->config;
    for (Tensor& cache : caches) {
      if (cache.defined() && cache.size(1) >= total) continue;
      const std::int64_t capacity = std::min(std::max(least_capacity, 2 * total), config.context_length);
      const Tensor larger = empty({config.kv_heads, capacity, config.head_size}, model->cache);
      const auto filled = static_cast<std::int64_t>(cached);
      if (filled > 0) larger.slice(1, 0, filled).copy_from(cache.slice(1, 0, filled));
      cache = larger;
    }
  }

  /// Computes so many more of the tokens.
  Tensor run(std::size_t count, runtime::Profile* profile) {
    const Rotary& rotary = model->config.rotary;
    const std::vector<float>& frequencies = is_long ? rotary.long_frequencies : rotary.frequencies;
    const auto before = static_cast<std::int64_t>(cached), after = static_cast<std::int64_t>(cached + count);
    std::vector<Tensor> inputs = {model->embeddings,
                                  from_blob(&tokens[cached], {after - before}, DType::int64),
                                  from_blob(frequencies.data(), {std::ssize(frequencies)}, DType::float32)};
    std::vector<Tensor> outputs(1);
    for (const Tensor& cache : caches) {
      inputs.push_back(cache.slice(1, 0, before));
      outputs.push_back(cache.slice(1, 0, after));
    }
    model->executor.run(inputs, outputs, profile);
    cached += count;
    // Each row that is looked up maps many pages around it.
    constexpr std::int64_t tokens_between_releases = 64;
    if (before / tokens_between_releases != after / tokens_between_releases)
      release_mapped_pages(model->embeddings.raw_data(), model->embeddings.nbytes());
    return outputs[0];
  }

  FileWatch files;
  std::vector<Tensor> caches;
  std::size_t cached = 0;  ///< The leading tokens whose keys and values are in them.
  bool is_long = false;    ///< Which frequencies turned those keys.
};

Session Model::session() const { return Session(std::make_shared<detail::SessionState>(state_)); }

Tensor Session::feed(std::span<const Token> tokens) const {
  const std::lock_guard lock(state_->mutex);
  return state_->extend(state_->tokens.size(), tokens);
}

Tensor Session::restart(std::span<const Token> tokens) const {
  const std::lock_guard lock(state_->mutex);
  // The last token is computed in any case, for its logits.
  const std::span start = tokens.first(tokens.empty() ? 0 : tokens.size() - 1);
  const std::size_t kept = std::ranges::mismatch(start, state_->tokens).in1 - start.begin();
  return state_->extend(kept, tokens.subspan(kept));
}

std::vector<KernelProfile> Session::profile(std::span<const Token> tokens) const {
  const std::lock_guard lock(state_->mutex);
  runtime::Profile profile;
  state_->extend(state_->tokens.size(), tokens, &profile);
  return std::move(profile).records();
}

void Session::truncate(std::int64_t length) const {
  if (length < 0) fail(ErrorKind::value, "truncate: the length is {}, expected at least 0", length);
  const std::lock_guard lock(state_->mutex);
  if (length < std::ssize(state_->tokens)) state_->tokens.resize(length);
}

std::vector<Token> Session::tokens() const {
  const std::lock_guard lock(state_->mutex);
  return state_->tokens;
}

Generation::Generation(Session session, std::vector<Token> prompt, GenerationOptions options)
    : session_(std::move(session)),
      tokens_(std::move(prompt)),
      options_(std::move(options)),
      sampler_(options_.sampling) {
  if (options_.max_tokens.value_or(0) < 0)
    fail(ErrorKind::value, "max_tokens is {}, expected at least 0", options_.max_tokens.value_or(0));
  if (tokens_.empty()) fail(ErrorKind::value, "the prompt has no tokens");
  std::ranges::copy(session_.state_->model->config.stop_tokens, std::back_inserter(options_.stop_tokens));
}

std::optional<Token> Generation::next() {
  if (options_.max_tokens == 0) return std::nullopt;
  const Token token = sampler_(session_.restart(tokens_));
  if (std::ranges::count(options_.stop_tokens, token) > 0) {
    options_.max_tokens = 0;
    return std::nullopt;
  }
  if (options_.max_tokens) --*options_.max_tokens;
  return tokens_.emplace_back(token);
}

}  // namespace tensorkiln::llm
