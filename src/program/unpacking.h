// The formulas that read weights back out of a plan, as bytes, so that a loaded program holds each weight
// once.
#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "compiler/compiler.h"
#include "graph/graph.h"

namespace tensorkiln::api {

/// Finds tensors in a list, which outlives it.
class Positions {
 public:
  explicit Positions(std::span<const Tensor> tensors);
  /// Of the one with the same address, dtype and shape, or -1.
  int find(const Tensor& tensor) const;

 private:
  std::span<const Tensor> tensors_;
  std::unordered_multimap<const void*, int> by_address_;
};

/// `held` has formulas for the graph's tensors, which read the plan's `constants`.
std::string write_unpacking(graph::Graph graph, const compiler::HeldWeights& held,
                            std::span<const Tensor> constants);

/// The same formulas, for that graph and plan as they were loaded.
compiler::HeldWeights read_unpacking(std::string_view bytes, graph::Graph graph,
                                     std::span<const Tensor> constants);

}  // namespace tensorkiln::api
