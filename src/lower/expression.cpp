#include "lower/expression.h"

#include <fmt/core.h>

#include <unordered_map>
#include <unordered_set>

#include "expr/compute.h"
#include "expr/operation.h"
#include "expr/traverse.h"
#include "lower/call.h"

namespace tensorkiln::graph {
namespace {

/// Smaller constants stay inside the formula.
constexpr std::int64_t least_graph_constant = 64;

/// Those of the function itself. A body is held whole by its operation.
Tensors large_constants(const expr::Function& function) {
  Tensors constants = expr::topological_order(expr::roots_of(function));
  std::erase_if(constants, [](const expr::Tensor& tensor) {
    return !tensor->is_data() || tensor->data().numel() < least_graph_constant;
  });
  return constants;
}

/// The same function with a further input, of that name, in place of each constant.
expr::Function with_inputs_for(const Tensors& constants, std::span<const std::string> names,
                               expr::Function function) {
  expr::Function result{.inputs = function.inputs};
  for (std::size_t i = 0; i < constants.size(); ++i) {
    function.inputs.push_back({constants[i]});
    result.inputs.push_back({expr::placeholder(constants[i].shape(), constants[i].dtype(), names[i])});
  }
  Tensors arguments;
  for (const expr::Input& input : result.inputs) arguments.push_back(input.tensor);
  ShapeEnv sizes(result);
  for (const expr::Tensor& output : inline_function(function, arguments, sizes))
    result.outputs.push_back({function.outputs[result.outputs.size()].name, output});
  return result;
}

}  // namespace

std::shared_ptr<const Definition> define_expression(expr::Function function, std::string type,
                                                    std::string domain) {
  Definition definition{.domain = std::move(domain), .type = std::move(type)};
  for (const expr::Input& input : function.inputs) {
    definition.inputs.push_back(
        {input.tensor->name, input.default_value.defined() ? Port::Kind::optional : Port::Kind::required});
  }
  for (const expr::Output& output : function.outputs) definition.outputs.push_back({output.name});
  definition.source = Definition::Source::expression;
  definition.function = std::make_shared<const expr::Function>(std::move(function));
  definition.compute = [function = definition.function](Call& call) {
    Tensors arguments = call.inputs();
    arguments.resize(function->inputs.size());
    return inline_function(*function, arguments, call.shape_env);
  };
  return std::make_shared<const Definition>(std::move(definition));
}

Graph graph_of(expr::Function function) {
  Graph graph;
  Operator op{.name = "expression", .version = 1};
  std::vector<std::string> names;
  for (const expr::Input& input : function.inputs) {
    const expr::Tensor& tensor = input.tensor;
    op.inputs.push_back({.shape = tensor.shape(), .dtype = tensor.dtype(), .name = tensor->name});
    graph.inputs.push_back({.desc = op.inputs.back(), .default_value = input.default_value});
    names.push_back(tensor->name);
  }
  for (const auto& [name, tensor] : function.outputs) {
    op.outputs.push_back({.shape = tensor.shape(), .dtype = tensor.dtype(), .name = name});
    graph.outputs.push_back(name);
    names.push_back(name);
  }

  if (const Tensors constants = large_constants(function); !constants.empty()) {
    for (const expr::Tensor& constant : constants)
      names.push_back(constant->name.empty() ? "constant" : constant->name);
    names = distinct_names(std::move(names));
    const auto own_names = std::span(names).last(constants.size());
    for (std::size_t i = 0; i < constants.size(); ++i) {
      graph.constants.emplace(own_names[i], constants[i]->data());
      op.inputs.push_back(
          {.shape = constants[i].shape(), .dtype = constants[i].dtype(), .name = own_names[i]});
    }
    function = with_inputs_for(constants, own_names, std::move(function));
  }
  op.definition = define_expression(std::move(function));
  graph.operators.push_back(std::move(op));
  return graph;
}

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

}  // namespace tensorkiln::graph
