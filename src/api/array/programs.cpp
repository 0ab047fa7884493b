#include "api/array/programs.h"

#include "api/program_source.h"
#include "api/te/handles.h"
#include "core/error.h"
#include "graph/expression.h"
#include "graph/lower.h"

namespace tensorkiln::array {

Operands inline_program(const Program& program, std::map<std::string, Operand> inputs) {
  const detail::ProgramState& state = detail::ProgramAccess::state(program);
  const std::shared_ptr<const graph::Graph> graph = api::ProgramSource::of(program).graph();
  for (const std::string& name : state.unused_inputs) inputs.erase(name);
  Operands arguments;
  for (const graph::Input& port : graph->inputs) {
    const auto given = inputs.extract(port.desc.name);
    arguments.push_back(given ? given.mapped() : Operand());
  }
  if (!inputs.empty()) {
    fail(ErrorKind::value, "the program has no input '{}'; its inputs are {}", inputs.begin()->first,
         quoted_list(program.inputs(), &TensorDesc::name));
  }
  return trace(arguments, [&](const graph::Tensors& tensors, graph::Sizes& sizes) {
    return graph::inline_graph(*graph, tensors, sizes);
  });
}

std::shared_ptr<const graph::Graph> graph_of_trace(std::span<const te::Tensor> inputs,
                                                   std::span<const te::Tensor> outputs) {
  expr::Function function = api::function_of(inputs, outputs);
  std::vector<std::string> names;
  names.reserve(inputs.size() + outputs.size());
  for (const expr::Input& input : function.inputs) names.push_back(input.tensor->name);
  names.resize(inputs.size() + outputs.size(), "output");
  names = graph::distinct_names(std::move(names));
  for (std::size_t i = 0; i < outputs.size(); ++i) function.outputs[i].name = names[inputs.size() + i];
  return std::make_shared<const graph::Graph>(graph::graph_of(std::move(function)));
}

}  // namespace tensorkiln::array
