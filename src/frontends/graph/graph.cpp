// Making, saving and reading a Graph.
#include "tensorkiln/graph.h"

#include <algorithm>

#include "base/edge.h"
#include "base/error.h"
#include "formats/kiln/kiln.h"
#include "formats/onnx/import.h"
#include "frontends/graph/state.h"
#include "inspect/drawing.h"
#include "program/compile.h"
#include "program/weight_store.h"
#include "tensor/packed_elements.h"

namespace tensorkiln {
namespace {

using detail::GraphAccess;
using detail::GraphState;
using Lock = GraphState::Lock;

/// The graph with copies of its tensors, in place of views of a file or of the caller's bytes.
graph::Graph detached(graph::Graph graph) {
  program::replace_tensors(graph, [](const Tensor& tensor) { return tensorkiln::detached(tensor); });
  return graph;
}

graph::ValueDescs inferred_descs(GraphState& state) {
  graph::Inference& inference = state.inference();
  graph::ValueDescs descs;
  for (const auto& [value, producer] : state.producers) {
    if (inference.reaches(value)) descs.emplace(value, inference.desc(value));
  }
  return descs;
}

}  // namespace

Graph GraphAccess::adopt(graph::Graph graph, GraphState::Definitions own) {
  return Graph(std::make_shared<GraphState>(std::move(graph), std::move(own)));
}

std::shared_ptr<const graph::Graph> GraphAccess::snapshot(const Graph& graph) {
  return std::make_shared<const graph::Graph>(Lock(graph.state_)->snapshot());
}

std::optional<TensorDesc> GraphAccess::try_desc(const Graph& graph, const std::string& value) {
  const Lock state(graph.state_);
  graph::Inference& inference = state->inference();
  return inference.reaches(value) ? std::optional(inference.desc(value)) : std::nullopt;
}

Graph::Graph(std::string name) : Graph(GraphAccess::adopt({.name = std::move(name)})) {}

Graph Graph::from_onnx(const std::filesystem::path& path) {
  return GraphAccess::adopt(FileWatch().during([&] { return detached(onnx::import_file(path.string())); }));
}

Graph Graph::from_onnx(std::span<const std::byte> bytes) {
  return GraphAccess::adopt(detached(onnx::import_bytes(bytes, nullptr)));
}

Graph Graph::load(const std::filesystem::path& path) {
  graph::Graph graph = FileWatch().during([&] { return detached(kiln::load_graph(path)); });
  GraphState::Definitions saved;
  for_each_graph(graph, [&](const graph::Graph& part) {
    for (const graph::Operator& op : part.operators) {
      if (op.definition->source == graph::Definition::Source::expression) saved.insert(op.definition);
    }
  });
  return GraphAccess::adopt(std::move(graph), std::move(saved));
}

void Graph::save(const std::filesystem::path& path) const {
  const Lock state(state_);
  const graph::ValueDescs descs = inferred_descs(*state);
  kiln::save_graph(state->snapshot(), descs, path);
}

Graph Graph::clone() const {
  const Lock state(state_);
  return GraphAccess::adopt(state->snapshot(), state->own_definitions);
}

std::string Graph::to_dot() const {
  const Lock state(state_);
  const graph::ValueDescs descs = inferred_descs(*state);
  return inspect::to_dot(state->snapshot(), descs);
}

std::string Graph::name() const { return Lock(state_)->base.name; }
std::map<std::string, std::string> Graph::metadata() const {
  std::map<std::string, std::string> entries = Lock(state_)->base.metadata;
  entries.erase(Edge::metadata_key);
  return entries;
}
std::vector<std::string> Graph::outputs() const { return Lock(state_)->base.outputs; }

std::vector<std::string> Graph::inputs() const {
  const Lock state(state_);
  std::vector<std::string> names;
  for (const graph::Input& input : state->base.inputs) names.push_back(input.desc.name);
  return names;
}

std::map<std::string, Tensor> Graph::constants() const {
  const Lock state(state_);
  std::map<std::string, Tensor> views;
  for (const auto& [name, tensor] : state->base.constants)
    views.emplace(name, detail::read_only_view(tensor));
  return views;
}

std::vector<Operator> Graph::operators() const {
  const Lock state(state_);
  std::vector<Operator> handles;
  for (const auto& node : state->nodes) handles.push_back(GraphAccess::handle(state_, node));
  return handles;
}

Operator Graph::find(std::string_view name) const {
  const Lock state(state_);
  const auto found =
      std::ranges::find_if(state->nodes, [&](const auto& node) { return node->op.name == name; });
  if (found == state->nodes.end()) fail(ErrorKind::value, "the graph has no node named '{}'", name);
  return GraphAccess::handle(state_, *found);
}

TensorDesc Graph::desc(std::string_view value) const { return Lock(state_)->inference().desc(value); }

void Graph::check() const {
  const Lock state(state_);
  const auto& failures = state->inference().failures();
  if (!failures.empty()) throw Error(failures.front().error);
  for (const std::string& name : state->base.outputs) state->require_value(name);
}

Program compile(const Graph& graph, const CompileOptions& options) {
  return program::compile(GraphAccess::snapshot(graph), options, {});
}

}  // namespace tensorkiln
