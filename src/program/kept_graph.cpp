#include "program/kept_graph.h"

#include <algorithm>

#include "expr/compute.h"
#include "expr/traverse.h"
#include "os/mapped_files.h"

namespace tensorkiln::api {

void replace_tensors(graph::Graph& graph, FunctionRef<Tensor(const Tensor&)> replace) {
  using GraphPtr = std::shared_ptr<const graph::Graph>;
  for (auto& [name, tensor] : graph.constants) tensor = replace(tensor);
  for (graph::Input& input : graph.inputs) {
    if (input.default_value.defined()) input.default_value = replace(input.default_value);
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

const expr::Tensor* find_held(const compiler::HeldWeights& held, const Tensor& tensor) {
  const auto found = held.find(tensor.raw_data());
  const bool is_same_type = found != held.end() && tensor.is_contiguous() &&
                            found->second.dtype() == tensor.dtype() &&
                            std::ranges::equal(found->second.shape(), tensor.shape(),
                                               [](const Dim& a, const Dim& b) { return a == b; });
  return is_same_type ? &found->second : nullptr;
}

expr::Tensor reading(const expr::Tensor& formula, FunctionRef<expr::Tensor(const expr::Tensor&)> replace) {
  if (!formula->is_computed()) return replace(formula);
  const expr::PrimExpr body = expr::rewrite(formula->body(), [&](const expr::PrimExpr& e) {
    return e.op() == expr::Op::read ? replace(e->tensor)(e->args) : e;
  });
  return expr::compute_over(formula->axes(), body, formula->name);
}

KeptGraph::KeptGraph(graph::Graph graph, const compiler::HeldWeights& held) : graph_(std::move(graph)) {
  replace_tensors(graph_, [&](const Tensor& tensor) {
    const expr::Tensor* formula = find_held(held, tensor);
    if (formula == nullptr) {
      Tensor copy = tensor.clone();
      if (tensor.is_contiguous()) release_mapped_pages(tensor.raw_data(), tensor.nbytes());
      return copy;
    }
    if (!(*formula)->is_computed()) return (*formula)->data();
    Tensor stand_in = zeros({}, tensor.dtype());
    packed_.emplace(stand_in.raw_data(), *formula);
    return stand_in;
  });
}

void KeptGraph::follow_uploads(std::span<const Tensor> on_host, std::span<const Tensor> on_device) {
  // Fetching anything smaller would cost more than keeping it does.
  constexpr std::int64_t least_bytes = std::int64_t{16} << 10;
  std::unordered_map<const void*, Tensor> copies;
  for (std::size_t i = 0; i < on_host.size(); ++i) {
    if (on_host[i].device() != on_device[i].device() && on_host[i].nbytes() >= least_bytes)
      copies.emplace(on_host[i].raw_data(), on_device[i]);
  }
  if (copies.empty()) return;
  const auto copy_of = [&](const Tensor& tensor) {
    const auto found = copies.find(tensor.raw_data());
    const bool is_whole = found != copies.end() && tensor.is_contiguous() &&
                          tensor.dtype() == found->second.dtype() && tensor.numel() == found->second.numel();
    return is_whole ? found->second.reshape(tensor.shape()) : Tensor();
  };
  replace_tensors(graph_, [&](const Tensor& tensor) {
    Tensor copy = copy_of(tensor);
    if (!copy.defined()) return tensor;
    Tensor stand_in = zeros({}, tensor.dtype());
    uploaded_.emplace(stand_in.raw_data(), std::move(copy));
    return stand_in;
  });
  for (auto& [stand_in, formula] : packed_) {
    formula = reading(formula, [&](const expr::Tensor& panels) {
      Tensor copy = copy_of(panels->data());
      if (!copy.defined()) return panels;
      expr::Tensor placeholder = expr::placeholder(panels.shape(), panels.dtype(), panels->name);
      uploaded_panels_.emplace(placeholder.get(), std::move(copy));
      return placeholder;
    });
  }
}

std::shared_ptr<const graph::Graph> KeptGraph::restore() const {
  graph::Graph graph = graph_;
  if (!uploaded_.empty()) {
    replace_tensors(graph, [&](const Tensor& tensor) {
      const auto found = uploaded_.find(tensor.raw_data());
      return found == uploaded_.end() ? tensor : found->second.to(Device());
    });
  }
  if (packed_.empty()) return std::make_shared<const graph::Graph>(std::move(graph));

  const auto fetch = [&](const expr::Tensor& panels) {
    const auto found = uploaded_panels_.find(panels.get());
    return found == uploaded_panels_.end() ? panels
                                           : expr::constant(found->second.to(Device()), panels->name);
  };
  expr::Function unpacking;
  std::unordered_map<const void*, std::size_t> positions;
  for (const auto& [stand_in, formula] : packed_) {
    positions.emplace(stand_in, unpacking.outputs.size());
    unpacking.outputs.push_back(
        {formula->name, uploaded_panels_.empty() ? formula : reading(formula, fetch)});
  }
  const std::vector<Tensor> weights = compiler::evaluate(unpacking);
  replace_tensors(graph, [&](const Tensor& tensor) {
    const auto found = positions.find(tensor.raw_data());
    return found == positions.end() ? tensor : weights[found->second];
  });
  return std::make_shared<const graph::Graph>(std::move(graph));
}

}  // namespace tensorkiln::api
