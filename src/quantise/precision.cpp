#include "quantise/precision.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/unaligned.h"
#include "expr/compute.h"
#include "ops/dtype_codes.h"
#include "os/mapped_files.h"
#include "quantise/calibration.h"
#include "quantise/codes.h"
#include "quantise/replacement.h"

namespace tensorkiln::quantise {
namespace {

/// A table has a scale for each block of this many elements, where they divide its rows. One that is also
/// multiplied by has longer blocks, which cost its product less.
constexpr std::int64_t table_block = 32, tied_block = 64;
/// A smaller share of the weights is not worth the error, unless its product gets faster.
constexpr double least_share = 0.02;

bool wants_fixed_range(const Layer& layer) {
  const auto is_visible = [](const Layer::Product& product) { return product.activations.defined(); };
  return layer.gains_fixed && !layer.is_looked_up && std::ranges::all_of(layer.products, is_visible);
}

/// Whether a table is like learnt embeddings. Whole numbers may be indices, and a mask's large numbers would
/// round all others to zero.
bool survives_rounding(const Tensor& table, const Tensor& codes) {
  constexpr double most_lost = 0.08;
  const auto* rounded = codes.data<const std::int8_t>();
  const std::int64_t step = table.numel() >> 16 | 1;
  std::int64_t nonzero = 0, lost = 0, fractions = 0;
  for (std::int64_t i = 0; i < table.numel(); i += step) {
    const auto value = load_element<float>(table.raw_data(), i);
    nonzero += value != 0 ? 1 : 0;
    lost += value != 0 && rounded[i] == 0 ? 1 : 0;
    fractions += value != std::trunc(value) ? 1 : 0;
  }
  return fractions > 0 && static_cast<double>(lost) <= most_lost * static_cast<double>(nonzero);
}

/// Some exporters write every weight as a `Constant` node.
void take_constant_nodes(graph::Graph& graph) {
  std::erase_if(graph.operators, [&](const graph::Operator& op) {
    const auto value = op.attributes.find("value");
    const bool has_tensor = op.definition->type == "Constant" && op.definition->domain.empty() &&
                            op.attributes.size() == 1 && op.outputs.size() == 1 &&
                            value != op.attributes.end() && value->second.get_if<Tensor>() != nullptr;
    return has_tensor && graph.constants.emplace(op.outputs[0].name, *value->second.get_if<Tensor>()).second;
  });
}

/// By the gain that they come from. Layers that share one then share their rounded activations.
using Smoothings = std::map<MemoryIdentity, Tensor>;

std::optional<Replacement> replace(const Layer& layer, const std::optional<Range>& range, double all_elements,
                                   Smoothings& smoothings, const CompileOptions& options) {
  const bool has_integers = options.device.is_cpu() && (range || layer.gains_measured);
  if (!has_integers && static_cast<double>(layer.size()) < least_share * all_elements) return std::nullopt;
  const Tensor weight = layer.weight->data();
  Coding coding{.block = layer.terms};
  if (layer.is_looked_up) {
    const std::int64_t block = has_integers ? tied_block : table_block;
    if (layer.terms % block == 0) coding = {.block = block, .scales_blocks = true};
  } else if (has_integers) {
    coding.paired_run = weight.shape()[layer.order.back()];
    coding.rotates = layer.rotation > 1;
    if (coding.rotates) coding.block = layer.rotation;
    if (coding.rotates && layer.gain.defined())
      coding.smoothing =
          smoothings.emplace(identity_of(layer.gain), smoothing_for(layer.gain, layer.bias)).first->second;
  }
  const Tensor matrix = weight.permute(layer.order).to(DType::float32).contiguous();
  auto codes = round_weights(matrix.reshape({layer.rows, layer.terms}), coding, options.threads);
  const bool suits = codes && (!layer.products.empty() || survives_rounding(matrix, codes->codes));
  release_mapped_pages(weight.raw_data(), weight.nbytes());
  if (!codes || !suits) return std::nullopt;

  Attributes attributes{{"shape", std::vector(weight.shape().begin(), weight.shape().end())},
                        {"order", layer.order},
                        {"output_dtype", ops::onnx_code_of(weight.dtype())},
                        {"rotated", coding.rotates}};
  if (has_integers) attributes["activations"] = range ? "fixed" : coding.scales_blocks ? "blocks" : "rows";
  if (range) attributes.insert({{"low", range->low}, {"high", range->high}});
  std::vector<Tensor> inputs = {codes->codes, codes->scales};
  if (coding.smoothing.defined()) inputs.push_back(coding.smoothing);
  return Replacement{layer.weight.shape(), "QuantizedWeights", std::move(attributes), std::move(inputs)};
}

expr::Tensor formula_of(const Replacement& replacement) {
  expr::Function unused;
  graph::ShapeEnv shape_env(unused);
  expr::Tensors inputs;
  for (const Tensor& input : replacement.inputs) inputs.push_back(expr::constant(input, "coded"));
  return graph::apply_operator(replacement.as_operator(), inputs, 1, shape_env)[0];
}

}  // namespace

void apply_precision(graph::Graph& graph, const CompileOptions& options, const graph::LowerOptions& lowering,
                     const Progress& progress) {
  if (options.precision.empty()) {
    if (options.calibration) fail(ErrorKind::value, "compile: calibration needs precision='int8'");
    return;
  }
  if (options.precision != "int8")
    fail(ErrorKind::value, "compile: precision is '{}', expected 'int8' or none", options.precision);
  take_constant_nodes(graph);
  // Weights are known by their memory, so lowering must not have to copy them.
  for (auto& [name, weight] : graph.constants) weight = weight.contiguous();
  graph::Specialisation specialisation{.takes_defaults = true};
  const expr::Function function = graph::lower(graph, lowering, specialisation);
  if (!specialisation.needs.empty()) {
    fail(ErrorKind::unsupported,
         "compile: precision='int8' needs the model's structure before it runs, and that depends on {}",
         specialisation.needs);
  }
  const std::vector<Layer> layers = find_layers(function);

  const compiler::Settings settings{.threads = options.threads, .cache = options.cache, .progress = progress};
  std::vector<bool> is_fixed(layers.size());
  Observations observations;
  if (options.calibration) {
    for (std::size_t i = 0; i < layers.size(); ++i) is_fixed[i] = wants_fixed_range(layers[i]);
    observations = observe(function, layers, is_fixed, options.calibration, settings);
  }

  double all_elements = 0;
  for (const Layer& layer : layers) all_elements += static_cast<double>(layer.size());
  Replacements replacements;
  Smoothings smoothings;
  expr::Tensors formulas(layers.size());
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (progress) progress("quantising", static_cast<std::int64_t>(i), std::ssize(layers));
    // A range that was empty or not finite says nothing of other inputs.
    const Range range = is_fixed[i] ? observations.ranges[i] : Range();
    const bool has_range = options.device.is_cpu() && std::isnormal(range.high - range.low);
    auto replacement = replace(layers[i], has_range ? std::optional(range) : std::nullopt, all_elements,
                               smoothings, options);
    if (!replacement) continue;
    if (options.calibration && !layers[i].is_looked_up) formulas[i] = formula_of(*replacement);
    replacements.emplace(identity_of(layers[i].weight->data()), std::move(*replacement));
  }
  if (options.calibration) {
    const std::vector<bool> is_kept = find_sensitive(function, layers, formulas, observations, settings);
    for (std::size_t i = 0; i < layers.size(); ++i) {
      if (is_kept[i]) replacements.erase(identity_of(layers[i].weight->data()));
    }
  }
  replace_weights(graph, replacements);
}

}  // namespace tensorkiln::quantise
