// What a decoder is built from, whichever kind of file it came in.
#pragma once

#include <filesystem>

#include "formats/gguf/gguf.h"
#include "tensorkiln/llm.h"

namespace tensorkiln::llm {

/// Rotary position embeddings: each pair of a head's first elements turns by its frequency times the
/// position.
struct Rotary {
  Rotary() = default;
  /// The frequencies fall from 1 towards 1 / base.
  Rotary(std::int64_t elements, double base);

  /// Divides each frequency by its own factor.
  std::vector<float> divided(const std::vector<double>& factors) const;
  /// YaRN: slows, by `factor`, the pairs that turn only a few times in the `original` context.
  void stretch(double factor, double original, double fast_turns = 32, double slow_turns = 1,
               bool truncates = true);

  double base = 0;
  std::vector<float> frequencies;
  /// LongRoPE: if there are any, a sequence of more than `long_after` tokens has these throughout.
  std::vector<float> long_frequencies;
  std::int64_t long_after = 0;
  double amplitude = 1;
};

struct Config {
  std::int64_t layers, width, heads, kv_heads, head_size, context_length;
  double epsilon;
  double attention_scale;
  std::vector<std::int64_t>
      windows{};  ///< For each layer, how many tokens one sees, itself included. 0 is all.
  Rotary rotary{};
  std::optional<Rotary> window_rotary{};  ///< For the layers with a window, if they have their own.
  bool pairs_neighbours = false;          ///< Otherwise element i turns with element i + half.
  bool normalises_heads = false;          ///< Queries and keys.
  /// Scales the embeddings, normalises after attention and the MLP too, and has GELU in the place of SiLU.
  bool is_gemma = false;
  double gain_offset = 0;  ///< Added to the weights of every norm.
  double logit_cap = 0;
  bool may_tie_embeddings = true;
  std::vector<Token> stop_tokens{};

  /// Throws unless the numbers make sense together.
  void check() const;
};

/// A size from a file, which must be positive and below 2^24.
std::int64_t checked_size(std::string_view key, std::int64_t size, std::int64_t most = 1 << 24);
inline constexpr std::int64_t most_layers = 512, longest_head = 4096;

struct Checkpoint {
  Config config;
  StoredTensors tensors;  ///< By their names in GGUF.
};

/// Runs `read`, and puts the path before the message of any error.
template <typename Read>
auto naming(const std::filesystem::path& path, Read read) {
  try {
    return read();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (message.find(path.string()) != message.npos) throw;
    throw Error(error.kind(), "'" + path.string() + "': " + error.what());
  }
}

// An architecture that is not supported is an error that names it.

/// For a header alone, the frequencies are left without the factors that tensors hold.
Config config_of(gguf::File& file);
/// From `config.json`.
Config config_of(const Metadata& json);

/// Adds tensors that have the names which transformers gives them.
void add_tensors(Checkpoint& checkpoint, StoredTensors tensors);

/// A file that is split is given by its first part.
Checkpoint read_gguf(const std::filesystem::path& path);
Checkpoint read_folder(const std::filesystem::path& folder);

}  // namespace tensorkiln::llm
