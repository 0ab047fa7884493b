// The graph that a program was compiled from, kept without a second copy of its weights.
#pragma once

#include <unordered_map>

#include "compiler/compiler.h"
#include "graph/graph.h"

namespace tensorkiln::api {

class KeptGraph {
 public:
  KeptGraph() = default;
  /// Copies the tensors that are not `held`, so that it depends on none of the graph's memory.
  KeptGraph(graph::Graph graph, const compiler::HeldWeights& held);

  /// The whole graph. This unpacks the weights, into memory that the result owns.
  std::shared_ptr<const graph::Graph> restore() const;

 private:
  /// In the place of each packed weight it has a stand-in of one element.
  graph::Graph graph_;
  /// By the address of the stand-in's element.
  std::unordered_map<const void*, expr::Tensor> packed_;
};

}  // namespace tensorkiln::api
