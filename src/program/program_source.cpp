#include "program/program_source.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "expr/compute.h"
#include "graph/graph.h"
#include "os/float_mode.h"
#include "program/port_descs.h"
#include "program/saving.h"

namespace tensorkiln::api {
namespace {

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
    graph.inputs.push_back({.desc = port.desc, .has_shape = has_shape, .default_value = port.default_value});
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

graph::LowerOptions lower_options(const CompileOptions& options) {
  graph::LowerOptions result{.shapes = options.shapes, .outputs = options.outputs};
  for (const auto& [name, range] : options.dims) result.dims[name] = {range.low, range.high};
  return result;
}

compiler::Settings settings_for(const CompileOptions& options) {
  return {.disable = options.disable,
          .threads = options.threads,
          .cache = options.cache,
          .device = options.device};
}

FirstCompile compile_graph(const graph::Graph& graph, const CompileOptions& options,
                           const compiler::Settings& settings) {
  const FloatMode mode;
  const graph::LowerOptions lowering = lower_options(options);
  graph::Specialisation late{.takes_defaults = true};
  const expr::Function function = graph::lower(graph, lowering, late);
  const bool is_late = !late.needs.empty();
  compiler::Compiled compiled =
      compiler::compile(is_late ? expr::Function{function.inputs} : function, settings);
  describe_ports(graph, lowering.dims, compiled.plan);
  if (is_late) {
    compiled.plan.outputs = declared_outputs(graph, graph::output_names(graph, lowering));
    compiled.report = {.deferred_because = "its structure depends on " + late.needs};
    late.defaults_taken.clear();
  }
  return {std::move(compiled), std::move(late)};
}

Program make_program(graph::Graph graph, FirstCompile first, const Request& request) {
  compiler::Compiled& compiled = first.compiled;
  const CompileOptions& options = request.options;
  const std::vector<Tensor> constants = compiled.plan.constants;
  auto state = std::make_shared<detail::ProgramState>(std::move(compiled.plan), options.threads);
  const runtime::Plan& plan = state->executor.plan();
  state->metadata = graph.metadata;
  state->report = std::move(compiled.report);
  state->unused_inputs = {request.unused_inputs.begin(), request.unused_inputs.end()};
  for (const graph::Input& input : graph.inputs) state->unused_inputs.insert(input.desc.name);
  for (const runtime::Plan::Input& port : plan.inputs) state->unused_inputs.erase(port.desc.name);

  narrow_to(plan, options, graph);
  std::vector<std::string> unranked;
  for (const graph::Input& input : graph.inputs) {
    if (!input.has_shape) unranked.push_back(input.desc.name);
    if (input.default_value.defined())
      compiled.weights.emplace(input.default_value.raw_data(),
                               expr::constant(input.default_value, input.desc.name));
  }
  KeptGraph kept(std::move(graph), compiled.weights);
  kept.follow_uploads(constants, plan.constants);
  Request again{{.device = options.device,
                 .threads = options.threads,
                 .cache = options.cache,
                 .disable = options.disable},
                request.names_are_hints,
                {state->unused_inputs.begin(), state->unused_inputs.end()}};
  state->recompiler =
      std::make_unique<const ProgramSource>(std::move(kept), plan, first.late, unranked, std::move(again));
  return Program(std::move(state));
}

ProgramSource::ProgramSource(KeptGraph graph, const runtime::Plan& plan, const graph::Specialisation& late,
                             std::span<const std::string> unranked, Request request)
    : graph_(std::move(graph)), request_(std::move(request)) {
  const compiler::Settings settings = settings_for(request_.options);
  if (!late.needs.empty() || !late.defaults_taken.empty())
    specialiser_.emplace(graph_, plan, settings, unranked, late.defaults_taken);
  if (specialiser_ || late.has_assumed)
    general_.emplace(graph_, plan, settings, unranked, std::span<const std::string>(), false);
  if (request_.names_are_hints) untied_.emplace(plan, graph_, request_.options);
}

const ProgramSource& ProgramSource::of(const Program& program) {
  const auto* source =
      dynamic_cast<const ProgramSource*>(detail::ProgramAccess::state(program).recompiler.get());
  if (source == nullptr)
    fail(ErrorKind::unsupported, "libtensorkiln_runtime loaded this program, with no graph");
  return *source;
}

void ProgramSource::run(const runtime::Executor& usual, std::span<const Tensor> inputs,
                        std::span<Tensor> outputs, runtime::Profile* profile) const {
  if (untied_ && untied_->applies_to(inputs)) return untied_->run(inputs, outputs, profile);
  if (!general_) return usual.run(inputs, outputs, profile);
  // A run that fails may have changed its list of outputs.
  detail::TensorList destinations(outputs.size());
  std::ranges::copy(outputs, destinations.span().begin());
  try {
    if (specialiser_ && specialiser_->applies_to(inputs)) {
      specialiser_->run(inputs, outputs, profile);
    } else {
      usual.run(inputs, outputs, profile);
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    std::ranges::copy(destinations.span(), outputs.begin());
    general_->run(inputs, outputs, profile);
  }
}

std::vector<runtime::Section> ProgramSource::save(const SaveOptions& options) const {
  return program_sections(*graph(), request_, options);
}

std::optional<runtime::VariantsReport> ProgramSource::report() const {
  if (!specialiser_ && (!general_ || general_->is_unused())) return {};
  runtime::VariantsReport result;
  if (specialiser_) specialiser_->add_to(result);
  if (general_) general_->add_to(result);
  return result;
}

void ProgramSource::release_memory() const {
  if (specialiser_) specialiser_->release_memory();
  if (general_) general_->release_memory();
  if (untied_) untied_->release_memory();
}

}  // namespace tensorkiln::api
