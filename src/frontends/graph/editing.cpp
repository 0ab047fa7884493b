// Editing a Graph: adding, replacing and removing its values and operators.

#include <algorithm>
#include <climits>

#include "base/domain.h"
#include "base/error.h"
#include "expr/compute.h"
#include "frontends/graph/state.h"
#include "graph/conversion.h"
#include "graph/definition.h"
#include "graph/graph.h"
#include "lower/inputs.h"
#include "ops/registry.h"
#include "tensor/format.h"
#include "tensor/tensor_desc.h"

namespace tensorkiln {
namespace {

using detail::GraphNode;
using detail::GraphState;
using Lock = GraphState::Lock;

constexpr std::size_t most_outputs = 1 << 16;

void require_new_value(const GraphState& state, const std::string& name) {
  if (name.empty()) fail(ErrorKind::value, "a value needs a name");
  if (state.producers.contains(name))
    fail(ErrorKind::value, "the graph already has a value named '{}'", name);
}

/// Validates an input. A size that is a formula, such as "2*n", becomes a symbol with that text as its name.
graph::Input checked_input(TensorDesc desc) {
  try {
    for (Dim& size : desc.shape) {
      if (!size.is_constant()) size = Dim(size.str());
    }
    normalize_ranges(desc);
    check_format(desc);
    expr::placeholder(desc.shape, desc.dtype, desc.name);
  } catch (const Error& error) {
    fail(error.kind(), "the input '{}': {}", desc.name, error.what());
  }
  return {std::move(desc)};
}

graph::Operator new_operator(GraphState& state, const std::string& type, const OperatorOptions& options) {
  const std::string domain = canonical_domain(options.domain);
  graph::Operator op{.name = options.name, .version = options.version};
  if (op.version < 0 || (domain.empty() && op.version > ops::newest_opset)) {
    fail(ErrorKind::value, "{}: there is no version {}; the newest ONNX opset is {}", type, op.version,
         ops::newest_opset);
  }
  if (op.version == 0) {
    op.version = domain.empty() ? ops::newest_opset : ops::registry().find(domain, type, INT_MAX)->since;
  }
  op.definition = state.definition_of(domain, type, op.version);
  if (!op.definition->compute) {
    auto namesakes = ops::registry().all();
    std::erase_if(namesakes, [&](const auto& definition) { return definition->type != type; });
    const auto place = [](const auto& d) {
      return fmt::format("the domain '{}' from version {}", d->domain, d->since);
    };
    fail(ErrorKind::value, "there is no operator '{}' in version {} of the domain '{}'{}{}", type, op.version,
         domain, namesakes.empty() ? "" : "; there is one in ", join(namesakes, " and ", place));
  }
  if (state.node_names.contains(op.name))
    fail(ErrorKind::value, "the graph already has a node named '{}'", op.name);
  for (std::size_t n = state.nodes.size(); op.name.empty(); ++n) {
    std::string name = fmt::format("{}_{}", type, n);
    if (!state.node_names.contains(name) && !state.producers.contains(name)) op.name = std::move(name);
  }
  for (const auto& [name, value] : options.attributes)
    op.attributes.emplace(name, detail::frozen_copy(value));
  detail::check_attributes(op);
  return op;
}

void connect_inputs(const GraphState& state, graph::Operator& op, const std::vector<std::string>& positional,
                    const std::map<std::string, std::string>& named) {
  for (const std::string& name : positional) op.inputs.push_back({.name = name});
  const std::vector<graph::Port>& ports = op.definition->inputs;
  const bool dynamic = graph::has_dynamic_port(ports);
  op.inputs.resize(std::max(op.inputs.size(), ports.size()) + (dynamic ? named.size() : 0));
  for (const auto& [port, name] : named) {
    TensorDesc& input = op.inputs[graph::PortList::inputs_of(op).position(port)];
    if (!input.name.empty()) {
      fail(ErrorKind::value, "{}: the input {} is given twice (node '{}')", op.definition->type, port,
           op.name);
    }
    input.name = name;
  }
  detail::drop_trailing_gaps(op.inputs);
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    if (op.inputs[i].name.empty() || state.producers.contains(op.inputs[i].name)) continue;
    fail(ErrorKind::value, "{}: the input {} is '{}', which is not a value of the graph (node '{}')",
         op.definition->type, graph::port_label(ports, i), op.inputs[i].name, op.name);
  }
}

void name_outputs(const GraphState& state, graph::Operator& op, const OperatorOptions& options) {
  std::vector<std::string> names = options.outputs;
  std::size_t count = options.output_count != 0 ? options.output_count : names.size();
  if (count == 0) {
    count = std::max<std::size_t>(
        1, std::ranges::count(op.definition->outputs, graph::Port::Kind::required, &graph::Port::kind));
  }
  if (count > most_outputs)
    fail(ErrorKind::value, "a node has at most {} outputs, not {}", most_outputs, count);
  if (!names.empty() && names.size() != count) {
    fail(ErrorKind::value, "output_count is {}, but {} outputs are named", count, names.size());
  }
  while (names.size() < count) {
    std::string name = count == 1 ? op.name : fmt::format("{}:{}", op.name, names.size());
    while (state.producers.contains(name)) name += '\'';
    names.push_back(std::move(name));
  }
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    op.outputs.push_back({.name = name});
    if (name.empty()) continue;
    require_new_value(state, name);
    if (!seen.insert(name).second) fail(ErrorKind::value, "the output '{}' is named twice", name);
  }
}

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

