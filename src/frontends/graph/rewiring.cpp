// Replacing and removing the parts of a Graph.
#include <algorithm>

#include "base/error.h"
#include "frontends/graph/state.h"
#include "graph/order.h"

namespace tensorkiln {
namespace {

using detail::GraphAccess;
using detail::GraphNode;
using detail::GraphState;
using Lock = GraphState::Lock;

bool reads(const graph::Operator& op, std::string_view value) {
  return std::ranges::count(graph::values_read(op), value) > 0;
}

bool defines(const graph::Graph& body, const std::string& value) {
  const auto gives = [&](const graph::Operator& op) {
    return std::ranges::count(op.outputs, value, &TensorDesc::name) > 0;
  };
  return body.constants.contains(value) || std::ranges::any_of(body.operators, gives) ||
         std::ranges::any_of(body.inputs,
                             [&](const graph::Input& input) { return input.desc.name == value; });
}

/// In the operator's subgraphs too.
void redirect(graph::Operator& op, const std::string& value, const std::string& replacement) {
  for (TensorDesc& input : op.inputs) {
    if (input.name == value) input = {.name = replacement};
  }
  for (auto& [name, attribute] : op.attributes) {
    const auto* body = attribute.get_if<std::shared_ptr<const graph::Graph>>();
    if (body == nullptr || !reads({.attributes = {{name, attribute}}}, value)) continue;
    if (defines(**body, replacement)) {
      fail(ErrorKind::value, "the {} of node '{}' reads '{}', but has a '{}' of its own", name, op.name,
           value, replacement);
    }
    graph::Graph copy = **body;
    for (graph::Operator& inner : copy.operators) redirect(inner, value, replacement);
    std::ranges::replace(copy.outputs, value, replacement);
    attribute = std::make_shared<const graph::Graph>(std::move(copy));
  }
}

void require_unused(const GraphState& state, const std::string& value) {
  if (std::ranges::count(state.base.outputs, value) > 0) {
    fail(ErrorKind::value, "cannot remove '{}': it is an output of the graph", value);
  }
  for (const auto& node : state.nodes) {
    if (reads(node->op, value))
      fail(ErrorKind::value, "cannot remove '{}': node '{}' reads it", value, node->op.name);
  }
}

}  // namespace

void Graph::replace_uses(const std::string& value, const std::string& replacement) {
  const Lock state(state_);
  state->require_value(value);
  state->require_value(replacement);
  if (value == replacement) return;
  std::vector<std::string> outputs = state->base.outputs;
  if (std::ranges::count(outputs, value) > 0 && std::ranges::count(outputs, replacement) > 0) {
    fail(ErrorKind::value, "cannot replace '{}' by '{}': both are outputs of the graph", value, replacement);
  }
  std::ranges::replace(outputs, value, replacement);

  const auto sources = state->sources_of(replacement);
  std::vector<std::pair<GraphNode*, graph::Operator>> edits;
  for (const auto& node : state->nodes) {
    if (sources.contains(node.get()) || !reads(node->op, value)) continue;
    redirect(edits.emplace_back(node.get(), node->op).second, value, replacement);
  }
  state->forget_inference();
  for (auto& [node, op] : edits) node->op = std::move(op);
  state->base.outputs = std::move(outputs);
}

void Graph::remove(const Operator& op) {
  if (GraphAccess::graph_of(op) != state_)
    fail(ErrorKind::value, "the node '{}' is in another graph", op.name());
  const Lock state(state_);
  const graph::Operator& removed = detail::live_operator(*GraphAccess::node_of(op));
  for (const TensorDesc& output : removed.outputs) {
    if (!output.name.empty()) require_unused(*state, output.name);
  }
  state->forget_inference();
  for (const TensorDesc& output : removed.outputs) state->producers.erase(output.name);
  state->node_names.erase(state->node_names.find(removed.name));
  const auto node =
      std::ranges::find(state->nodes, GraphAccess::node_of(op), &std::shared_ptr<GraphNode>::get);
  (*node)->removed = true;
  state->nodes.erase(node);
}

void Graph::remove(const std::string& value) {
  const Lock state(state_);
  state->require_value(value);
  if (const GraphNode* producer = state->producers.at(value)) {
    fail(ErrorKind::value, "'{}' is an output of node '{}'; remove that operator instead", value,
         producer->op.name);
  }
  require_unused(*state, value);
  state->forget_inference();
  state->producers.erase(value);
  state->base.constants.erase(value);
  std::erase_if(state->base.inputs, [&](const graph::Input& input) { return input.desc.name == value; });
}

}  // namespace tensorkiln
