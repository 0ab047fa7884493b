#include "tensorkiln/program.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "kernels/generators.h"
#include "os/cancellation.h"
#include "runtime/ports.h"
#include "runtime/profile.h"
#include "runtime/program_state.h"
#include "tensor/backend.h"

namespace tensorkiln {
namespace {

using detail::SharedDim;
using Input = runtime::Plan::Input;

/// "'a' (f32[2]), 'b' (i64[n])"
std::string list_ports(std::span<const TensorDesc> ports) {
  constexpr std::size_t most = 24;
  if (ports.empty()) return "none";
  const std::string text = join(ports.first(std::min(ports.size(), most)), ", ", [](const TensorDesc& port) {
    return fmt::format("'{}' ({})", port.name, port.str());
  });
  return ports.size() > most ? fmt::format("{} and {} more", text, ports.size() - most) : text;
}

std::string list_inputs(const detail::ProgramState& state) {
  std::vector<TensorDesc> optional;
  for (const Input& input : state.executor.plan().inputs) {
    if (input.default_value.defined()) optional.push_back(input.desc);
  }
  return "its inputs are " + list_ports(state.required_inputs) +
         (optional.empty() ? "" : ", and optionally " + list_ports(optional));
}

std::size_t find_output(std::span<const TensorDesc> ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &TensorDesc::name);
  if (found == ports.end()) {
    fail(ErrorKind::value, "the program has no output named '{}'; its outputs are {}", name,
         list_ports(ports));
  }
  return static_cast<std::size_t>(found - ports.begin());
}

detail::TensorList in_port_order(const detail::ProgramState& state,
                                 const std::map<std::string, Tensor>& inputs) {
  const std::vector<Input>& ports = state.executor.plan().inputs;
  detail::TensorList ordered(ports.size());
  std::size_t known = 0;
  for (std::size_t port = 0; port < ports.size(); ++port) {
    if (const auto found = inputs.find(ports[port].desc.name); found != inputs.end()) {
      ordered.span()[port] = found->second;
      ++known;
    }
  }
  if (known < inputs.size()) {
    const auto unknown = std::ranges::find_if(inputs, [&](const auto& entry) {
      return !state.unused_inputs.contains(entry.first) &&
             std::ranges::none_of(ports, [&](const Input& port) { return port.desc.name == entry.first; });
    });
    if (unknown != inputs.end())
      fail(ErrorKind::value, "the program has no input named '{}'; {}", unknown->first, list_inputs(state));
  }
  return ordered;
}

std::vector<SharedDim> shared_dims_of(const runtime::Plan& plan) {
  std::vector<SharedDim> shared;
  std::unordered_map<Dim, SharedDim::Axis, DimHash> first_uses;
  for (std::size_t port = 0; port < plan.inputs.size(); ++port) {
    const Shape& shape = plan.inputs[port].desc.shape;
    for (std::size_t index = 0; index < shape.size(); ++index) {
      if (shape[index].is_constant()) continue;
      const auto [first, is_new] = first_uses.emplace(shape[index], SharedDim::Axis{port, index});
      if (!is_new) shared.push_back({first->second, {port, index}});
    }
  }
  return shared;
}

/// The first shared dimension that the inputs give two sizes for, or null. Wrong ranks are left to the plan.
const SharedDim* find_conflict(const detail::ProgramState& state, std::span<const Tensor> inputs) {
  const runtime::Plan& plan = state.executor.plan();
  const auto size_at = [&](SharedDim::Axis axis) -> std::optional<std::int64_t> {
    const Tensor& input = runtime::chosen_input(plan, inputs, axis.port);
    if (input.shape().size() != plan.inputs[axis.port].desc.shape.size()) return std::nullopt;
    return input.shape()[axis.index];
  };
  for (const SharedDim& dim : state.shared_dims) {
    const auto first = size_at(dim.first), later = size_at(dim.later);
    if (first && later && first != later) return &dim;
  }
  return nullptr;
}

/// Runs the program's own plan if its guards hold, and otherwise a variant.
void dispatch(const detail::ProgramState& state, std::span<const Tensor> inputs, std::span<Tensor> outputs,
              runtime::Profile* profile) {
  detail::FailedGuards failed{.shared_dim = find_conflict(state, inputs)};
  for (const std::size_t port : state.defaults_taken) {
    if (inputs[port].defined()) failed.fed_default = &state.executor.plan().inputs[port].desc;
  }
  if (failed.shared_dim == nullptr && failed.fed_default == nullptr && state.notes.needs.empty()) {
    if (state.recompiler->try_quicker(inputs, outputs, profile)) return;
    failed.assumption = state.executor.try_run(inputs, outputs, profile);
    if (!failed.assumption) return;
    // It is then a guard of an expression that was traced earlier, which no lowering can drop.
    if (!state.has_assumed) throw Error(*failed.assumption);
  }
  state.recompiler->run(failed, inputs, outputs, profile);
}

}  // namespace

void detail::check_threads(int threads, std::string_view caller) {
  if (threads < 0)
    fail(ErrorKind::value, "{}: threads is {}, expected a count, or 0 for the whole pool", caller, threads);
}

