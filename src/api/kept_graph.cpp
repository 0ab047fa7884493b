#include "api/kept_graph.h"

#include <algorithm>

#include "core/mapped_files.h"
#include "runtime/executor.h"

namespace tensorkiln::api {
namespace {

using GraphPtr = std::shared_ptr<const graph::Graph>;

/// Replaces every tensor in the graph and in the graphs inside it.
void replace_tensors(graph::Graph& graph, FunctionRef<Tensor(const Tensor&)> replace) {
  for (auto& [name, tensor] : graph.constants) tensor = replace(tensor);
  for (graph::Input& input : graph.inputs) {
    if (input.fallback.defined()) input.fallback = replace(input.fallback);
  }
  for (graph::Operator& op : graph.operators) {
    for (auto& [name, attribute] : op.attributes) {
      if (const Tensor* tensor = attribute.get_if<Tensor>()) {
        attribute = replace(*tensor);
      } else if (const GraphPtr* body = attribute.get_if<GraphPtr>()) {
        graph::Graph copy = **body;
        replace_tensors(copy, replace);
        attribute = std::make_shared<const graph::Graph>(std::move(copy));
      }
    }
  }
}

bool is_same_type(const expr::Tensor& formula, const Tensor& tensor) {
  return tensor.is_contiguous() && formula.dtype() == tensor.dtype() &&
         std::ranges::equal(formula.shape(), tensor.shape(),
                            [](const Dim& a, const Dim& b) { return a == b; });
}

}  // namespace

KeptGraph::KeptGraph(graph::Graph graph, const compiler::HeldWeights& held) : graph_(std::move(graph)) {
  replace_tensors(graph_, [&](const Tensor& tensor) {
    const auto found = held.find(tensor.raw_data());
    if (found == held.end() || !is_same_type(found->second, tensor)) {
      Tensor copy = tensor.clone();
      if (tensor.is_contiguous()) release_mapped_pages(tensor.raw_data(), tensor.nbytes());
      return copy;
    }
    if (!found->second->is_computed()) return found->second->data;
    Tensor stand_in = zeros({}, tensor.dtype());
    packed_.emplace(stand_in.raw_data(), found->second);
    return stand_in;
  });
}

std::shared_ptr<const graph::Graph> KeptGraph::restore() const {
  graph::Graph graph = graph_;
  if (packed_.empty()) return std::make_shared<const graph::Graph>(std::move(graph));

  expr::Function unpacking;
  std::unordered_map<const void*, std::size_t> positions;
  for (const auto& [stand_in, formula] : packed_) {
    positions.emplace(stand_in, unpacking.outputs.size());
    unpacking.outputs.push_back({formula->name, formula});
  }
  const std::vector<Tensor> weights = compiler::evaluate(unpacking);
  replace_tensors(graph, [&](const Tensor& tensor) {
    const auto found = positions.find(tensor.raw_data());
    return found == positions.end() ? tensor : weights[found->second];
  });
  return std::make_shared<const graph::Graph>(std::move(graph));
}

}  // namespace tensorkiln::api
