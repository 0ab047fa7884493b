// Loading a model: from a checkpoint to a decoder, and from that to a plan.
#include "frontends/llm/model.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/compiler.h"
#include "frontends/llm/decoder.h"
#include "frontends/te/handles.h"
#include "lower/lower.h"
#include "os/float_mode.h"
#include "quantise/precision.h"
#include "runtime/program_state.h"

namespace tensorkiln::llm {
namespace {

Checkpoint read_checkpoint(const std::filesystem::path& source) {
  std::error_code ignored;
  return is_directory(source, ignored) ? read_folder(source) : read_gguf(source);
}

detail::ModelState compile(Checkpoint checkpoint, const LoadOptions& options) {
  const Config& config = checkpoint.config;
  const bool is_quantised = std::ranges::any_of(checkpoint.tensors, [](const auto& entry) { return !entry.second.format.empty(); });
  if (is_quantised && !options.precision.empty()) fail(ErrorKind::value, "its weights are quantised already, so it takes no precision");
  // Beside quantised weights, rounding the cache to half the size changes next to nothing.
  const DType cache = is_quantised || !options.precision.empty() ? DType::float16 : DType::float32;

  Weights weights(std::move(checkpoint.tensors), options.precision == "int4", options.threads);
  const Decoder decoder = make_decoder(config, weights, cache, [&](std::int64_t layer) {
    if (options.progress) options.progress("reading layers", layer, config.layers);
  });
  weights.require_all_taken();
  graph::Graph graph = *api::graph_of(decoder.inputs, decoder.outputs);
  if (!options.precision.empty()) quantise::apply_precision(graph, {.threads = options.threads, .precision = "int8"}, {}, options.progress);

  // A Program would also keep what it needs to save the graph. Flushing would scan the embeddings in every run.
  compiler::Compiled compiled = compiler::compile(
      graph::lower(graph), {.disable = {"flushing"}, .threads = options.threads, .cache = options.cache, .progress = options.progress});
  return {config, runtime::Executor(std::move(compiled.plan), options.threads), std::move(compiled.report), decoder.embeddings, cache, {}};
}

}  // namespace

Model load(const std::filesystem::path& source, const LoadOptions& options) {
  tensorkiln::detail::check_threads(options.threads, "load");
  if (!options.precision.empty() && options.precision != "int8" && options.precision != "int4")
    fail(ErrorKind::value, "load: precision is '{}', expected 'int8', 'int4' or none", options.precision);
  const FloatMode mode;
  FileWatch files;
  auto state = std::make_shared<detail::ModelState>(
      files.during([&] { return naming(source, [&] { return compile(read_checkpoint(source), options); }); }));
  state->files = std::move(files);
  return Model(std::move(state));
}

std::int64_t Model::vocabulary_size() const { return state_->vocabulary_size(); }
std::int64_t Model::context_length() const { return state_->config.context_length; }
const std::vector<Token>& Model::stop_tokens() const { return state_->config.stop_tokens; }
std::string Model::explain() const { return to_text(runtime::ProgramReport{state_->report, {}}); }

}  // namespace tensorkiln::llm