detail::ProgramState::ProgramState(runtime::SavedCode& code, runtime::ProgramNotes program_notes, int threads)
    : executor(std::move(code.plan), threads),
      notes(std::move(program_notes)),
      defaults_taken(runtime::ports_named(executor.plan(), code.defaults_taken)),
      has_assumed(code.has_assumed),
      unused_inputs(notes.unused_inputs.begin(), notes.unused_inputs.end()),
      outputs(std::make_shared<const std::vector<TensorDesc>>(executor.plan().outputs)),
      metadata(code.metadata.begin(), code.metadata.end()),
      edge(Edge::take_from(metadata)),
      report(std::move(code.report)) {
  for (const std::string& string : edge.strings) codes.emplace(string, codes.size());
  if (notes.names_are_hints) shared_dims = shared_dims_of(executor.plan());
  for (const Input& input : executor.plan().inputs) {
    if (!input.default_value.defined()) required_inputs.push_back(input.desc);
  }
}

std::string detail::ProgramState::describe_conflict(const SharedDim& dim,
                                                    std::span<const Tensor> inputs) const {
  const runtime::Plan& plan = executor.plan();
  const auto shape_at = [&](std::size_t port) { return runtime::chosen_input(plan, inputs, port).shape(); };
  return runtime::describe_wrong_size(plan, plan.inputs[dim.later.port].desc, shape_at(dim.later.port),
                                      dim.later.index, shape_at(dim.first.port)[dim.first.index]);
}

Tensor Outputs::at(std::string_view name) const {
  return tensors_.span()[find_output({ports_ ? ports_->data() : nullptr, ports_ ? size() : 0}, name)];
}

Tensor Outputs::at(std::size_t index) const {
  if (index >= size()) fail(ErrorKind::index, "there is no output {}: the program has {}", index, size());
  return tensors_.span()[index];
}

Outputs::operator Tensor() const {
  if (size() != 1) fail(ErrorKind::value, "the program has {} outputs; choose one by name or index", size());
  return at(0);
}

const detail::ProgramState& Program::state() const {
  if (!state_) fail(ErrorKind::value, "this Program was moved from");
  return *state_;
}

const std::vector<TensorDesc>& Program::inputs() const { return state().required_inputs; }
const std::vector<TensorDesc>& Program::outputs() const { return *state().outputs; }
const std::map<std::string, std::string>& Program::metadata() const { return state().metadata; }
const std::vector<std::string>& Program::strings() const { return state().edge.strings; }

runtime::ProgramReport detail::report_of(const Program& program) {
  const ProgramState& state = ProgramAccess::state(program);
  return {state.report, state.recompiler->report()};
}

std::map<std::string, std::string> detail::updates_of(const Program& program) {
  const runtime::Plan& plan = ProgramAccess::state(program).executor.plan();
  std::map<std::string, std::string> inputs;
  runtime::for_each_update(plan.steps, [&](const runtime::Update& update, bool) {
    inputs[plan.outputs[update.output].name] = plan.inputs[update.input].desc.name;
  });
  return inputs;
}

std::optional<runtime::Replay> detail::record(const Program& program, std::span<const Tensor> inputs) {
  const ProgramState& state = ProgramAccess::state(program);
  if (inputs.size() != state.executor.plan().inputs.size() || !state.defaults_taken.empty() ||
      !state.notes.needs.empty() || find_conflict(state, inputs) != nullptr)
    return std::nullopt;
  return state.executor.record(inputs);
}

std::string Program::explain() const { return to_text(detail::report_of(*this)); }

void Program::save(const std::filesystem::path& path, const SaveOptions& options) const {
  runtime::write_container(path, state().recompiler->save(options));
}

void Program::release_memory() const {
  state().executor.release_memory();
  state().recompiler->release_memory();
  if (const Device device = state().executor.plan().device; !device.is_cpu())
    backend_of(device).empty_cache();
}

Outputs Program::run(const std::map<std::string, Tensor>& inputs, const RunOptions& options) const {
  return execute(in_port_order(state(), inputs).span(), options);
}

std::vector<KernelProfile> Program::profile(const std::map<std::string, Tensor>& inputs,
                                            const RunOptions& options) const {
  run(inputs, options);
  std::vector<KernelProfile> records;
  run(inputs, {options.out, options.stop, &records});
  return records;
}

Outputs Program::operator()(std::span<const Tensor> inputs) const {
  if (inputs.size() > state().required_inputs.size()) {
    fail(ErrorKind::type, "the program got {} inputs, expected {}; {}", inputs.size(),
         state().required_inputs.size(), list_inputs(state()));
  }
  const std::vector<Input>& ports = state().executor.plan().inputs;
  detail::TensorList ordered(ports.size());
  for (std::size_t port = 0, next = 0; next < inputs.size(); ++port) {
    if (!ports[port].default_value.defined()) ordered.span()[port] = inputs[next++];
  }
  return execute(ordered.span(), {});
}

Outputs Program::execute(std::span<const Tensor> inputs, const RunOptions& options) const {
  const std::vector<Input>& ports = state().executor.plan().inputs;
  for (std::size_t port = 0; port < ports.size(); ++port) {
    if (inputs[port].defined() || ports[port].default_value.defined()) continue;
    fail(ErrorKind::value, "the program's input '{}' is missing; {}", ports[port].desc.name,
         list_inputs(state()));
  }
  Outputs results;
  results.ports_ = state().outputs;
  results.tensors_ = detail::TensorList(outputs().size());
  for (const auto& [name, destination] : options.out)
    results.tensors_.span()[find_output(outputs(), name)] = destination;
  const kernels::RunNumber number(state().runs.fetch_add(1, std::memory_order_relaxed));
  const auto profile = options.profile != nullptr ? std::make_unique<runtime::Profile>() : nullptr;
  const auto work = [&] { dispatch(state(), inputs, results.tensors_.span(), profile.get()); };
  options.stop.stop_possible() ? run_until_stopped(options.stop, work) : work();
  if (profile) *options.profile = std::move(*profile).records();
  return results;
}

}  // namespace tensorkiln
