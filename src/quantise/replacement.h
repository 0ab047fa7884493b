// Putting an operator on smaller constants in the place of a graph's weight.
#pragma once

#include "graph/graph.h"
#include "symbolic/symbolic.h"
#include "tensor/deferred.h"

namespace tensorkiln::quantise {

struct Replacement {
  Shape shape;       ///< The weight's. A view of its memory in another shape is left as it is.
  std::string type;  ///< Of an operator in the domain "tensorkiln".
  Attributes attributes;
  std::vector<Tensor> inputs;

  graph::Operator as_operator() const;
};
using Replacements = std::map<MemoryIdentity, Replacement>;

/// In the bodies of branches and loops too.
void replace_weights(graph::Graph& graph, const Replacements& replacements);

}  // namespace tensorkiln::quantise
