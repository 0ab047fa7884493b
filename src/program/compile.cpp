// Making a Program in the full library: from a model, or from a .kiln file.
#include "program/compile.h"

#include "base/error.h"
#include "compiler/device_kernels.h"
#include "compiler/pipeline.h"
#include "formats/formats.h"
#include "formats/kiln/capture.h"
#include "formats/kiln/kiln.h"
#include "formats/onnx/import.h"
#include "os/float_mode.h"
#include "os/mapped_files.h"
#include "program/variants.h"
#include "quantise/precision.h"
#include "quantise/sub_byte.h"

namespace tensorkiln {
namespace program {
namespace {

graph::Graph read_model(const Source& source, const onnx::Overrides& overrides = {}) {
  if (const auto* path = std::get_if<std::filesystem::path>(&source))
    return read_model_file(*path, nullptr, overrides);
  if (const auto* given = std::get_if<std::shared_ptr<const graph::Graph>>(&source)) return **given;
  // No owner is needed: the program refers to none of the graph's memory.
  return onnx::import_bytes(std::get<std::span<const std::byte>>(source), nullptr, overrides);
}

/// Gives the graph the plan's ports, and drops what its outputs do not need. Gives the inputs that it
/// dropped.
std::vector<std::string> narrow_to(const runtime::Plan& plan, const CompileOptions& options,
                                   graph::Graph& graph) {
  std::map<std::string, graph::Input> declared;
  for (const graph::Input& input : std::exchange(graph.inputs, {})) declared.emplace(input.desc.name, input);
  for (const auto& [desc, default_value] : plan.inputs) {
    const graph::Input input = declared.extract(desc.name).mapped();
    graph.inputs.push_back({.desc = desc,
                            .has_shape = input.has_shape || options.shapes.contains(desc.name),
                            .default_value = default_value.defined() ? input.default_value : Tensor()});
  }
  graph.outputs.clear();
  for (const TensorDesc& port : plan.outputs) graph.outputs.push_back(port.name);

  std::vector<graph::Operator> needed;
  std::unordered_set<std::string_view> read(graph.outputs.begin(), graph.outputs.end());
  for (const graph::Operator* op : graph::operators_for(graph, graph.outputs)) {
    needed.push_back(*op);
    for (const std::string_view name : graph::values_read(*op)) read.insert(name);
  }
  std::erase_if(graph.constants, [&](const auto& constant) { return !read.contains(constant.first); });
  graph.operators = std::move(needed);

  std::vector<std::string> dropped;
  dropped.reserve(declared.size());
  for (const auto& [name, input] : declared) dropped.push_back(name);
  return dropped;
}

/// The result depends on none of the graph's memory.
Program make_program(graph::Graph graph, runtime::SavedCode code, const CompileOptions& options,
                     const runtime::ProgramNotes& from) {
  auto state =
      std::make_shared<detail::ProgramState>(code,
                                             runtime::ProgramNotes{.needs = from.needs,
                                                                   .device = options.device.str(),
                                                                   .disable = options.disable,
                                                                   .unused_inputs = from.unused_inputs,
                                                                   .names_are_hints = from.names_are_hints},
                                             options.threads);
  state->recompiler =
      std::make_unique<const Variants>(*state, std::move(graph), std::move(code), settings_for(options));
  return Program(std::move(state));
}

Program compile_graph(graph::Graph graph, const CompileOptions& options, runtime::ProgramNotes notes,
                      const Progress& progress = {}) {
  compiler::KnownWeights known;
  replace_tensors(graph, [&](const Tensor& tensor) {
    Tensor weight = tensor.contiguous();
    known.ids.emplace(identity_of(weight), known.ids.size() + 1);
    return weight;
  });
  compiler::Settings settings = settings_for(options);
  settings.progress = progress;
  settings.weights = &known;
  runtime::SavedCode code = compile_code(graph, lower_options(options), settings, notes.needs);

  std::ranges::move(narrow_to(code.plan, options, graph), std::back_inserter(notes.unused_inputs));
  replace_tensors(graph, [&](const Tensor& weight) {
    code.graph_ids.push_back(known.ids.at(identity_of(weight)));
    return weight;
  });
  return make_program(std::move(graph), std::move(code), options, notes);
}

Device saved_device(const runtime::ProgramNotes& notes) {
  try {
    return Device(notes.device);
  } catch (const Error& error) {
    fail(error.kind(), "it was saved for {}, so name another device to load it here: {}", notes.device,
         error.what());
  }
}

/// Keeps the graph beside the code, and compiles it if the code is no use.
Program load_with_compiler(const runtime::ProgramFile& file, const LoadOptions& asked) {
  const runtime::ProgramNotes& notes = file.notes;
  CompileOptions options{.device = asked.device ? *asked.device : saved_device(notes),
                         .threads = asked.threads,
                         .cache = asked.cache,
                         .disable = notes.disable};
  std::erase_if(options.disable, [](const std::string& pass) { return !compiler::can_disable(pass); });

  const FloatMode mode;
  graph::Graph graph = kiln::graph_in(file.sections);
  // Code for a lesser CPU would run, but slower than the graph can.
  if (file.obstacle(options.device).empty() && is_best_for_host(notes.target, notes.has_dots))
    return make_program(std::move(graph), file.load_code(options.threads), options, notes);
  return compile_graph(std::move(graph), options,
                       {.unused_inputs = notes.unused_inputs, .names_are_hints = notes.names_are_hints});
}

[[maybe_unused]] const bool is_offered = (runtime::set_loader(load_with_compiler), true);

}  // namespace

Program compile(const Source& source, const CompileOptions& options, const Progress& progress,
                const onnx::Overrides& overrides) {
  detail::check_threads(options.threads, "compile");
  const FloatMode mode;
  if (progress) progress("reading", 0, 1);
  return FileWatch().during([&] {
    graph::Graph graph = read_model(source, overrides);
    kiln::remember_expressions(graph);
    quantise::pack_sub_byte_weights(graph, lower_options(options));
    quantise::apply_precision(graph, options, lower_options(options), progress);
    // Exporters often give one name to sizes that may differ.
    const bool is_from_file = !std::holds_alternative<std::shared_ptr<const graph::Graph>>(source);
    return compile_graph(std::move(graph), options, {.names_are_hints = is_from_file}, progress);
  });
}

runtime::Report report_for_cuda(const Source& source, const CompileOptions& options, int architecture) {
  Target target = host_target();
  target.device = compiler::reference_gpu(architecture);
  const graph::Graph graph = read_model(source);
  const compiler::Settings settings{
      .disable = options.disable, .threads = options.threads, .cache = options.cache};
  return compiler::compile_for(graph::lower(graph, lower_options(options)), target, settings).report;
}

LoadOptions pickle(const Program& program, FunctionRef<char*(std::size_t)> allocate) {
  const Variants& variants = Variants::of(program);
  runtime::write_container(allocate, variants.save({.warn = [](const std::string&) {}}));
  return {.threads = variants.settings().threads, .cache = variants.settings().cache};
}

graph::Graph unpacked_graph(const Program& program) {
  graph::Graph graph = Variants::of(program).store().snapshot().graph;
  replace_tensors(graph, [](const Tensor& weight) {
    weight.synchronize();
    return weight;
  });
  return graph;
}

}  // namespace program

Program compile(const std::filesystem::path& path, const CompileOptions& options) {
  return program::compile(path, options, {});
}

Program compile(std::span<const std::byte> bytes, const CompileOptions& options) {
  return program::compile(bytes, options, {});
}

}  // namespace tensorkiln
