// A folder that transformers saved, with the meanings and defaults that it gives to config.json.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/safetensors/safetensors.h"
#include "frontends/llm/checkpoint.h"
#include "frontends/llm/checks.h"

namespace tensorkiln::llm {
namespace {

/// A `model_type`, and its defaults. With 0 heads of keys or a head size of 0, those follow from the heads.
struct Family {
  std::string_view type;
  std::int64_t layers, width, heads, kv_heads, head_size, context_length, window;
  double epsilon;
};

constexpr auto families = std::to_array<Family>({
    {"llama", 32, 4096, 32, 0, 0, 2048, 0, 1e-6},
    {"mistral", 32, 4096, 32, 8, 0, 131072, 4096, 1e-6},
    {"qwen2", 32, 4096, 32, 32, 0, 32768, 4096, 1e-6},
    {"qwen3", 32, 4096, 32, 32, 128, 32768, 4096, 1e-6},
    {"gemma3_text", 26, 2304, 8, 4, 256, 131072, 4096, 1e-6},
    {"phi3", 32, 3072, 32, 0, 0, 4096, 0, 1e-5},
});

/// transformers' name for a module, and GGUF's.
using Names = std::pair<std::string_view, std::string_view>;
constexpr auto module_names = std::to_array<Names>({
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.qkv_proj", "attn_qkv"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
});

/// Empty for a tensor that a decoder of text has no use for.
std::string gguf_name(std::string_view name, bool is_gemma) {
  const auto skip = [&](std::string_view prefix) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  };
  for (const char* prefix : {"model.", "language_model.", "model."}) skip(prefix);
  if (name.starts_with("vision_tower.") || name.starts_with("multi_modal_projector.") ||
      name.ends_with("rotary_emb.inv_freq"))
    return "";
  std::string layer;
  if (name.starts_with("layers.")) {
    skip("layers.");
    const std::string_view number = name.substr(0, name.find('.') + 1);
    layer = "blk." + std::string(number);
    skip(number);
  }
  const std::string_view module = name.substr(0, name.rfind('.')), kind = name.substr(module.size());
  if (is_gemma && module == "post_attention_layernorm")
    return layer + "post_attention_norm" + std::string(kind);
  const auto* found = std::ranges::find(module_names, module, &Names::first);
  return layer + std::string(found != module_names.end() ? found->second : module) + std::string(kind);
}

/// `given` is `rope_parameters` or `rope_scaling`. Older files have some of its fields at the top level.
Rotary rotary_of(const Metadata& json, const Metadata& given, const Config& config, const char* base_key,
                 double base, bool is_phi) {
  const auto number = [&](const char* key, double otherwise) {
    return given.get<double>(key).value_or(otherwise);
  };
  const double share = number("partial_rotary_factor", json.get<double>("partial_rotary_factor").value_or(1));
  if (!(share > 0 && share <= 1) || (share < 1 && !is_phi))
    fail(ErrorKind::unsupported, "a partial_rotary_factor of {} is not supported", share);
  Rotary rotary(static_cast<std::int64_t>(static_cast<double>(config.head_size) * share),
                number("rope_theta", json.get<double>(base_key).value_or(base)));
  const std::string type =
      given.get<std::string>("rope_type").value_or(given.get<std::string>("type").value_or("default"));
  const auto context = static_cast<double>(config.context_length);
  const double original = json.get<double>("original_max_position_embeddings")
                              .value_or(number("original_max_position_embeddings", is_phi ? 4096 : context));
  if (!(original > 1 && original <= INT32_MAX) && type != "default")
    fail(ErrorKind::value, "'original_max_position_embeddings' is {}", original);
  const double factor = number("factor", context / original);

  if (type == "linear") {
    rotary.frequencies = rotary.divided(std::vector(rotary.frequencies.size(), factor));
  } else if (type == "llama3") {
    const double low = given.at<double>("low_freq_factor"), high = given.at<double>("high_freq_factor");
    std::vector<double> factors;
    for (const float frequency : rotary.frequencies) {
      const double turns = original * frequency / (2 * std::numbers::pi),
                   kept = turns < low    ? 0
                          : turns > high ? 1
                                         : (turns - low) / (high - low);
      factors.push_back(1 / ((1 - kept) / factor + kept));
    }
    rotary.frequencies = rotary.divided(factors);
  } else if (type == "longrope" || (is_phi && (type == "su" || type == "yarn"))) {
    rotary.long_frequencies = rotary.divided(given.at<std::vector<double>>("long_factor"));
    rotary.frequencies = rotary.divided(given.at<std::vector<double>>("short_factor"));
    rotary.long_after = static_cast<std::int64_t>(original);
    rotary.amplitude =
        number("attention_factor", factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(original)) : 1);
  } else if (type == "yarn") {
    rotary.stretch(factor, original, number("beta_fast", 32), number("beta_slow", 1),
                   given.get<bool>("truncate").value_or(true));
    const double above = number("mscale", 0), below = number("mscale_all_dim", 0),
                 gain = rotary.amplitude - 1;
    rotary.amplitude =
        number("attention_factor",
               above != 0 && below != 0 ? (1 + gain * above) / (1 + gain * below) : rotary.amplitude);
  } else if (type != "default" && type != "dynamic") {  // That one changes nothing within the context.
    fail(ErrorKind::unsupported, "the rotary scaling '{}' is not supported", type);
  }
  return rotary;
}

