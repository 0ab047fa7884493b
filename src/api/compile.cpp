#include "api/compile.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "api/interruption.h"
#include "api/kiln.h"
#include "api/port_descs.h"
#include "api/program_state.h"
#include "compiler/device_kernels.h"
#include "compiler/pipeline.h"
#include "core/error.h"
#include "core/float_mode.h"
#include "expr/compute.h"
#include "graph/lower.h"
#include "graph/order.h"
#include "onnx/import.h"
#include "runtime/container.h"
#include "runtime/run.h"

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
    return api::is_kiln(*path) ? api::load_graph(*path) : onnx::import_file(path->string());
  }
  if (const auto* given = std::get_if<std::shared_ptr<const graph::Graph>>(&source)) return **given;
  // No owner is needed: the plan refers to none of the graph's memory.
  const auto bytes = std::get<std::span<const std::byte>>(source);
  const std::string_view view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return runtime::starts_like_a_container(view) ? api::load_graph({view}, "the model's data")
                                                : onnx::import_bytes(bytes, nullptr);
}

/// What the graph's operators say of these values, which may be nothing but their names.
std::vector<TensorDesc> declared_outputs(const graph::Graph& graph, std::span<const std::string> names) {
  std::unordered_map<std::string_view, TensorDesc> declared;
  for (const graph::Input& input : graph.inputs) declared.emplace(input.desc.name, input.desc);
  for (const graph::Operator& op : graph.operators) {
    for (const TensorDesc& output : op.outputs) declared.emplace(output.name, output);
  }
  std::vector<TensorDesc> outputs;
  for (const std::string& name : names) outputs.emplace_back(declared[name]).name = name;
  return outputs;
}

/// Gives the graph the plan's ports, and drops what its outputs do not need.
void narrow_to(const runtime::Plan& plan, const CompileOptions& options, graph::Graph& graph) {
  std::unordered_map<std::string, graph::Input> declared;
  for (const graph::Input& input : std::exchange(graph.inputs, {})) declared.emplace(input.desc.name, input);
  for (const runtime::Plan::Input& port : plan.inputs) {
    const bool has_shape = declared.at(port.desc.name).has_shape || options.shapes.contains(port.desc.name);
    graph.inputs.push_back({.desc = port.desc, .has_shape = has_shape, .fallback = port.fallback});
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
}

}  // namespace

Program api::compile(const Source& source, const CompileOptions& options, const Progress& progress) {
  if (options.threads < 0) {
    fail(ErrorKind::value, "compile: threads is {}, expected a count, or 0 for the whole pool",
         options.threads);
  }
  const FloatMode mode;
  const graph::LowerOptions lowering = lower_options(options);

  if (progress) progress("reading", 0, 1);
  graph::Graph graph = read_model(source);
  compiler::Settings settings{.disable = options.disable,
                              .threads = options.threads,
                              .cache = options.cache,
                              .progress = progress,
                              .device = options.device};
  graph::Specialisation late{.takes_defaults = true};
  const expr::Function function = graph::lower(graph, lowering, late);
  const bool is_late = !late.needs.empty();
  compiler::Compiled compiled =
      compiler::compile(is_late ? expr::Function{function.inputs} : function, settings);
  describe_ports(graph, lowering.dims, compiled.plan);
  if (is_late) {
    compiled.plan.outputs = declared_outputs(graph, graph::output_names(graph, lowering));
    compiled.explanation =
        fmt::format("compiled when it runs, since its structure depends on {}\n", late.needs);
    late.defaults_taken.clear();
  }

  const std::vector<Tensor> constants = compiled.plan.constants;
  auto state = std::make_shared<detail::ProgramState>(std::move(compiled.plan), options.threads);
  state->metadata = graph.metadata;
  for (const graph::Input& input : graph.inputs) state->unused_inputs.insert(input.desc.name);
  for (const runtime::Plan::Input& port : state->executor.plan().inputs)
    state->unused_inputs.erase(port.desc.name);
  narrow_to(state->executor.plan(), options, graph);
  std::vector<std::string> unranked;
  for (const graph::Input& input : graph.inputs) {
    if (!input.has_shape) unranked.push_back(input.desc.name);
    if (input.fallback.defined())
      compiled.weights.emplace(input.fallback.raw_data(), expr::constant(input.fallback, input.desc.name));
  }
  state->source = KeptGraph(std::move(graph), compiled.weights);
  state->source.follow_uploads(constants, state->executor.plan().constants);
  settings.progress = {};
  if (is_late || !late.defaults_taken.empty() || late.has_assumed) {
    state->general = std::make_unique<const Specialiser>(state->source, state->executor.plan(), settings,
                                                         unranked, std::span<const std::string>(), false);
  }
  if (is_late || !late.defaults_taken.empty()) {
    state->specialiser = std::make_unique<const Specialiser>(
        state->source, state->executor.plan(), std::move(settings), unranked, late.defaults_taken);
  }
  if (!std::holds_alternative<std::shared_ptr<const graph::Graph>>(source))
    state->untied = std::make_unique<const Untied>(state->executor.plan(), state->source, options);
  state->explanation = std::move(compiled.explanation);
  return Program(std::move(state));
}

std::string api::explain_for_cuda(const Source& source, const CompileOptions& options, int architecture) {
  schedule::Target target = compiler::host_target();
  target.device = compiler::reference_gpu(architecture);
  const graph::Graph graph = read_model(source);
  const compiler::Settings settings{
      .disable = options.disable, .threads = options.threads, .cache = options.cache};
  return compiler::compile_for(graph::lower(graph, lower_options(options)), target, settings).explanation;
}

void api::set_loop_poll(void (*poll)()) { runtime::loop_poll = poll; }

Program compile(const std::filesystem::path& path, const CompileOptions& options) {
  return api::compile(path, options, {});
}

Program compile(std::span<const std::byte> bytes, const CompileOptions& options) {
  return api::compile(bytes, options, {});
}

}  // namespace tensorkiln
