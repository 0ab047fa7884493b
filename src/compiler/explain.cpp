#include "compiler/explain.h"

#include <fmt/core.h>

namespace tensorkiln::compiler {
namespace {

using Step = runtime::Report::Step;

TensorDesc desc_of(const expr::Tensor& tensor) {
  return {.shape = tensor.shape(), .dtype = tensor.dtype(), .name = tensor->name};
}

struct Reporter {
  const ir::Module& module;
  const KernelSet& kernels;
  bool is_on_device;

  std::vector<Step> steps_of(int block) const {
    std::vector<Step> steps;
    for (const ir::Step& step : module.blocks[block].steps) {
      if (const auto* kernel = std::get_if<ir::Kernel>(&step)) steps.push_back(launch(*kernel));
      if (const auto* perform = std::get_if<ir::Perform>(&step)) steps.push_back(operation(*perform));
      if (const auto* update = std::get_if<ir::Update>(&step)) {
        steps.push_back({.kind = Step::Kind::update,
                         .outputs = {desc_of(update->rows)},
                         .input = update->input,
                         .output = update->output,
                         .axis = update->axis,
                         .overwrites = update->starts.defined()});
      }
    }
    return steps;
  }

  Step launch(const ir::Kernel& kernel) const {
    const Call& call = kernels.calls.at(&kernel);
    Step step{.kind = Step::Kind::launch,
              .origins = call.launch.origins,
              .kernel = call.launch.kernel,
              .summary = call.summary,
              .why_not_fused = kernel.root().result < 0 ? kernel.root().why_stored : "",
              .flushes_subnormals = kernel.flushes_subnormals};
    for (const ir::Stage& output : kernel.outputs()) step.outputs.push_back(desc_of(output.tensor));
    return step;
  }

  Step operation(const ir::Perform& perform) const {
    const std::vector<int>& bodies = perform.bodies;
    Step step{bodies.empty()       ? Step::Kind::host_call
              : bodies.size() == 1 ? Step::Kind::loop
                                   : Step::Kind::branch};
    for (const expr::Tensor& output : perform.outputs) step.outputs.push_back(desc_of(output));
    if (!perform.operation->origin.empty()) step.origins = {perform.operation->origin};
    step.name = perform.operation->name();
    step.copies_to_cpu = is_on_device && bodies.empty();
    if (!bodies.empty()) step.body = steps_of(bodies[0]);
    if (bodies.size() > 1) step.else_body = steps_of(bodies[1]);
    return step;
  }
};

}  // namespace

runtime::Report make_report(const ir::Module& module, const KernelSet& kernels, const runtime::Plan& plan,
                            const Target& target) {
  runtime::Report report{
      .target = !target.device         ? plan.code.target
                : plan.device.is_cpu() ? target.device->name
                                       : fmt::format("{} ({})", plan.device.str(), target.device->name),
      .launches = std::ssize(kernels.calls),
      .kernels = std::ssize(plan.code.entries) + std::ssize(plan.device_code.entries),
      .code_bytes = std::ssize(plan.code.bytes),
      .has_dots = module.has_dots(),
      .steps = Reporter{module, kernels, target.device.has_value()}.steps_of(ir::main_block)};
  for (const std::string& code : plan.device_code.modules) report.code_bytes += std::ssize(code);
  for (const Tensor& constant : plan.constants) report.weight_bytes += constant.nbytes();
  for (const Dim& segment : plan.segments) report.arena_bytes = report.arena_bytes + segment;
  return report;
}

}  // namespace tensorkiln::compiler
