#include "program/compile.h"

#include "base/error.h"
#include "compiler/device_kernels.h"
#include "compiler/pipeline.h"
#include "formats/kiln/capture.h"
#include "formats/kiln/kiln.h"
#include "formats/onnx/import.h"
#include "os/float_mode.h"
#include "os/mapped_files.h"
#include "program/program_source.h"

namespace tensorkiln {

namespace {

graph::Graph read_model(const api::Source& source) {
  if (const auto* path = std::get_if<std::filesystem::path>(&source)) {
    return api::is_kiln(*path) ? api::load_graph(*path) : onnx::import_file(path->string());
  }
  if (const auto* given = std::get_if<std::shared_ptr<const graph::Graph>>(&source)) return **given;
  // No owner is needed: the plan refers to none of the graph's memory.
  return onnx::import_bytes(std::get<std::span<const std::byte>>(source), nullptr);
}

}  // namespace

Program api::compile(const Source& source, const CompileOptions& options, const Progress& progress) {
  detail::check_threads(options.threads, "compile");
  const FloatMode mode;
  if (progress) progress("reading", 0, 1);
  return FileWatch().during([&] {
    graph::Graph graph = read_model(source);
    graph::manifest::remember_expressions(graph);
    compiler::Settings settings = settings_for(options);
    settings.progress = progress;
    FirstCompile first = compile_graph(graph, options, settings);
    const bool is_from_file = !std::holds_alternative<std::shared_ptr<const graph::Graph>>(source);
    return make_program(std::move(graph), std::move(first), {options, is_from_file});
  });
}

runtime::Report api::report_for_cuda(const Source& source, const CompileOptions& options, int architecture) {
  Target target = host_target();
  target.device = compiler::reference_gpu(architecture);
  const graph::Graph graph = read_model(source);
  const compiler::Settings settings{
      .disable = options.disable, .threads = options.threads, .cache = options.cache};
  return compiler::compile_for(graph::lower(graph, lower_options(options)), target, settings).report;
}

Program compile(const std::filesystem::path& path, const CompileOptions& options) {
  return api::compile(path, options, {});
}

Program compile(std::span<const std::byte> bytes, const CompileOptions& options) {
  return api::compile(bytes, options, {});
}

}  // namespace tensorkiln
