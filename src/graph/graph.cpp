#include "graph/graph.h"

#include <unordered_map>

#include "base/error.h"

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
  const auto producer_of = [&](std::string_view name) {
    const auto found = producers.find(name);
    return found == producers.end() ? no_operator : found->second;
  };

  // For each operator that is needed, those that it reads.
  std::vector<std::vector<std::size_t>> sources(graph.operators.size());
  enum class State { unneeded, needed, open, placed };
  std::vector<State> states(graph.operators.size(), State::unneeded);
  std::vector<std::size_t> stack;
  const auto need = [&](std::size_t i) {
    if (i == no_operator || states[i] == State::needed) return;
    states[i] = State::needed;
    stack.push_back(i);
  };
  for (const std::string& name : wanted) need(producer_of(name));
  while (!stack.empty()) {
    const std::size_t i = stack.back();
    stack.pop_back();
    for (const std::string_view name : values_read(graph.operators[i])) {
      const std::size_t source = producer_of(name);
      if (source != no_operator) sources[i].push_back(source);
      need(source);
    }
  }

  std::vector<const Operator*> order;
  for (std::size_t root = 0; root < states.size(); ++root) {
    if (states[root] == State::needed) stack.push_back(root);
    while (!stack.empty()) {
      const std::size_t i = stack.back();
      states[i] = State::open;
      if (sources[i].empty()) {
        states[i] = State::placed;
        order.push_back(&graph.operators[i]);
        stack.pop_back();
        continue;
      }
      const std::size_t source = sources[i].back();
      sources[i].pop_back();
      if (states[source] == State::needed) stack.push_back(source);
      if (states[source] == State::open) {
        fail(ErrorKind::value,
             "the graph has a cycle: node '{}' reads an output of node '{}', which depends on it",
             graph.operators[i].name, graph.operators[source].name);
      }
    }
  }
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
