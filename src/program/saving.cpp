#include "program/saving.h"

#include <cstdio>

#include "base/error.h"
#include "compiler/pipeline.h"
#include "formats/kiln/kiln.h"
#include "program/pickle.h"
#include "program/unpacking.h"
#include "runtime/release.h"
#include "runtime/serialize.h"

namespace tensorkiln::api {
namespace {

runtime::SavedCode saved_code(const graph::Graph& graph, FirstCompile first) {
  compiler::Compiled& compiled = first.compiled;
  runtime::SavedCode code{.plan = std::move(compiled.plan),
                          .packing = std::move(compiled.packing),
                          .metadata = {graph.metadata.begin(), graph.metadata.end()},
                          .report = std::move(compiled.report),
                          .defaults_taken = std::move(first.late.defaults_taken),
                          .has_assumed = first.late.has_assumed};
  code.unpacking = write_unpacking(graph, compiled.weights, code.plan.constants);
  const Positions outputs(compiled.unfilled);
  for (Tensor& constant : code.plan.constants) {
    code.packed.push_back(outputs.find(constant));
    if (code.packed.back() >= 0) constant = {};
  }
  return code;
}

void warn(const SaveOptions& options, std::string_view reason) {
  const std::string message = fmt::format(
      "the file will hold no code, so it needs the compiler, and libtensorkiln_runtime will refuse it: {}",
      reason);
  if (options.warn) {
    options.warn(message);
  } else {
    std::fprintf(stderr, "tensorkiln: warning: %s\n", message.c_str());
  }
}

}  // namespace

std::vector<runtime::Section> program_sections(const graph::Graph& graph, const Request& request,
                                               const SaveOptions& options) {
  const Device device = request.options.device;
  const std::string target = choose_target(options.target).name;
  if (!device.is_cpu() && !options.target.empty())
    fail(ErrorKind::value, "save: the target '{}' is a CPU, but the program runs on {}", target,
         device.str());

  std::vector<runtime::Section> sections = graph_sections(graph, {});
  runtime::ProgramNotes notes{.device = device.str(),
                              .disable = request.options.disable,
                              .unused_inputs = request.unused_inputs,
                              .names_are_hints = request.names_are_hints};
  std::string code;
  if (device.is_cpu()) {
    compiler::Settings settings = settings_for(request.options);
    settings.target = options.target;
    settings.defers_packing = true;
    FirstCompile first = compile_graph(graph, request.options, settings);
    if (first.late.needs.empty()) {
      code = runtime::serialize(saved_code(graph, std::move(first)), sections.back());
      notes.release = release();
      notes.target = target;
    } else {
      notes.needs = "its structure depends on " + first.late.needs;
    }
  } else {
    notes.needs = "it runs on " + device.str();
  }

  sections.emplace_back(runtime::program_section, runtime::write_notes(notes));
  if (notes.needs.empty()) {
    sections.emplace_back(runtime::code_section, std::move(code));
  } else {
    warn(options, notes.needs);
  }
  return sections;
}

Pickle pickle(const Program& program) {
  const ProgramSource& source = ProgramSource::of(program);
  const CompileOptions& options = source.request().options;
  return {runtime::container_bytes(source.save({.warn = [](const std::string&) {}})),
          {.threads = options.threads, .cache = options.cache}};
}

}  // namespace tensorkiln::api
