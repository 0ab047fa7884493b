// GGUF's keys, with the meanings that llama.cpp gives them.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "frontends/llm/checkpoint.h"
#include "frontends/llm/checks.h"

namespace tensorkiln::llm {
namespace {

/// Mistral's is "llama".
constexpr auto architectures = std::to_array<std::string_view>({"llama", "qwen2", "qwen3", "gemma3", "phi3"});
/// Files often name only one of the tokens that end a turn.
constexpr auto ends_of_turn =
    std::to_array<std::string_view>({"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>",
                                     "<|endoftext|>", "<|end_of_text|>"});

/// Removes the tensor. With no data, every factor is 1.
std::optional<std::vector<double>> take_factors(StoredTensors& tensors, const std::string& name,
                                                std::size_t count) {
  const auto entry = tensors.extract(name);
  if (!entry) return std::nullopt;
  const StoredTensor& tensor = entry.mapped();
  if (!tensor.data.defined()) return std::vector<double>(count, 1);
  if (!tensor.format.empty() || std::cmp_not_equal(tensor.data.numel(), count))
    fail(ErrorKind::value, "'{}' must be {} floats", name, count);
  const Tensor values = tensor.data.to(DType::float64);
  return std::vector(values.data<const double>(), values.data<const double>() + count);
}

Rotary rotary_of(gguf::File& file, const std::string& prefix, const Config& config) {
  const Metadata& keys = file.metadata;
  Rotary rotary(keys.get<std::int64_t>(prefix + "dimension_count").value_or(config.head_size),
                keys.get<double>(prefix + "freq_base").value_or(10000));
  const std::size_t pairs = rotary.frequencies.size();
  const std::string scaling = keys.get<std::string>(prefix + "scaling.type").value_or("linear");
  const double factor = keys.get<double>(prefix + "scaling.factor")
                            .value_or(keys.get<double>(prefix + "scale_linear").value_or(0));
  rotary.long_after =
      keys.get<std::int64_t>(prefix + "scaling.original_context_length").value_or(config.context_length);
  if (scaling != "none" && scaling != "linear" && scaling != "yarn" && scaling != "longrope")
    fail(ErrorKind::unsupported, "the rotary scaling '{}' is not supported", scaling);
  if (scaling == "linear" && factor != 0) rotary.frequencies = rotary.divided(std::vector(pairs, factor));
  if (scaling == "yarn" && factor != 0) {
    rotary.stretch(factor, static_cast<double>(rotary.long_after),
                   keys.get<double>(prefix + "scaling.yarn_beta_fast").value_or(32),
                   keys.get<double>(prefix + "scaling.yarn_beta_slow").value_or(1));
  }
  rotary.amplitude *= keys.get<double>(prefix + "scaling.attn_factor").value_or(1);
  if (const auto factors = take_factors(file.tensors, "rope_factors_long.weight", pairs))
    rotary.long_frequencies = rotary.divided(*factors);
  for (const char* name : {"rope_freqs.weight", "rope_factors_short.weight"}) {
    if (const auto factors = take_factors(file.tensors, name, pairs))
      rotary.frequencies = rotary.divided(*factors);
  }
  return rotary;
}

/// Gemma's: all but every sixth layer have the window, unless the file has another period or a list.
std::vector<std::int64_t> windows_of(const Metadata& keys, const std::string& prefix, std::int64_t layers) {
  const std::string key = prefix + "attention.sliding_window";
  std::vector<std::int64_t> windows(layers, keys.get<std::int64_t>(key).value_or(0));
  const Metadata* pattern = keys.find(key + "_pattern");
  const auto* flags = pattern != nullptr ? std::get_if<Metadata::List>(&pattern->value()) : nullptr;
  const std::int64_t period = flags != nullptr ? 0 : keys.get<std::int64_t>(key + "_pattern").value_or(6);
  for (std::int64_t i = 0; i < layers; ++i) {
    const bool* flag =
        flags != nullptr && i < std::ssize(*flags) ? std::get_if<bool>(&(*flags)[i].value()) : nullptr;
    if (flags != nullptr && flag == nullptr)
      fail(ErrorKind::value, "'{}_pattern' must have a flag for each layer", key);
    if (flag != nullptr ? !*flag : period > 0 && (i + 1) % period == 0) windows[i] = 0;
  }
  return windows;
}

std::vector<Token> stop_tokens_of(const Metadata& keys) {
  std::vector<Token> stops;
  for (const char* kind : {"eos", "eot", "eom"}) {
    if (const auto token = keys.get<Token>(fmt::format("tokenizer.ggml.{}_token_id", kind)))
      stops.push_back(*token);
  }
  const std::vector tokens =
      keys.get<std::vector<std::string>>("tokenizer.ggml.tokens").value_or(std::vector<std::string>());
  for (Token token = 0; token < std::ssize(tokens); ++token) {
    if (std::ranges::count(ends_of_turn, tokens[token]) > 0) stops.push_back(token);
  }
  return stops;
}

gguf::File read_part(const std::filesystem::path& path) {
  return naming(path, [&] {
    const Bytes bytes = map_file(path, "a GGUF file");
    gguf::File file = gguf::read(bytes);
    release_mapped_pages(bytes.view.data(), std::ssize(bytes.view));
    return file;
  });
}

}  // namespace

Config config_of(gguf::File& file) {
  const Metadata& keys = file.metadata;
  const auto architecture = keys.at<std::string>("general.architecture");
  if (std::ranges::count(architectures, architecture) == 0)
    fail(ErrorKind::unsupported, "the architecture '{}' is not supported; {} are", architecture,
         join(architectures));
  const std::string prefix = architecture + ".";
  if (keys.get<std::int64_t>(prefix + "expert_count").value_or(0) > 0)
    fail(ErrorKind::unsupported, "a mixture of experts is not supported");
  const auto size = [&](const char* key, std::optional<std::int64_t> otherwise = {},
                        std::int64_t most = 1 << 24) {
    return checked_size(prefix + key,
                        otherwise ? keys.get<std::int64_t>(prefix + key).value_or(*otherwise)
                                  : keys.at<std::int64_t>(prefix + key),
                        most);
  };

  Config config{};
  config.layers = size("block_count", {}, most_layers);
  config.width = size("embedding_length");
  config.heads = size("attention.head_count");
  config.kv_heads = size("attention.head_count_kv", config.heads);
  config.head_size = size("attention.key_length", config.width / config.heads, longest_head);
  config.context_length = size("context_length", {}, INT32_MAX);
  config.epsilon = keys.at<double>(prefix + "attention.layer_norm_rms_epsilon");
  config.is_gemma = architecture == "gemma3";
  // No key says so, but Gemma 3 27B, which has this many layers, scales its scores by another size.
  const std::int64_t scaled_by =
      config.is_gemma && config.layers == 62 ? config.width / config.heads : config.head_size;
  config.attention_scale =
      keys.get<double>(prefix + "attention.scale").value_or(1 / std::sqrt(static_cast<double>(scaled_by)));
  // Converters wrote windows for Phi-3 that its models do not have, so llama.cpp heeds none but Gemma's.
  config.windows =
      config.is_gemma ? windows_of(keys, prefix, config.layers) : std::vector<std::int64_t>(config.layers);
  config.rotary = rotary_of(file, prefix + "rope.", config);
  if (config.is_gemma)
    config.window_rotary =
        Rotary(config.head_size, keys.get<double>(prefix + "rope.freq_base_swa").value_or(10000));
  config.pairs_neighbours = architecture == "llama";
  config.normalises_heads = config.is_gemma || architecture == "qwen3";
  config.logit_cap = keys.get<double>(prefix + "final_logit_softcapping").value_or(0);
  config.stop_tokens = stop_tokens_of(keys);
  config.check();
  return config;
}

std::optional<Metadata> gguf_metadata_in(std::string_view start) {
  std::optional<gguf::File> file = gguf::read_header(start);
  if (!file) return std::nullopt;
  config_of(*file);
  return std::move(file->metadata);
}

Metadata gguf_metadata(const std::filesystem::path& path) {
  return FileWatch().during([&] { return read_part(path).metadata; });
}

Checkpoint read_gguf(const std::filesystem::path& path) {
  gguf::File file = read_part(path);
  if (const std::int64_t parts = file.metadata.get<std::int64_t>("split.count").value_or(0); parts > 1) {
    const auto suffix = [&](std::int64_t part) { return fmt::format("-{:05}-of-{:05}.gguf", part, parts); };
    const std::string name = path.string();
    if (!name.ends_with(suffix(1)))
      fail(ErrorKind::value, "it is one of {} parts: give the one whose name ends in '{}'", parts, suffix(1));
    for (std::int64_t part = 2; part <= parts; ++part)
      file.tensors.merge(read_part(name.substr(0, name.size() - suffix(1).size()) + suffix(part)).tensors);
  }
  Config config = config_of(file);
  return {std::move(config), std::move(file.tensors)};
}

}  // namespace tensorkiln::llm
