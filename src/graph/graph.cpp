#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/post_order.h"

namespace tensorkiln::graph {
namespace {

constexpr std::size_t no_operator = -1;

/// For each value that the graph defines, the position of the operator that gives it.
std::unordered_map<std::string_view, std::size_t> find_producers(const Graph& graph) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (const auto& constant : graph.constants) producers.emplace(constant.first, no_operator);
  for (const Input& input : graph.inputs) {
    if (!producers.emplace(input.desc.name, no_operator).second) {
      fail(ErrorKind::value, "the input '{}' is defined twice", input.desc.name);
    }
  }
  for (std::size_t i = 0; i < graph.operators.size(); ++i) {
    for (const TensorDesc& output : graph.operators[i].outputs) {
      if (!output.name.empty() && !producers.emplace(output.name, i).second) {
        fail(ErrorKind::value, "the value '{}' is defined twice (node '{}')", output.name,
             graph.operators[i].name);
      }
    }
  }
  return producers;
}

}  // namespace

std::vector<std::string_view> values_read(const Operator& op) {
  std::vector<std::string_view> names;
  for (const TensorDesc& input : op.inputs) {
    if (!input.name.empty()) names.emplace_back(input.name);
  }
  for (const auto& attribute : op.attributes) {
    const auto* body = attribute.second.get_if<std::shared_ptr<const Graph>>();
    if (body == nullptr) continue;
    auto seen = find_producers(**body);
    const auto add = [&](std::string_view name) {
      if (seen.emplace(name, no_operator).second) names.push_back(name);
    };
    for (const Operator& inner : (*body)->operators) {
      for (const std::string_view name : values_read(inner)) add(name);
    }
    for (const std::string& name : (*body)->outputs) add(name);
  }
  return names;
}

std::vector<const Operator*> operators_for(const Graph& graph, std::span<const std::string> wanted) {
  const auto producers = find_producers(graph);
  const auto producers_of = [&](const auto& names) {
    std::vector<std::size_t> positions;
    for (const std::string_view name : names) {
      const auto found = producers.find(name);
      if (found != producers.end() && found->second != no_operator) positions.push_back(found->second);
    }
    return positions;
  };
  const auto on_cycle = [&](std::size_t reader, std::size_t source) {
    fail(ErrorKind::value,
         "the graph has a cycle: node '{}' reads an output of node '{}', which depends on it",
         graph.operators[reader].name, graph.operators[source].name);
  };

  // The first walk finds the operators that are needed, and the second takes them in the graph's order.
  std::vector<std::vector<std::size_t>> sources(graph.operators.size());
  std::vector<std::size_t> needed = post_order<std::size_t>(
      producers_of(wanted),
      [&](std::size_t i) { return sources[i] = producers_of(values_read(graph.operators[i])); }, on_cycle);
  std::ranges::sort(needed);
  std::vector<const Operator*> order;
  for (const std::size_t i :
       post_order<std::size_t>(needed, [&](std::size_t j) { return std::move(sources[j]); }, on_cycle))
    order.push_back(&graph.operators[i]);
  return order;
}

std::vector<const Operator*> topological_order(const Graph& graph) {
  std::vector<std::string> computed;
  for (const Operator& op : graph.operators) {
    for (const TensorDesc& output : op.outputs) computed.push_back(output.name);
  }
  return operators_for(graph, computed);
}

void for_each_graph(const Graph& graph, FunctionRef<void(const Graph&)> visit) {
  visit(graph);
  for (const Operator& op : graph.operators) {
    for (const auto& [name, attribute] : op.attributes) {
      if (const auto* body = attribute.get_if<std::shared_ptr<const Graph>>()) for_each_graph(**body, visit);
    }
  }
}

}  // namespace tensorkiln::graph
