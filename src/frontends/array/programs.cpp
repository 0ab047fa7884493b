#include "frontends/array/programs.h"

#include <unordered_set>

#include "base/error.h"
#include "expr/operation.h"
#include "expr/traverse.h"
#include "frontends/te/state.h"
#include "lower/lower.h"
#include "program/compile.h"
#include "runtime/program_state.h"

namespace tensorkiln::array {

Operands inline_program(const Program& program, std::map<std::string, Operand> inputs) {
  const detail::ProgramState& state = detail::ProgramAccess::state(program);
  const graph::Graph graph = program::unpacked_graph(program);
  for (const std::string& name : state.unused_inputs) inputs.erase(name);
  Operands arguments;
  for (const graph::Input& port : graph.inputs) {
    const auto given = inputs.extract(port.desc.name);
    arguments.push_back(given ? given.mapped() : Operand());
  }
  if (!inputs.empty()) {
    fail(ErrorKind::value, "the program has no input '{}'; its inputs are {}", inputs.begin()->first,
         quoted_list(program.inputs(), &TensorDesc::name));
  }
  return trace(arguments, [&](const graph::Tensors& tensors, graph::ShapeEnv& sizes) {
    return graph::inline_graph(graph, tensors, sizes);
  });
}

void check_updates(std::span<const Update> updates, std::span<const te::Tensor> outputs) {
  if (updates.empty()) return;
  std::unordered_set<const expr::TensorNode*> needed;
  for (const expr::Tensor& tensor : expr::topological_order(expr::roots_of(te::detail::collect({}, outputs))))
    needed.insert(tensor.get());
  for (const auto& [target, result] : updates) {
    if (needed.contains(api::unwrap(result).get())) continue;
    std::string name = "an array that the function closes over";
    if (target.is_traced()) {
      expr::Tensor base = api::unwrap(target.traced());
      while (base->is_computed() && base->body().op() == expr::Op::read &&
             expr::are_plain(base->body()->args))
        base = expr::Tensor(base->body()->tensor);
      if (!base->is_placeholder()) continue;
      name = fmt::format("the argument '{}'", base->name);
    }
    fail(ErrorKind::type,
         "jit: the update of {} in place would be lost, since a jitted function writes to none of the "
         "caller's arrays; return the new value",
         name);
  }
}

std::shared_ptr<const graph::Graph> graph_of_trace(std::span<const te::Tensor> inputs,
                                                   std::span<const te::Tensor> outputs) {
  expr::Function function = te::detail::collect(inputs, outputs);
  for (expr::Output& output : function.outputs) output.name = "output";
  return std::make_shared<const graph::Graph>(te::detail::graph_of(std::move(function)));
}

}  // namespace tensorkiln::array