std::vector<std::int64_t> windows_of(const Metadata& json, const Family& family, std::int64_t layers) {
  const bool is_qwen = family.type.starts_with("qwen"), is_gemma = family.type.starts_with("gemma");
  std::int64_t window = json.fields().contains("sliding_window")
                            ? json.get<std::int64_t>("sliding_window").value_or(0)
                            : family.window;
  if (family.type == "llama" || (is_qwen && !json.get<bool>("use_sliding_window").value_or(false)))
    window = 0;
  std::vector<std::int64_t> windows;
  // Phi-3's layers are all alike, whatever this says.
  if (const auto kinds = json.get<std::vector<std::string>>("layer_types"); kinds && family.type != "phi3") {
    for (const std::string& kind : *kinds) {
      if (kind != "sliding_attention" && kind != "full_attention")
        fail(ErrorKind::unsupported, "layers of the type '{}' are not supported", kind);
      windows.push_back(kind == "sliding_attention" ? window : 0);
    }
    return windows;
  }
  const std::int64_t period = checked_size("sliding_window_pattern",
                                           json.get<std::int64_t>("sliding_window_pattern").value_or(6)),
                     first = is_qwen ? json.get<std::int64_t>("max_window_layers").value_or(28) : 0;
  for (std::int64_t i = 0; i < layers; ++i)
    windows.push_back(i < first || (is_gemma && (i + 1) % period == 0) ? 0 : window);
  return windows;
}

Metadata read_json(const std::filesystem::path& path) {
  return naming(path, [&] {
    const Bytes bytes = map_file(path, "a JSON file");
    return Metadata::from_json(bytes.view);
  });
}

std::set<std::string> weight_files(const std::filesystem::path& folder) {
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  std::error_code ignored;
  if (exists(folder / "model.safetensors", ignored)) return {"model.safetensors"};
  if (!exists(index, ignored))
    fail(ErrorKind::file_not_found,
         "it has neither model.safetensors nor an index of such files; pickled weights, as in "
         "pytorch_model.bin, are not read");
  const Metadata json = read_json(index);
  const Metadata* map = json.find("weight_map");
  if (map == nullptr) fail(ErrorKind::value, "its index has no 'weight_map'");
  std::set<std::string> files;
  for (const auto& [tensor, file] : map->fields()) {
    const std::string& name = *files.insert(map->at<std::string>(tensor)).first;
    if (name.find('/') != name.npos)
      fail(ErrorKind::value, "its index names '{}', which is not a file in the folder", name);
  }
  return files;
}

}  // namespace

