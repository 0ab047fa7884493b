#include "compiler/assemble.h"

#include "compiler/block_writer.h"

namespace tensorkiln::compiler {
namespace {

TensorDesc describe(const expr::Tensor& tensor, std::string name) {
  return {.shape = tensor.shape(), .dtype = tensor.dtype(), .name = std::move(name)};
}

}  // namespace

runtime::Plan assemble(const expr::Function& function, const Optimised& code, const KernelSet& kernels,
                       const ConstantValues& constants) {
  using MemorySpace = runtime::Buffer::MemorySpace;
  runtime::Plan plan{.code = kernels.code, .device_code = kernels.device_code};
  Buffers buffers(plan, constants);
  for (const auto& [tensor, default_value] : function.inputs) {
    const int port = static_cast<int>(plan.inputs.size());
    buffers.assign(tensor, buffers.add({MemorySpace::input, port, tensor.dtype(), tensor.shape()}));
    plan.inputs.push_back(
        {describe(tensor, tensor->name), default_value.defined() ? default_value.clone() : Tensor()});
  }
  std::vector<Destination> outputs;
  for (const auto& [name, tensor] : function.outputs) {
    const int port = static_cast<int>(plan.outputs.size());
    outputs.push_back({buffers.add({MemorySpace::output, port, tensor.dtype(), tensor.shape()}),
                       {runtime::Allocate{MemorySpace::output, port}}});
    plan.outputs.push_back(describe(tensor, name));
  }
  const Assembly assembly{code, kernels, plan, buffers};
  plan.steps = BlockWriter(assembly, function, passes::main_block, std::move(outputs)).write();
  buffers.finish();
  return plan;
}

}  // namespace tensorkiln::compiler
