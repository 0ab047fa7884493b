// Loading a model: from a checkpoint to a decoder, and from that to a plan.
#include "frontends/llm/model.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/compiler.h"
#include "compiler/plan_cache.h"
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

/// Its weights are still to pack.
runtime::SavedCode compile(Checkpoint checkpoint, DType cache, const LoadOptions& options) {
  const Config& config = checkpoint.config;
  Weights weights(std::move(checkpoint.tensors), options.precision == "int4", options.threads);
  const Decoder decoder = make_decoder(config, weights, cache, [&](std::int64_t layer) {
    if (options.progress) options.progress("reading layers", layer, config.layers);
  });
  weights.require_all_taken();
  graph::Graph graph = *api::graph_of(decoder.inputs, decoder.outputs);
  if (!options.precision.empty())
    quantise::apply_precision(graph, {.threads = options.threads, .precision = "int8"}, {}, options.progress);

  // A Program would also keep what it needs to save the graph. Flushing would scan the embeddings in every
  // run.
  compiler::Compiled compiled = compiler::compile(graph::lower(graph), {.disable = {"flushing"},
                                                                        .threads = options.threads,
                                                                        .cache = options.cache,
                                                                        .progress = options.progress,
                                                                        .defers_packing = true});
  runtime::SavedCode code{.plan = std::move(compiled.plan),
                          .packing = std::move(compiled.packing),
                          .report = std::move(compiled.report)};
  code.drop_packed();
  return code;
}

detail::ModelState load_state(Checkpoint checkpoint, const FileWatch& files, const LoadOptions& options) {
  const bool is_quantised =
      std::ranges::any_of(checkpoint.tensors, [](const auto& entry) { return !entry.second.format.empty(); });
  if (is_quantised && !options.precision.empty())
    fail(ErrorKind::value, "its weights are quantised already, so it takes no precision");
  // Beside quantised weights, rounding the cache to half the size changes next to nothing.
  const DType cache = is_quantised || !options.precision.empty() ? DType::float16 : DType::float32;

  runtime::SavedCode code;
  const auto make = [&] { return compile(checkpoint, cache, options); };
  const auto pack = [&](runtime::SavedCode made) {
    code = std::move(made);
    code.pack(options.threads);
  };
  // Weights that we have rounded are in no file.
  if (options.cache && options.precision.empty()) {
    compiler::with_cached_plan(files, choose_target(""), make, pack);
  } else {
    pack(make());
  }
  const Tensor embeddings = checkpoint.tensors.at("token_embd.weight").data;
  return {checkpoint.config,
          runtime::Executor(std::move(code.plan), options.threads),
          std::move(code.report),
          embeddings,
          cache,
          files.only_of(embeddings.raw_data())};
}

}  // namespace

Model load(const std::filesystem::path& source, const LoadOptions& options) {
  tensorkiln::detail::check_threads(options.threads, "load");
  if (!options.precision.empty() && options.precision != "int8" && options.precision != "int4")
    fail(ErrorKind::value, "load: precision is '{}', expected 'int8', 'int4' or none", options.precision);
  const FloatMode mode;
  FileWatch files;
  return Model(std::make_shared<detail::ModelState>(files.during(
      [&] { return naming(source, [&] { return load_state(read_checkpoint(source), files, options); }); })));
}

std::int64_t Model::vocabulary_size() const { return state_->vocabulary_size(); }
std::int64_t Model::context_length() const { return state_->config.context_length; }
const std::vector<Token>& Model::stop_tokens() const { return state_->config.stop_tokens; }
std::string Model::explain() const { return to_text(runtime::ProgramReport{state_->report, {}}); }

}  // namespace tensorkiln::llm
