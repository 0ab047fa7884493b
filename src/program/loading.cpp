// `load` in the full library, which keeps the graph beside the code, and compiles it if the code is no use.
#include "base/error.h"
#include "compiler/pipeline.h"
#include "formats/kiln/kiln.h"
#include "os/float_mode.h"
#include "program/program_source.h"
#include "program/unpacking.h"
#include "runtime/load.h"

namespace tensorkiln::api {
namespace {

FirstCompile read_code(const runtime::ProgramFile& file, const graph::Graph& graph, int threads) {
  runtime::SavedCode code = file.code();
  FirstCompile first{.late = {.has_assumed = code.has_assumed, .defaults_taken = code.defaults_taken}};
  first.compiled.plan = runtime::take_plan(code, threads);
  first.compiled.report = std::move(code.report);
  first.compiled.weights = read_unpacking(code.unpacking, graph, first.compiled.plan.constants);
  return first;
}

Device saved_device(const runtime::ProgramNotes& notes) {
  try {
    return Device(notes.device);
  } catch (const Error& error) {
    fail(error.kind(), "it was saved for {}, so name another device to load it here: {}", notes.device,
         error.what());
  }
}

Program load_with_compiler(const runtime::ProgramFile& file, const LoadOptions& asked) {
  const runtime::ProgramNotes& notes = file.notes;
  CompileOptions options{.device = asked.device ? *asked.device : saved_device(notes),
                         .threads = asked.threads,
                         .cache = asked.cache,
                         .disable = notes.disable};
  std::erase_if(options.disable, [](const std::string& pass) { return !compiler::can_disable(pass); });

  const FloatMode mode;
  graph::Graph graph = graph_in(file.sections);
  // Code for a lesser CPU would run, but slower than the graph can.
  const bool has_best_code = file.obstacle(options.device).empty() && is_best_for_host(notes.target);
  FirstCompile first = has_best_code ? read_code(file, graph, options.threads)
                                     : compile_graph(graph, options, settings_for(options));
  return make_program(std::move(graph), std::move(first),
                      {options, notes.names_are_hints, notes.unused_inputs});
}

[[maybe_unused]] const bool is_offered = (runtime::set_loader(load_with_compiler), true);

}  // namespace
}  // namespace tensorkiln::api
