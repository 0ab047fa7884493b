#include "api/compile.h"

#include "api/program_state.h"
#include "compiler/compiler.h"
#include "core/error.h"
#include "graph/lower.h"
#include "onnx/import.h"

namespace tensorkiln {

namespace {

graph::LowerOptions lower_options(const CompileOptions& options) {
  graph::LowerOptions result{.shapes = options.shapes, .outputs = options.outputs};
  for (const auto& [name, range] : options.dims) result.dims[name] = {range.low, range.high};
  return result;
}

graph::Graph read_model(const api::Source& source) {
  if (const auto* path = std::get_if<std::filesystem::path>(&source)) {
    if (path->native().find('\0') != std::string::npos) {
      fail(ErrorKind::value, "compile: the path '{}' is followed by a null byte", path->c_str());
    }
    return onnx::import_file(path->string());
  }
  if (const auto* given = std::get_if<std::shared_ptr<const graph::Graph>>(&source)) return **given;
  // No owner is needed: the plan refers to none of the graph's memory.
  return onnx::import_bytes(std::get<std::span<const std::byte>>(source), nullptr);
}

}  // namespace

Program api::compile(const Source& source, const CompileOptions& options, const Progress& progress) {
  if (!options.device.is_cpu()) {
    fail(ErrorKind::unsupported, "compile: programs run on cpu only, not on {}", options.device.str());
  }
  if (options.threads < 0) {
    fail(ErrorKind::value, "compile: threads is {}, expected a count, or 0 for the whole pool",
         options.threads);
  }
  const graph::LowerOptions lowering = lower_options(options);

  if (progress) progress("reading", 0, 1);
  graph::Graph graph = read_model(source);
  compiler::Compiled compiled =
      compiler::compile(graph::lower(graph, lowering),
                        {.disable = options.disable, .threads = options.threads, .progress = progress});

  auto state = std::make_shared<detail::ProgramState>(std::move(compiled.plan), options.threads);
  state->metadata = std::move(graph.metadata);
  state->explanation = std::move(compiled.explanation);
  return Program(std::move(state));
}

Program compile(const std::filesystem::path& path, const CompileOptions& options) {
  return api::compile(path, options, {});
}

Program compile(std::span<const std::byte> bytes, const CompileOptions& options) {
  return api::compile(bytes, options, {});
}

}  // namespace tensorkiln
