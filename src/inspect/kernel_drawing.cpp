#include "inspect/kernel_drawing.h"

#include <fmt/core.h>

#include <set>

#include "compiler/folding.h"
#include "compiler/pipeline.h"
#include "inspect/digraph.h"

namespace tensorkiln::compiler {
namespace {

class Drawing {
 public:
  Drawing(const expr::Function& function, const ir::Module& code, std::string_view name)
      : function_(function), code_(code), digraph_(name) {
    for (const expr::Input& input : function.inputs)
      sources_[input.tensor.get()] = digraph_.add_node("shape=ellipse", {input.tensor->name});
    add_block(ir::main_block);
    const expr::Tensors& results = code.blocks[ir::main_block].outputs;
    for (std::size_t i = 0; i < results.size(); ++i)
      add_edge(results[i], digraph_.add_node("shape=ellipse, peripheries=2", {function.outputs[i].name}));
  }

  std::string finish() { return digraph_.finish(); }

 private:
  void add_block(int block) {
    for (const ir::Step& step : code_.blocks[block].steps) {
      if (const auto* kernel = std::get_if<ir::Kernel>(&step)) add_launch(*kernel);
      if (const auto* perform = std::get_if<ir::Perform>(&step)) add_operation(*perform);
      if (const auto* append = std::get_if<ir::Append>(&step)) add_append(*append);
      if (const auto* size = std::get_if<expr::SymbolSource>(&step); size != nullptr && !size->is_operations)
        add_edge(size->tensor, digraph_.add_node("shape=plaintext", {"size " + size->symbol.str()}));
    }
  }

  std::size_t add_step(std::string_view style, std::string_view kind, graph::Digraph::Label origins) {
    origins.insert(origins.begin(), fmt::format("{}. {}", steps_++, kind));
    return digraph_.add_node(style, origins);
  }

  void add_launch(const ir::Kernel& kernel) {
    const std::size_t node =
        add_step("style=rounded", kernel.root().is_packing ? "packing kernel" : "kernel", kernel.origins());
    for (const expr::Tensor& tensor : signature_of(kernel).tensors) add_edge(tensor, node);
    for (const ir::Stage& output : kernel.outputs())
      sources_[output.tensor.get()] = sources_[code_.stored_by(output).get()] = node;
  }

  void add_operation(const ir::Perform& step) {
    const expr::Operation& operation = *step.operation;
    const std::size_t node = add_step("style=bold", operation.name(), {operation.origin});
    for (const expr::Tensor& operand : step.operands) add_edge(operand, node);
    for (const expr::Function* body : operation.bodies()) {
      for (const expr::Input& state : body->inputs) sources_[state.tensor.get()] = node;
    }
    for (const int body : step.bodies) {
      digraph_.open_frame({step.bodies.size() == 1 ? "body" : body == step.bodies.front() ? "then" : "else"});
      add_block(body);
      digraph_.close_frame();
      for (const expr::Tensor& result : code_.blocks[body].outputs) add_edge(result, node);
    }
    for (const expr::Tensor& output : step.outputs) sources_[output.get()] = node;
  }

  void add_append(const ir::Append& step) {
    const std::size_t node = add_step("style=bold", "append", {});
    add_edge(function_.inputs[step.input].tensor, node);
    add_edge(step.tail, node);
    sources_[code_.results[step.output].get()] = node;
  }

  /// Nothing is drawn for a weight, which has no source.
  void add_edge(const expr::Tensor& tensor, std::size_t target) {
    const auto source = sources_.find(tensor.get());
    if (source == sources_.end()) {
      if (tensor->is_view()) add_edge(tensor->memory_of(), target);
    } else if (edges_.emplace(source->second, target).second) {
      digraph_.add_edge(source->second, target, {tensor.type_str()});
    }
  }

  const expr::Function& function_;
  const ir::Module& code_;
  graph::Digraph digraph_;
  std::unordered_map<const expr::TensorNode*, std::size_t> sources_;
  std::set<std::pair<std::size_t, std::size_t>> edges_;
  int steps_ = 0;
};

}  // namespace

std::string draw_kernels(const expr::Function& function, std::string_view name, const Settings& settings) {
  ir::Module code = optimise(function, target_for(settings), settings.disable);
  take_constant_part(code, settings);

  return Drawing(function, code, name).finish();
}

}  // namespace tensorkiln::compiler
