#include "compiler/explain.h"

#include <fmt/core.h>

#include "base/text.h"

namespace tensorkiln::compiler {
namespace {

class Listing {
 public:
  Listing(const ir::Module& code, const KernelSet& kernels, bool is_on_device)
      : code_(code), kernels_(kernels), is_on_device_(is_on_device) {}

  std::string text;

  void add_block(int block, const std::string& margin) {
    for (const ir::Step& step : code_.blocks[block].steps) {
      if (const auto* kernel = std::get_if<ir::Kernel>(&step)) add_launch(*kernel, margin);
      if (const auto* perform = std::get_if<ir::Perform>(&step)) add_operation(*perform, margin);
      if (const auto* append = std::get_if<ir::Append>(&step)) {
        text += fmt::format(
            "\n{}. output {} is input {} and then {} along axis {}; out= may extend it in place\n", count_++,
            append->output, append->input, append->tail.type_str(), append->axis);
      }
    }
  }

 private:
  void add_launch(const ir::Kernel& kernel, const std::string& margin) {
    const Call& call = kernels_.calls.at(&kernel);
    const ir::Stage& root = kernel.root();
    const std::string types =
        join(kernel.outputs(), ", ", [](const ir::Stage& output) { return output.tensor.type_str(); });
    text += fmt::format("\n{}{}. kernel {} -> {}: {}\n", margin, count_++, call.launch.kernel, types,
                        call.summary);
    const std::vector<std::string>& origins = call.launch.origins;
    text += origins.empty() ? fmt::format("{}   stores '{}'\n", margin, root.tensor->name)
                            : fmt::format("{}   computes {}\n", margin, quoted_list(origins));
    if (kernel.flushes_subnormals) text += fmt::format("{}   flushes subnormals\n", margin);
    if (root.result < 0 && !root.why_stored.empty())
      text += fmt::format("{}   not fused further: {}\n", margin, root.why_stored);
  }

  void add_operation(const ir::Perform& step, const std::string& margin) {
    const expr::Operation& operation = *step.operation;
    std::vector<std::string> types;
    for (const expr::Tensor& output : step.outputs) types.push_back(output.type_str());
    text += fmt::format("\n{}{}. {}{} -> {}\n", margin, count_++, step.bodies.empty() ? "host call " : "",
                        operation.name(), join(types));
    if (!operation.origin.empty()) text += fmt::format("{}   computes '{}'\n", margin, operation.origin);
    if (is_on_device_ && step.bodies.empty())
      text += fmt::format(
          "{}   runs on the CPU, since it has no device kernel: its operands are copied there and back\n",
          margin);
    for (const int body : step.bodies) {
      if (body != step.bodies.front()) text += fmt::format("\n{}   else\n", margin);
      add_block(body, margin + "     ");
    }
  }

  const ir::Module& code_;
  const KernelSet& kernels_;
  bool is_on_device_;
  int count_ = 0;
};

}  // namespace

std::string explain(const ir::Module& code, const KernelSet& kernels, const runtime::Plan& plan,
                    const Target& target) {
  Dim arena = 0;
  for (const Dim& segment : plan.segments) arena = arena + segment;
  std::int64_t weights = 0;
  for (const Tensor& constant : plan.constants) weights += constant.nbytes();
  std::size_t code_bytes = plan.code.bytes.size();
  for (const std::string& module : plan.device_code.modules) code_bytes += module.size();
  const std::string name = !target.device ? plan.code.target
                           : plan.device.is_cpu()
                               ? target.device->name
                               : fmt::format("{} ({})", plan.device.str(), target.device->name);
  const std::string text = fmt::format(
      "target: {}\nlaunches: {} of {} kernels, in {} bytes of code\nweights: {} bytes\narena: {} bytes\n",
      name, kernels.calls.size(), plan.code.entries.size() + plan.device_code.entries.size(), code_bytes,
      weights, arena.str());
  Listing listing(code, kernels, target.device.has_value());
  listing.add_block(ir::main_block, "");
  return text + listing.text;
}

}  // namespace tensorkiln::compiler
