// Language models, on token numbers. See docs/language-models.md.
//
//   const llm::Model model = llm::load("SmolLM2-360M-Instruct-Q4_0.gguf");
//   llm::Generation reply(model.session(), prompt, {.max_tokens = 100});
//   while (const auto token = reply.next()) ...
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "tensorkiln/profile.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln::llm {

using Token = std::int64_t;

namespace detail {
struct ModelState;
struct SessionState;
}  // namespace detail

struct LoadOptions {
  /// "int8" or "int4", for a checkpoint of floats. If it is empty, the weights are used as they are stored.
  std::string precision{};
  /// As in `CompileOptions`.
  int threads = 0;
  bool cache = true;
  /// Told, on the calling thread, that `done` of the `total` parts of a phase are finished. It may throw to
  /// cancel.
  std::function<void(std::string_view phase, std::int64_t done, std::int64_t total)> progress{};
};

/// A sequence of tokens, with its key-value cache. Copies of the handle share it, and take turns.
class TENSORKILN_API Session {
 public:
  explicit Session(std::shared_ptr<detail::SessionState> state) : state_(std::move(state)) {}

  /// Appends at least one token, and gives the float32 logits of the next. After an error, none is appended.
  Tensor feed(std::span<const Token> tokens) const;
  Tensor feed(std::initializer_list<Token> tokens) const { return feed(std::span(tokens)); }
  /// The same, but these become its only tokens. Those that it already starts with are not computed again.
  Tensor restart(std::span<const Token> tokens) const;
  /// Feeds the tokens, and gives a record of each kernel in place of the logits.
  std::vector<KernelProfile> profile(std::span<const Token> tokens) const;
  /// Keeps at most the first `length` tokens.
  void truncate(std::int64_t length) const;
  std::vector<Token> tokens() const;

 private:
  friend class Generation;
  std::shared_ptr<detail::SessionState> state_;
};

/// A compiled decoder and its weights. Copies of the handle share them, and so do all its sessions.
class TENSORKILN_API Model {
 public:
  explicit Model(std::shared_ptr<const detail::ModelState> state) : state_(std::move(state)) {}

  Session session() const;
  std::int64_t vocabulary_size() const;
  /// The most tokens that a session holds.
  std::int64_t context_length() const;
  /// Those that end a text or a turn.
  const std::vector<Token>& stop_tokens() const;
  /// As `Program::explain`.
  std::string explain() const;

 private:
  std::shared_ptr<const detail::ModelState> state_;
};

/// Loads a GGUF file, or a folder with `config.json` and safetensors files. The model goes on reading its
/// embeddings from the file, so overwriting that in place makes `feed` fail. Deleting or replacing it does no
/// harm.
TENSORKILN_API Model load(const std::filesystem::path& source, const LoadOptions& options = {});

struct SamplingOptions {
  double temperature = 0;  ///< With 0, the likeliest token is taken.
  std::int64_t top_k = 0;  ///< Only so many of the likeliest tokens are drawn from. 0 is all.
  double top_p = 1;        ///< Of those, only the fewest that have this share of the probability.
  std::optional<std::uint64_t> seed{};
};

class TENSORKILN_API Sampler {
 public:
  explicit Sampler(const SamplingOptions& options = {});
  /// Draws a token, from float32 logits of one axis.
  Token operator()(const Tensor& logits);

 private:
  SamplingOptions options_;
  std::mt19937_64 random_;
};

struct GenerationOptions {
  std::optional<std::int64_t> max_tokens{};
  SamplingOptions sampling{};
  std::vector<Token> stop_tokens{};  ///< Beside the model's own.
};

/// Continues a prompt, a token at a time. It restarts the session, and so reuses any prefix that is there.
class TENSORKILN_API Generation {
 public:
  Generation(Session session, std::vector<Token> prompt, GenerationOptions options = {});
  /// Nothing after `max_tokens`, or in place of a stop token. At the end of the context it throws.
  std::optional<Token> next();

 private:
  Session session_;
  std::vector<Token> tokens_;
  GenerationOptions options_;
  Sampler sampler_;
};

}  // namespace tensorkiln::llm