Config config_of(const Metadata& whole) {
  const auto type = whole.at<std::string>("model_type");
  const Metadata* text = type == "gemma3" ? whole.find("text_config") : nullptr;
  const Metadata& json = text != nullptr ? *text : whole;
  const auto* family = std::ranges::find(families, type == "gemma3" ? "gemma3_text" : type, &Family::type);
  if (family == families.end())
    fail(ErrorKind::unsupported, "the architecture '{}' is not supported; {} are", type,
         join(families, ", ", &Family::type));
  for (const std::string& head :
       whole.get<std::vector<std::string>>("architectures").value_or(std::vector<std::string>())) {
    if (!head.ends_with("ForCausalLM") && !head.ends_with("ForConditionalGeneration"))
      fail(ErrorKind::unsupported, "the architecture '{}' is not supported: it does not predict tokens",
           head);
  }
  if (const Metadata* method = whole.find("quantization_config")) {
    fail(ErrorKind::unsupported,
         "weights quantised by '{}' are not supported; use the floats, or a GGUF file",
         method->get<std::string>("quant_method").value_or("quantization_config"));
  }
  if (json.get<bool>("use_bidirectional_attention").value_or(false))
    fail(ErrorKind::unsupported, "bidirectional attention is not supported");
  const auto size = [&](const char* key, std::int64_t otherwise, std::int64_t most = 1 << 24) {
    return checked_size(key, json.get<std::int64_t>(key).value_or(otherwise), most);
  };

  Config config{};
  config.layers = size("num_hidden_layers", family->layers, most_layers);
  config.width = size("hidden_size", family->width);
  config.heads = size("num_attention_heads", family->heads);
  config.kv_heads =
      size("num_key_value_heads", family->kv_heads == 0 || json.fields().contains("num_key_value_heads")
                                      ? config.heads
                                      : family->kv_heads);
  config.head_size = size(
      "head_dim", family->head_size == 0 ? config.width / config.heads : family->head_size, longest_head);
  config.context_length = size("max_position_embeddings", family->context_length, INT32_MAX);
  config.epsilon = json.get<double>("rms_norm_eps").value_or(family->epsilon);
  config.is_gemma = family->type == "gemma3_text";
  config.attention_scale =
      1 / std::sqrt(config.is_gemma ? json.get<double>("query_pre_attn_scalar").value_or(256)
                                    : static_cast<double>(config.head_size));
  config.windows = windows_of(json, *family, config.layers);
  config.normalises_heads = config.is_gemma || type == "qwen3";
  config.gain_offset = config.is_gemma ? 1 : 0;
  // transformers applies the cap only where Gemma has no vision tower.
  config.logit_cap = type == "gemma3_text" ? json.get<double>("final_logit_softcapping").value_or(0) : 0;
  config.may_tie_embeddings = json.get<bool>("tie_word_embeddings").value_or(config.is_gemma);
  config.stop_tokens = (whole.find("eos_token_id") != nullptr ? whole : json)
                           .get<std::vector<Token>>("eos_token_id")
                           .value_or(std::vector<Token>());

  const std::string usual = config.is_gemma ? "gelu_pytorch_tanh" : "silu";
  if (const auto activation =
          json.get<std::string>(config.is_gemma ? "hidden_activation" : "hidden_act").value_or(usual);
      activation != usual)
    fail(ErrorKind::unsupported, "the activation '{}' is not supported in this architecture", activation);

  const Metadata none;
  const auto part = [&](const Metadata& from, const char* key) -> const Metadata& {
    return from.find(key) != nullptr ? *from.find(key) : none;
  };
  const Metadata& parameters = part(json, "rope_parameters");
  const Metadata& global = !part(json, "rope_scaling").fields().empty() ? part(json, "rope_scaling")
                           : config.is_gemma                            ? part(parameters, "full_attention")
                                                                        : parameters;
  config.rotary = rotary_of(json, global, config, "rope_theta", config.is_gemma ? 1e6 : 1e4, type == "phi3");
  if (config.is_gemma)
    config.window_rotary =
        rotary_of(json, part(parameters, "sliding_attention"), config, "rope_local_base_freq", 1e4, false);
  config.check();
  return config;
}

void add_tensors(Checkpoint& checkpoint, StoredTensors tensors) {
  for (auto& [name, tensor] : tensors) {
    const std::string usual = gguf_name(name, checkpoint.config.is_gemma);
    if (!usual.empty() && !checkpoint.tensors.emplace(usual, std::move(tensor)).second)
      fail(ErrorKind::value, "it has the tensor '{}' twice", name);
  }
}

void check_config(const std::filesystem::path& path) {
  FileWatch().during([&] { return config_of(read_json(path)); });
}

Checkpoint read_folder(const std::filesystem::path& folder) {
  Checkpoint checkpoint{config_of(read_json(folder / "config.json")), {}};
  Config& config = checkpoint.config;
  if (std::error_code ignored; exists(folder / "generation_config.json", ignored)) {
    if (const auto stops =
            read_json(folder / "generation_config.json").get<std::vector<Token>>("eos_token_id"))
      config.stop_tokens = *stops;
  }
  for (const std::string& file : weight_files(folder)) {
    const std::filesystem::path path = folder / file;
    add_tensors(checkpoint,
                naming(path, [&] { return safetensors::read(map_file(path, "a safetensors file")); }));
  }
  return checkpoint;
}

}  // namespace tensorkiln::llm
