#include "program/untied.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "program/compile.h"
#include "runtime/ports.h"
#include "runtime/program_state.h"

namespace tensorkiln::api {

Untied::Untied(const runtime::Plan& plan, const KeptGraph& source, CompileOptions options)
    : plan_(plan), source_(source), options_(std::move(options)), ties_(runtime::ties_of(plan)) {}

std::optional<Program> Untied::kept() const {
  const std::scoped_lock lock(mutex_);
  return program_;
}

Program Untied::compile() const {
  auto graph = std::make_shared<graph::Graph>(*source_.restore());
  std::unordered_set<std::string> taken;
  for (const graph::Input& input : graph->inputs) {
    for (const Dim& size : input.desc.shape) taken.insert(size.str());
  }
  for (const auto& [first, later] : ties_) {
    TensorDesc& desc = graph->inputs[later.port].desc;
    const std::string shared = desc.shape[later.index].str();
    std::string name = fmt::format("{}.{}", desc.name, later.index);
    while (!taken.insert(name).second) name += '\'';
    desc.shape[later.index] = Dim(name);
    const auto range = std::ranges::find(desc.ranges, shared, &decltype(desc.ranges)::value_type::first);
    if (range != desc.ranges.end()) desc.ranges.emplace_back(name, DimRange(range->second));
  }
  for (graph::Input& input : graph->inputs) {
    std::erase_if(input.desc.ranges, [&](const auto& range) {
      return std::ranges::count(input.desc.shape, Dim(range.first)) == 0;
    });
  }
  return api::compile(std::shared_ptr<const graph::Graph>(std::move(graph)), options_, {});
}

void Untied::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, runtime::Profile* profile) const {
  try {
    const std::optional<Program> known = kept();
    const Program program = known ? *known : compile();
    const detail::ProgramState& state = detail::ProgramAccess::state(program);
    state.recompiler->run(state.executor, inputs, outputs, profile);
    const std::scoped_lock lock(mutex_);
    program_ = program;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::value && error.kind() != ErrorKind::unsupported) throw;
    const auto& [first, later] = *find_conflict(inputs);
    const std::string conflict = runtime::describe_wrong_size(
        plan_, plan_.inputs[later.port].desc, runtime::chosen_input(plan_, inputs, later.port).shape(),
        later.index, runtime::chosen_input(plan_, inputs, first.port).shape()[first.index]);
    fail(ErrorKind::value, "{}; taken as it is, {}", conflict, error.what());
  }
}

void Untied::release_memory() const {
  if (const std::optional<Program> program = kept()) program->release_memory();
}

}  // namespace tensorkiln::api
