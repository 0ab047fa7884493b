#include "frontends/graph/state.h"

#include <array>

#include "base/error.h"
#include "base/post_order.h"
#include "graph/definition.h"
#include "graph/graph.h"
#include "ops/registry.h"
#include "tensor/format.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::detail {
namespace {

GraphState& existing(const std::shared_ptr<GraphState>& state) {
  if (!state) fail(ErrorKind::value, "this Graph or Operator was moved from");
  return *state;
}

}  // namespace

GraphState::Lock::Lock(const std::shared_ptr<GraphState>& state)
    : state_(existing(state)), lock_(state_.mutex_) {
  if (std::exchange(state_.in_use_, true)) {
    fail(ErrorKind::runtime, "a custom operator's definition cannot use the graph that is calling it");
  }
}

GraphState::GraphState(graph::Graph graph, Definitions own) : own_definitions(std::move(own)) {
  graph::topological_order(graph);  // Throws if there is none.

  const std::unordered_set<std::string_view> results(graph.outputs.begin(), graph.outputs.end());
  for (graph::Operator& op : std::exchange(graph.operators, {})) {
    GraphNode& node = *nodes.emplace_back(std::make_shared<GraphNode>(GraphNode{std::move(op)}));
    bind(node.op);
    // The types that a file declares would go stale with edits, so they are dropped. Those of the graph's
    // outputs stay as hints, for a program whose types are not known until it runs.
    for (TensorDesc& port : node.op.inputs) port = {.name = std::move(port.name)};
    for (TensorDesc& port : node.op.outputs) {
      if (!results.contains(port.name)) port = {.name = std::move(port.name)};
    }
    node_names.insert(node.op.name);
    for (const TensorDesc& output : node.op.outputs) {
      if (!output.name.empty()) producers[output.name] = &node;
    }
  }
  base = std::move(graph);
  for (const graph::Input& input : base.inputs) producers[input.desc.name] = nullptr;
  for (const auto& constant : base.constants) producers[constant.first] = nullptr;
}

graph::Graph GraphState::snapshot() {
  refresh_definitions();
  graph::Graph whole = base;
  for (const auto& node : nodes) whole.operators.push_back(node->op);
  return whole;
}

std::shared_ptr<const graph::Definition> GraphState::definition_of(const std::string& domain,
                                                                   const std::string& type, int version) {
  auto& definition = watched_[{domain, type, version}];
  if (!definition) definition = ops::registry().find(domain, type, version);
  return definition;
}

bool GraphState::bind(graph::Operator& op) {
  bool changed = false;
  if (!own_definitions.contains(op.definition)) {
    const auto before =
        std::exchange(op.definition, definition_of(op.definition->domain, op.definition->type, op.version));
    changed = before != op.definition;
  }
  for (auto& [name, attribute] : op.attributes) {
    const auto* body = attribute.get_if<std::shared_ptr<const graph::Graph>>();
    if (body == nullptr) continue;
    graph::Graph copy = **body;
    bool differs = false;
    for (graph::Operator& inner : copy.operators) differs |= bind(inner);
    if (differs) attribute = std::make_shared<const graph::Graph>(std::move(copy));
    changed |= differs;
  }
  return changed;
}

void GraphState::refresh_definitions() {
  const auto is_stale = [](const auto& entry) {
    const auto& [domain, type, version] = entry.first;
    const auto current = ops::registry().find(domain, type, version);
    return current->compute && current != entry.second;
  };
  if (std::erase_if(watched_, is_stale) == 0) return;
  forget_inference();
  for (const auto& node : nodes) bind(node->op);
}

std::vector<const GraphNode*> GraphState::with_sources(const GraphNode& node,
                                                       FunctionRef<bool(const GraphNode*)> skips) const {
  const auto read_by = [&](const GraphNode* reader) {
    std::vector<const GraphNode*> sources;
    for (const std::string_view value : graph::values_read(reader->op)) {
      const GraphNode* source = producer_of(value);
      if (source != nullptr && !skips(source)) sources.push_back(source);
    }
    return sources;
  };
  return post_order<const GraphNode*>(std::array{&node}, read_by,
                                      [](const GraphNode*, const GraphNode*) { TK_ASSERT(false); });
}

graph::Inference& GraphState::inference() {
  refresh_definitions();
  if (!inference_) inference_.emplace(base);
  for (; inferred_ < nodes.size(); ++inferred_) infer(*nodes[inferred_]);
  return *inference_;
}

const graph::Inference::Failure* GraphState::infer(const GraphNode& node) {
  if (!inference_) inference_.emplace(base);
  const graph::Inference::Failure* failure = nullptr;
  const auto is_inferred = [&](const GraphNode* source) { return inference_->has(source->op); };
  if (is_inferred(&node)) return failure;
  try {
    for (const GraphNode* next : with_sources(node, is_inferred)) failure = inference_->add(next->op);
  } catch (...) {
    forget_inference();
    throw;
  }
  return failure;
}

void GraphState::input_was_added() {
  if (inference_ && !inference_->add(base.inputs.back())) forget_inference();
}

void GraphState::forget_inference() {
  inference_.reset();
  inferred_ = 0;
}

const GraphNode* GraphState::producer_of(std::string_view value) const {
  const auto found = producers.find(std::string(value));
  return found != producers.end() ? found->second : nullptr;
}

void GraphState::require_value(const std::string& name) const {
  if (!producers.contains(name)) {
    fail(ErrorKind::value, "'{}' is not an input, a constant or the output of any node", name);
  }
}

std::unordered_set<const GraphNode*> GraphState::sources_of(const std::string& value) const {
  const GraphNode* node = producer_of(value);
  if (node == nullptr) return {};
  const auto sources = with_sources(*node, [](const GraphNode*) { return false; });
  return {sources.begin(), sources.end()};
}

const graph::Operator& live_operator(const GraphNode& node) {
  if (node.removed) fail(ErrorKind::value, "the node '{}' was removed from its graph", node.op.name);
  return node.op;
}

void drop_trailing_gaps(std::vector<TensorDesc>& inputs) {
  while (!inputs.empty() && inputs.back().name.empty()) inputs.pop_back();
}

PortKind kind_of(const graph::Port& port) {
  using Kind = graph::Port::Kind;
  return port.kind == Kind::required   ? PortKind::required
         : port.kind == Kind::optional ? PortKind::optional
                                       : PortKind::dynamic;
}

Tensor read_only_view(const Tensor& tensor) {
  return with_format_of(tensor.desc(), make_view(impl_of(tensor), 0, tensor.shape(), tensor.strides(), true));
}

Tensor frozen_copy(const Tensor& tensor) { return read_only_view(tensor.to(Device(), {.copy = true})); }

Attribute frozen_copy(const Attribute& attribute) {
  const auto* tensor = attribute.get_if<Tensor>();
  return tensor != nullptr ? frozen_copy(*tensor) : attribute;
}

void check_attributes(const graph::Operator& op) {
  if (!op.definition->compute) return;
  try {
    graph::check_supported(std::array{&op});
  } catch (const Error& error) {
    fail(ErrorKind::value, "{}; its attributes are {}", error.what(), quoted_list(op.definition->attributes));
  }
}

}  // namespace tensorkiln::detail
