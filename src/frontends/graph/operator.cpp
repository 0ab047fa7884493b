// Reading and editing one node.
#include <algorithm>

#include "base/error.h"
#include "frontends/graph/state.h"
#include "graph/definition.h"

namespace tensorkiln {
namespace {

using detail::GraphNode;
using detail::GraphState;
using detail::live_operator;
using graph::PortList;
using Lock = GraphState::Lock;
using StatePtr = std::shared_ptr<GraphState>;
using NodePtr = std::shared_ptr<GraphNode>;

/// The node's operator, rebound to the registry's current definition, whose ports may differ.
const graph::Operator& current(const Lock& state, const NodePtr& node) {
  state->refresh_definitions();
  return live_operator(*node);
}

std::vector<PortInfo> describe(const std::vector<graph::Port>& ports) {
  std::vector<PortInfo> result;
  result.reserve(ports.size());
  for (const graph::Port& port : ports) result.push_back({port.name, detail::kind_of(port)});
  return result;
}

std::vector<std::string> names_of(const std::vector<TensorDesc>& values) {
  std::vector<std::string> names(values.size());
  std::ranges::transform(values, names.begin(), &TensorDesc::name);
  return names;
}

template <typename... Where>
TensorDesc desc_at(const StatePtr& graph, const NodePtr& node, PortList (*side_of)(const graph::Operator&),
                   Where... where) {
  const Lock state(graph);
  const PortList side = side_of(current(state, node));
  const std::string& value = side.value(side.position(where...));
  return state->inference().desc(value);
}

template <typename Where>
void connect(const StatePtr& graph, const NodePtr& node, Where where, const std::string& value) {
  const Lock state(graph);
  graph::Operator op = current(state, node);
  if (!value.empty()) {
    state->require_value(value);
    if (state->sources_of(value).contains(node.get())) {
      fail(ErrorKind::value, "the node '{}' cannot read '{}', which is computed from it", op.name, value);
    }
  }
  const std::vector<graph::Port>& ports = op.definition->inputs;
  const bool dynamic = graph::has_dynamic_port(ports);
  if (dynamic) op.inputs.resize(std::max(op.inputs.size() + 1, ports.size()));
  const std::size_t position = PortList::inputs_of(op).position(where);
  op.inputs.resize(std::max(op.inputs.size(), position + 1));
  op.inputs[position] = {.name = value};
  if (dynamic && value.empty() && position + 1 >= ports.size()) {
    op.inputs.erase(op.inputs.begin() + static_cast<std::ptrdiff_t>(position));
  }
  detail::drop_trailing_gaps(op.inputs);
  try {
    if (op.definition->compute && value.empty()) graph::check_ports(op);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {} (node '{}')", op.definition->type, error.what(), op.name);
  }
  state->forget_inference();
  node->op = std::move(op);
}

}  // namespace

std::string Operator::name() const {
  const Lock state(graph_);
  return node_->op.name;
}

std::string Operator::type() const {
  const Lock state(graph_);
  return node_->op.definition->type;
}

std::string Operator::domain() const {
  const Lock state(graph_);
  return node_->op.definition->domain;
}

int Operator::version() const {
  const Lock state(graph_);
  return node_->op.version;
}

Attributes Operator::attributes() const {
  const Lock state(graph_);
  Attributes attributes = node_->op.attributes;
  for (auto& [name, attribute] : attributes) {
    if (const auto* tensor = attribute.get_if<Tensor>()) attribute = detail::read_only_view(*tensor);
  }
  return attributes;
}

std::vector<PortInfo> Operator::input_ports() const {
  return describe(current(Lock(graph_), node_).definition->inputs);
}
std::vector<PortInfo> Operator::output_ports() const {
  return describe(current(Lock(graph_), node_).definition->outputs);
}
std::vector<std::string> Operator::inputs() const { return names_of(current(Lock(graph_), node_).inputs); }
std::vector<std::string> Operator::outputs() const { return names_of(current(Lock(graph_), node_).outputs); }

TensorDesc Operator::input_desc(std::string_view port) const {
  return desc_at(graph_, node_, PortList::inputs_of, port);
}
TensorDesc Operator::input_desc(std::size_t index) const {
  return desc_at(graph_, node_, PortList::inputs_of, index);
}
TensorDesc Operator::dynamic_input_desc(std::string_view port, std::size_t index) const {
  return desc_at(graph_, node_, PortList::inputs_of, port, index);
}
TensorDesc Operator::output_desc(std::string_view port) const {
  return desc_at(graph_, node_, PortList::outputs_of, port);
}
TensorDesc Operator::output_desc(std::size_t index) const {
  return desc_at(graph_, node_, PortList::outputs_of, index);
}
TensorDesc Operator::dynamic_output_desc(std::string_view port, std::size_t index) const {
  return desc_at(graph_, node_, PortList::outputs_of, port, index);
}

void Operator::set_input(std::string_view port, const std::string& value) {
  connect(graph_, node_, port, value);
}
void Operator::set_input(std::size_t index, const std::string& value) {
  connect(graph_, node_, index, value);
}

void Operator::set_attribute(const std::string& name, const Attribute& value) {
  const Lock state(graph_);
  const graph::Operator& op = current(state, node_);
  const Attribute copy = detail::frozen_copy(value);
  detail::check_attributes(
      {.name = op.name, .definition = op.definition, .version = op.version, .attributes = {{name, copy}}});
  state->forget_inference();
  node_->op.attributes.insert_or_assign(name, copy);
}

void Operator::remove_attribute(const std::string& name) {
  const Lock state(graph_);
  const graph::Operator& op = current(state, node_);
  if (!op.attributes.contains(name)) {
    fail(ErrorKind::value, "the node '{}' has no attribute '{}'; it has {}", op.name, name,
         quoted_list(op.attributes, &Attributes::value_type::first));
  }
  state->forget_inference();
  node_->op.attributes.erase(name);
}

}  // namespace tensorkiln
