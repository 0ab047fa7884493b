// From handles to a graph of one operator, and a program.
//
// The formula is copied once here, onto inputs that have the ports' names and sizes and in place of its large
// constants. That copy is the operator's definition: it is what a file saves, and it keeps no weight alive.
// Each compilation then inlines it, for the sizes that it fixes.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "expr/compute.h"
#include "expr/operation.h"
#include "expr/traverse.h"
#include "frontends/te/state.h"
#include "lower/call.h"
#include "lower/inline_function.h"
#include "program/compile.h"

namespace tensorkiln {
namespace {

/// Smaller constants stay inside the formula.
constexpr std::int64_t least_graph_constant = 64;

/// The names, with a suffix such as "_1" on each that repeats an earlier one.
std::vector<std::string> distinct_names(std::vector<std::string> names) {
  std::unordered_set<std::string> taken(names.begin(), names.end());
  std::unordered_map<std::string, int> repeats;
  for (std::string& name : names) {
    const auto [entry, is_first] = repeats.emplace(name, 0);
    if (is_first) continue;
    do {
      name = fmt::format("{}_{}", entry->first, ++entry->second);
    } while (!taken.insert(name).second);
  }
  return names;
}

void check_inputs(std::span<const expr::Input> inputs) {
  std::unordered_set<const expr::TensorNode*> seen;
  for (const expr::Input& input : inputs) {
    const expr::Tensor& tensor = input.tensor;
    if (!tensor->is_placeholder())
      fail(ErrorKind::value, "build: the input '{}' is not a placeholder", tensor->name);
    if (!seen.insert(tensor.get()).second)
      fail(ErrorKind::value, "build: the input '{}' is listed twice", tensor->name);
  }
}

/// Those of the function itself. A body is held whole by its operation.
expr::Tensors large_constants(const expr::Function& function) {
  expr::Tensors constants = expr::topological_order(expr::roots_of(function));
  std::erase_if(constants, [](const expr::Tensor& tensor) {
    return !tensor->is_data() || tensor->data().numel() < least_graph_constant;
  });
  return constants;
}

/// Distinct names for the inputs, the outputs and the constants, in that order.
std::vector<std::string> value_names(const expr::Function& function, const expr::Tensors& constants) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name, const char* otherwise) {
    names.push_back(name.empty() ? otherwise : name);
  };
  for (const expr::Input& input : function.inputs) add(input.tensor->name, "input");
  for (const expr::Output& output : function.outputs) add(output.name, "output");
  // No port gives way to a constant.
  names = distinct_names(std::move(names));
  for (const expr::Tensor& constant : constants) add(constant->name, "constant");
  return distinct_names(std::move(names));
}

/// Placeholders with these names, in which each dimension that is not an integer is one named size.
std::vector<expr::Input> with_named_sizes(std::span<const expr::Input> inputs,
                                          std::span<const std::string> names) {
  std::vector<std::string> size_names;
  std::unordered_map<Dim, std::size_t, DimHash> position;
  for (const expr::Input& input : inputs) {
    for (const Dim& size : input.tensor.shape()) {
      if (!size.is_constant() && position.emplace(size, size_names.size()).second)
        size_names.push_back(size.str());
    }
  }
  size_names = distinct_names(std::move(size_names));

  std::vector<expr::Input> named;
  for (const expr::Input& input : inputs) {
    Shape shape = input.tensor.shape();
    for (Dim& size : shape) {
      if (!size.is_constant()) size = Dim(size_names[position.at(size)]);
    }
    named.push_back({expr::placeholder(std::move(shape), input.tensor.dtype(), names[named.size()])});
  }
  return named;
}

/// The definition that inlines `function`, with its inputs and outputs as ports.
std::shared_ptr<const graph::Definition> define_expression(expr::Function function) {
  graph::Definition definition{
      .domain = "tensorkiln", .type = "Expression", .source = graph::Definition::Source::expression};
  for (const expr::Input& input : function.inputs) definition.inputs.push_back({input.tensor->name});
  for (const expr::Output& output : function.outputs) definition.outputs.push_back({output.name});
  definition.function = std::make_shared<const expr::Function>(std::move(function));
  definition.compute = [function = definition.function](graph::Call& call) {
    graph::Tensors arguments = call.inputs();
    arguments.resize(function->inputs.size());
    return graph::inline_function(*function, arguments, call.shape_env);
  };
  return std::make_shared<const graph::Definition>(std::move(definition));
}

}  // namespace

graph::Graph te::detail::graph_of(expr::Function given) {
  if (given.outputs.empty()) fail(ErrorKind::value, "build: there are no outputs");
  check_inputs(given.inputs);
  const expr::Tensors constants = large_constants(given);
  const std::vector<std::string> names = value_names(given, constants);
  const std::size_t inputs = given.inputs.size();

  graph::Graph graph;
  expr::Function function{.inputs = with_named_sizes(given.inputs, names)};
  for (std::size_t i = 0; i < constants.size(); ++i) {
    const std::string& name = names[inputs + given.outputs.size() + i];
    graph.constants.emplace(name, constants[i]->data());
    given.inputs.push_back({constants[i]});
    function.inputs.push_back({expr::placeholder(constants[i].shape(), constants[i].dtype(), name)});
  }

  graph::Operator op{.name = "expression", .version = 1};
  graph::Tensors arguments;
  for (const expr::Input& input : function.inputs) {
    const expr::Tensor& tensor = arguments.emplace_back(input.tensor);
    op.inputs.push_back({.shape = tensor.shape(), .dtype = tensor.dtype(), .name = tensor->name});
    if (graph.inputs.size() < inputs) graph.inputs.push_back({.desc = op.inputs.back()});
  }
  graph::ShapeEnv shape_env(function);
  for (const expr::Tensor& result : graph::inline_function(given, arguments, shape_env)) {
    const std::string& name = graph.outputs.emplace_back(names[inputs + function.outputs.size()]);
    function.outputs.push_back({name, result});
    op.outputs.push_back({.shape = result.shape(), .dtype = result.dtype(), .name = name});
  }
  op.definition = define_expression(std::move(function));
  graph.operators.push_back(std::move(op));
  return graph;
}

std::shared_ptr<const graph::Graph> api::graph_of(std::span<const te::Tensor> inputs,
                                                  std::span<const te::Tensor> outputs) {
  return std::make_shared<const graph::Graph>(te::detail::graph_of(te::detail::collect(inputs, outputs)));
}

Program te::build(const Tensors& inputs, const Tensors& outputs, const CompileOptions& options) {
  return program::compile(api::graph_of(inputs, outputs), options, {});
}

}  // namespace tensorkiln
