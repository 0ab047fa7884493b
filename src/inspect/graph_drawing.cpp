#include "inspect/graph_drawing.h"

#include <algorithm>
#include <unordered_map>

#include "graph/definition.h"
#include "graph/graph.h"
#include "inspect/digraph.h"
#include "tensor/format.h"

namespace tensorkiln::graph {
namespace {

class Drawing {
 public:
  Drawing(const Graph& graph, const ValueDescs& types) : types_(types), digraph_(graph.name) {
    for (const Input& input : graph.inputs) {
      sources_[input.desc.name] = {digraph_.add_node("shape=ellipse", {input.desc.name})};
    }
    const std::size_t first_operator = digraph_.size();
    for (const Operator& op : graph.operators) add_operator(op);
    for (std::size_t i = 0; i < graph.operators.size(); ++i) {
      const Operator& op = graph.operators[i];
      for (std::size_t port = 0; port < op.inputs.size(); ++port) {
        add_edge(graph, op.inputs[port].name, first_operator + i, port_label(op.definition->inputs, port));
      }
      // What its subgraphs read comes last, and has no port.
      const std::vector<std::string_view> read = values_read(op);
      const auto on_ports =
          std::ranges::count(op.inputs, false, [](const auto& port) { return port.name.empty(); });
      for (const std::string_view name : std::span(read).subspan(on_ports)) {
        add_edge(graph, name, first_operator + i, "");
      }
    }
    for (const std::string& name : graph.outputs) {
      add_edge(graph, name, digraph_.add_node("shape=ellipse, peripheries=2", {name}), "");
    }
  }

  std::string finish() { return digraph_.finish(); }

 private:
  struct Source {
    std::size_t node;
    std::string port{};
  };

  void add_operator(const Operator& op) {
    const Definition& definition = *op.definition;
    std::vector lines = {definition.domain + (definition.domain.empty() ? "" : ".") + definition.type,
                         op.name};
    for (const auto& [name, value] : op.attributes) lines.push_back(name + " = " + value.str());
    const std::size_t node = digraph_.add_node(definition.compute ? "style=rounded" : "style=dashed", lines);
    for (std::size_t port = 0; port < op.outputs.size(); ++port) {
      sources_[op.outputs[port].name] = {node,
                                         op.outputs.size() > 1 ? port_label(definition.outputs, port) : ""};
    }
  }

  void add_edge(const Graph& graph, std::string_view value, std::size_t target, const std::string& port) {
    if (value.empty()) return;
    auto source = sources_.find(value);
    if (source == sources_.end()) {
      const char* style = graph.constants.contains(value) ? "shape=note" : "shape=plaintext";
      source = sources_.emplace(value, Source{digraph_.add_node(style, {std::string(value)})}).first;
    }
    const std::string& from = source->second.port;
    std::vector<std::string> lines;
    if (!from.empty() || !port.empty())
      lines.push_back(from + (from.empty() || port.empty() ? "" : " to ") + port);
    if (const auto type = types_.find(value); type != types_.end()) {
      lines.push_back(type->second.str());
      if (type->second.format != Format::ND) lines.emplace_back(format_name(type->second.format));
    }
    digraph_.add_edge(source->second.node, target, lines);
  }

  const ValueDescs& types_;
  std::unordered_map<std::string_view, Source> sources_;
  Digraph digraph_;
};

}  // namespace

std::string to_dot(const Graph& graph, const ValueDescs& types) { return Drawing(graph, types).finish(); }

}  // namespace tensorkiln::graph