/// Replaces the operator's uses of `value`, in its subgraphs too.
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

std::string Graph::add_input(const TensorDesc& desc) {
  const Lock state(state_);
  require_new_value(*state, desc.name);
  graph::Input input = checked_input(desc);
  if (!input.desc.ranges.empty()) {
    graph::Ranges ranges = graph::input_ranges(state->base.inputs);
    graph::narrow_ranges(ranges, input.desc);
  }
  state->base.inputs.push_back(std::move(input));
  state->producers[desc.name] = nullptr;
  state->input_was_added();
  return desc.name;
}

void Graph::set_input_desc(const TensorDesc& desc) {
  const Lock state(state_);
  std::vector<graph::Input> inputs = state->base.inputs;
  const auto name_of = [](const graph::Input& input) -> const std::string& { return input.desc.name; };
  const auto found = std::ranges::find(inputs, desc.name, name_of);
  if (found == inputs.end()) {
    fail(ErrorKind::value, "the graph has no input '{}'; it has {}", desc.name, quoted_list(inputs, name_of));
  }
  const Tensor default_value = std::exchange(*found, checked_input(desc)).default_value;
  if (default_value.defined() && default_value.dtype() == desc.dtype &&
      graph::allows(desc.shape, default_value)) {
    found->default_value = default_value;
  }
  graph::input_ranges(inputs);
  state->forget_inference();
  state->base.inputs = std::move(inputs);
}

std::string Graph::add_constant(const std::string& name, const Tensor& value) {
  const Lock state(state_);
  require_new_value(*state, name);
  state->base.constants.emplace(name, detail::frozen_copy(value));
  state->producers[name] = nullptr;
  return name;
}

Operator Graph::add_operator(const std::string& type, const std::vector<std::string>& inputs,
                             const OperatorOptions& options) {
  const Lock state(state_);
  state->refresh_definitions();
  const auto node = std::make_shared<GraphNode>(GraphNode{new_operator(*state, type, options)});
  graph::Operator& op = node->op;
  connect_inputs(*state, op, inputs, options.named_inputs);
  name_outputs(*state, op, options);
  if (graph::is_conversion(op) && !op.inputs.empty() && state->inference().reaches(op.inputs[0].name)) {
    graph::complete_conversion(op.attributes, state->inference().desc(op.inputs[0].name));
  }
  // An `unsupported` failure is no error yet: a compiled program can specialise on run-time values, which
  // inference cannot.
  if (const auto* failure = state->infer(*node);
      failure != nullptr && failure->op == &op && failure->error.kind() != ErrorKind::unsupported) {
    const Error error = failure->error;
    state->forget_inference();
    throw Error(error);
  }
  state->nodes.push_back(node);
  state->node_names.insert(op.name);
  for (const TensorDesc& output : op.outputs) {
    if (!output.name.empty()) state->producers[output.name] = node.get();
  }
  return detail::GraphAccess::handle(state_, node);
}

void Graph::set_outputs(const std::vector<std::string>& values) {
  const Lock state(state_);
  std::set<std::string_view> seen;
  for (const std::string& name : values) {
    state->require_value(name);
    if (!seen.insert(name).second) fail(ErrorKind::value, "the output '{}' is listed twice", name);
  }
  state->base.outputs = values;
}

void Graph::set_metadata(const std::string& key, const std::string& value) {
  Lock(state_)->base.metadata[key] = value;
}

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
