// A program's graph and weights. Each weight is held once, in the form that the kernels read, and the program
// shares that form with all its variants.
#pragma once

#include <unordered_set>

#include "base/function_ref.h"
#include "compiler/compiler.h"
#include "graph/graph.h"
#include "os/fork.h"

namespace tensorkiln::program {

using runtime::WeightId;

/// Replaces every tensor in the graph and in the graphs inside it, in an order that saving keeps.
void replace_tensors(graph::Graph& graph, FunctionRef<Tensor(const Tensor&)> replace);

/// Many threads may use it at once.
class WeightStore {
 public:
  /// The graph for one compile or one save. A weight that is held only packed is a deferred tensor, so it is
  /// unpacked only if something reads its elements.
  struct Snapshot {
    graph::Graph graph;
    compiler::KnownWeights known;
    /// The packing of the program's own plan, whose constants are this graph's weights.
    runtime::WeightPacking packing;
  };

  /// `ids` are for the graph's tensors, and `plan` is the program's own, whose constants `packing` describes.
  /// It copies the weights that the plan does not hold, so it depends on none of the graph's memory.
  WeightStore(graph::Graph graph, std::vector<WeightId> ids, const runtime::Plan& plan,
              runtime::WeightPacking packing);

  const std::vector<WeightId>& ids() const { return ids_; }
  Snapshot snapshot() const;

  /// Offers a variant's constants to later ones. Gives the bytes by which that made the store grow.
  std::int64_t add(const runtime::Plan& plan, const runtime::WeightPacking& packing);
  /// Frees the constants that no plan reads, unless a weight could not be restored without them.
  void trim();

 private:
  struct Part {
    runtime::PackedPart layout;
    Tensor packed;
  };

  /// A weight's elements, with the dtype and shape of `like`. The mutex is held.
  Tensor restore(WeightId id, const Tensor& like) const;

  /// Each of its tensors is a stand-in with the weight's description and one element.
  graph::Graph graph_;
  std::vector<WeightId> ids_;
  /// Its constants that are weights of the graph are undefined.
  runtime::WeightPacking packing_;

  mutable ForkSafeMutex mutex_;
  /// The constants of all the plans. Under a weight's own id is its plain form.
  std::unordered_map<WeightId, Tensor> forms_;
  /// For each weight of the graph, what it is unpacked from. One with no parts keeps its plain form.
  std::unordered_map<WeightId, std::vector<Part>> parts_;
  /// The weights whose plain form no plan reads. The first plan that packs one of them replaces that form.
  std::unordered_set<WeightId> unread_;
};

}  // namespace tensorkiln::program
