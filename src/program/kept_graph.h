// The graph that a program was compiled from, kept without a second copy of its weights.
#pragma once

#include <span>
#include <unordered_map>

#include "base/function_ref.h"
#include "compiler/compiler.h"
#include "graph/graph.h"

namespace tensorkiln::api {

/// Replaces every tensor in the graph and in the graphs inside it, in an order that saving keeps.
void replace_tensors(graph::Graph& graph, FunctionRef<Tensor(const Tensor&)> replace);

/// The formula for a tensor of the graph, or null.
const expr::Tensor* find_held(const compiler::HeldWeights& held, const Tensor& tensor);

/// Such a formula, with other tensors in the place of those that it reads.
expr::Tensor reading(const expr::Tensor& formula, FunctionRef<expr::Tensor(const expr::Tensor&)> replace);

class KeptGraph {
 public:
  /// Copies the tensors that are not `held`, so that it depends on none of the graph's memory.
  KeptGraph(graph::Graph graph, const compiler::HeldWeights& held);

  /// Lets go of the weights that are `on_host`, and from now on reads each from the device tensor beside it.
  void follow_uploads(std::span<const Tensor> on_host, std::span<const Tensor> on_device);

  /// The whole graph. This unpacks the weights, into memory that the result owns.
  std::shared_ptr<const graph::Graph> restore() const;

 private:
  /// In the place of each packed weight it has a stand-in of one element.
  graph::Graph graph_;
  /// By the address of the stand-in's element.
  std::unordered_map<const void*, expr::Tensor> packed_;
  /// The same, for weights that are on a device as they are.
  std::unordered_map<const void*, Tensor> uploaded_;
  /// What the placeholders in `packed_` stand for, on a device.
  std::unordered_map<const expr::TensorNode*, Tensor> uploaded_panels_;
};

}  // namespace tensorkiln::api
