#include "tensorkiln/program.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "kernels/generators.h"
#include "runtime/profile.h"
#include "runtime/program_state.h"
#include "tensor/backend.h"

namespace tensorkiln {
namespace {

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

}  // namespace

void detail::check_threads(int threads, std::string_view caller) {
  if (threads < 0)
    fail(ErrorKind::value, "{}: threads is {}, expected a count, or 0 for the whole pool", caller, threads);
}

detail::ProgramState::ProgramState(runtime::Plan plan, int threads)
    : executor(std::move(plan), threads),
      outputs(std::make_shared<const std::vector<TensorDesc>>(executor.plan().outputs)) {
  for (const Input& input : executor.plan().inputs) {
    if (!input.default_value.defined()) required_inputs.push_back(input.desc);
  }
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
runtime::ProgramReport detail::report_of(const Program& program) {
  const ProgramState& state = ProgramAccess::state(program);
  return {state.report, state.recompiler->report()};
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
  return execute(in_port_order(state(), inputs).span(), options, nullptr);
}

std::vector<KernelProfile> Program::profile(const std::map<std::string, Tensor>& inputs,
                                            const RunOptions& options) const {
  run(inputs, options);
  runtime::Profile profile;
  execute(in_port_order(state(), inputs).span(), options, &profile);
  return std::move(profile).records();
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
  return execute(ordered.span(), {}, nullptr);
}

Outputs Program::execute(std::span<const Tensor> inputs, const RunOptions& options,
                         runtime::Profile* profile) const {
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
  state().recompiler->run(state().executor, inputs, results.tensors_.span(), profile);
  return results;
}

}  // namespace tensorkiln
