#include "quantise/replacement.h"

#include <algorithm>
#include <unordered_set>

#include "ops/registry.h"

namespace tensorkiln::quantise {
namespace {

class Replacer {
 public:
  Replacer(const graph::Graph& graph, const Replacements& replacements) : replacements_(replacements) {
    graph::for_each_graph(graph, [&](const graph::Graph& part) {
      for (const graph::Input& input : part.inputs) names_.insert(input.desc.name);
      for (const auto& [name, value] : part.constants) names_.insert(name);
      for (const graph::Operator& op : part.operators) {
        names_.insert(op.name);
        for (const TensorDesc& output : op.outputs) names_.insert(output.name);
      }
    });
  }

  void apply(graph::Graph& graph) {
    using GraphPtr = std::shared_ptr<const graph::Graph>;
    for (graph::Operator& op : graph.operators) {
      for (auto& [name, attribute] : op.attributes) {
        if (attribute.get_if<GraphPtr>() == nullptr) continue;
        graph::Graph body = **attribute.get_if<GraphPtr>();
        apply(body);
        attribute = std::make_shared<const graph::Graph>(std::move(body));
      }
    }
    std::map<MemoryIdentity, std::string> added;
    for (auto& [name, weight] : std::exchange(graph.constants, {})) {
      const auto found = replacements_.find(identity_of(weight));
      if (found == replacements_.end() || found->second.shape != weight.desc().shape) {
        graph.constants.emplace(name, std::move(weight));
        continue;
      }
      graph::Operator& op = graph.operators.emplace_back(found->second.as_operator());
      op.name = fresh(name + ".decode");
      op.outputs = {{.name = name}};
      for (const Tensor& input : found->second.inputs) {
        std::string& known = added[identity_of(input)];
        if (known.empty()) known = fresh(name + "." + op.definition->inputs[op.inputs.size()].name);
        op.inputs.push_back({.name = known});
        graph.constants.emplace(op.inputs.back().name, input);
      }
    }
  }

 private:
  std::string fresh(std::string name) {
    while (!names_.insert(name).second) name += '\'';
    return name;
  }

  const Replacements& replacements_;
  std::unordered_set<std::string> names_;
};

}  // namespace

graph::Operator Replacement::as_operator() const {
  return {.definition = ops::registry().find("tensorkiln", type, 1), .version = 1, .attributes = attributes};
}

void replace_weights(graph::Graph& graph, const Replacements& replacements) {
  if (!replacements.empty()) Replacer(graph, replacements).apply(graph);
}

}  // namespace tensorkiln::quantise
