#include "graph/dot.h"

#include <algorithm>
#include <unordered_map>

#include "core/error.h"
#include "core/format.h"
#include "core/utf8.h"
#include "graph/definition.h"
#include "graph/order.h"

namespace tensorkiln::graph {
namespace {

/// Graphviz refuses a string of more than 16 KiB, and a byte may grow to five.
constexpr std::size_t longest_line = 256, most_lines = 10;

/// Text for a quoted string, in which Graphviz reads backslash escapes and HTML entities.
std::string escaped(std::string_view text) {
  std::string result;
  std::size_t at = 0;
  while (at < std::min(text.size(), longest_line)) {
    const std::size_t length = character_length(text.substr(at));
    if (length == 0 || static_cast<unsigned char>(text[at]) < ' ' || text[at] == '\x7F') {
      result += fmt::format("\\\\x{:02x}", static_cast<unsigned char>(text[at++]));
      continue;
    }
    if (text[at] == '"' || text[at] == '\\') result += '\\';
    result += text[at] == '&' ? "&amp;" : text.substr(at, length);
    at += length;
  }
  return at < text.size() ? result + "..." : result;
}

std::string label(std::vector<std::string> lines) {
  if (lines.size() > most_lines) {
    lines.resize(most_lines);
    lines.back() = "...";
  }
  return "label=\"" + join(lines, "\\n", escaped) + '"';
}

class Drawing {
 public:
  Drawing(const Graph& graph, const ValueDescs& types) : types_(types) {
    text_ = fmt::format("digraph \"{}\" {{\n  node [shape=box];\n", escaped(graph.name));
    for (const Input& input : graph.inputs) {
      sources_[input.desc.name] = {add_node("shape=ellipse", {input.desc.name})};
    }
    const std::size_t first_operator = nodes_;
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
      add_edge(graph, name, add_node("shape=ellipse, peripheries=2", {name}), "");
    }
  }

  std::string finish() { return std::move(text_) + "}\n"; }

 private:
  struct Source {
    std::size_t node;
    std::string port{};
  };

  std::size_t add_node(std::string_view style, std::vector<std::string> lines) {
    text_ += fmt::format("  n{} [{}, {}];\n", nodes_, style, label(std::move(lines)));
    return nodes_++;
  }

  void add_operator(const Operator& op) {
    const Definition& definition = *op.definition;
    std::vector lines = {definition.domain + (definition.domain.empty() ? "" : ".") + definition.type,
                         op.name};
    for (const auto& [name, value] : op.attributes) lines.push_back(name + " = " + value.str());
    const std::size_t node =
        add_node(definition.compute ? "style=rounded" : "style=dashed", std::move(lines));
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
      source = sources_.emplace(value, Source{add_node(style, {std::string(value)})}).first;
    }
    const std::string& from = source->second.port;
    std::vector<std::string> lines;
    if (!from.empty() || !port.empty())
      lines.push_back(from + (from.empty() || port.empty() ? "" : " to ") + port);
    if (const auto type = types_.find(value); type != types_.end()) {
      lines.push_back(type->second.str());
      if (type->second.format != Format::ND) lines.emplace_back(format_name(type->second.format));
    }
    text_ += fmt::format("  n{} -> n{} [{}];\n", source->second.node, target, label(std::move(lines)));
  }

  const ValueDescs& types_;
  std::unordered_map<std::string_view, Source> sources_;
  std::size_t nodes_ = 0;
  std::string text_;
};

}  // namespace

std::string to_dot(const Graph& graph, const ValueDescs& types) { return Drawing(graph, types).finish(); }

}  // namespace tensorkiln::graph
