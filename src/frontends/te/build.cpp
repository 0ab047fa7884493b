// From handles to a function, a graph and a program.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "expr/compute.h"
#include "frontends/te/state.h"
#include "lower/expression.h"
#include "program/compile.h"

namespace tensorkiln {
namespace {

/// A function's inputs with each dimension that is not an integer as one named size.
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
  size_names = graph::distinct_names(std::move(size_names));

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

}  // namespace

expr::Function api::function_of(std::span<const te::Tensor> inputs, std::span<const te::Tensor> outputs) {
  if (outputs.empty()) fail(ErrorKind::value, "build: there are no outputs");
  const expr::Function given = te::detail::collect(inputs, outputs);
  std::vector<std::string> names;
  std::unordered_set<const expr::TensorNode*> seen;
  for (const expr::Input& input : given.inputs) {
    const expr::Tensor& tensor = input.tensor;
    if (!tensor->is_placeholder())
      fail(ErrorKind::value, "build: the input '{}' is not a placeholder", tensor->name);
    if (!seen.insert(tensor.get()).second)
      fail(ErrorKind::value, "build: the input '{}' is listed twice", tensor->name);
    names.push_back(tensor->name.empty() ? "input" : tensor->name);
  }
  for (const expr::Output& output : given.outputs)
    names.push_back(output.name.empty() ? "output" : output.name);
  names = graph::distinct_names(std::move(names));

  expr::Function function{.inputs = with_named_sizes(given.inputs, names)};
  graph::Tensors arguments;
  for (const expr::Input& input : function.inputs) arguments.push_back(input.tensor);
  graph::ShapeEnv sizes(function);
  for (const expr::Tensor& result : graph::inline_function(given, arguments, sizes))
    function.outputs.push_back({names[inputs.size() + function.outputs.size()], result});
  return function;
}

std::shared_ptr<const graph::Graph> api::graph_of(std::span<const te::Tensor> inputs,
                                                  std::span<const te::Tensor> outputs) {
  return std::make_shared<const graph::Graph>(graph::graph_of(function_of(inputs, outputs)));
}

Program te::build(const Tensors& inputs, const Tensors& outputs, const CompileOptions& options) {
  return api::compile(api::graph_of(inputs, outputs), options, {});
}

}  // namespace tensorkiln
