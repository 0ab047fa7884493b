#include "inspect/drawing.h"

#include <fmt/core.h>
#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/text.h"
#include "compiler/folding.h"
#include "compiler/pipeline.h"
#include "graph/definition.h"
#include "graph/graph.h"
#include "tensor/format.h"

namespace tensorkiln::inspect {
namespace {

using Label = std::vector<std::string>;  ///< Its lines.

/// Graphviz refuses a string of more than 16 KiB. A line may grow to five times its bytes.
constexpr std::size_t longest_line = 256, longest_label = 14'000;

/// Whether a terminal might act on the character: C0, DEL or C1.
bool is_control(std::string_view character) {
  return character < " " || character == "\x7F" || (character >= "\xC2\x80" && character < "\xC2\xA0");
}

/// Text for a quoted string, in which Graphviz reads backslash escapes and HTML entities.
std::string escaped(std::string_view text) {
  std::string result;
  std::size_t at = 0;
  while (at < std::min(text.size(), longest_line)) {
    const std::string_view character = text.substr(at, character_length(text.substr(at)));
    if (character.empty() || is_control(character)) {
      result += fmt::format("\\\\x{:02x}", static_cast<unsigned char>(text[at++]));
      continue;
    }
    if (character == "\"" || character == "\\") result += '\\';
    result += character == "&" ? "&amp;" : character;
    at += character.size();
  }
  return at < text.size() ? result + "..." : result;
}

std::string label_of(const Label& lines) {
  std::string text;
  for (const std::string& line : lines) {
    if (&line != lines.data()) text += "\\n";
    if (text.size() > longest_label) {
      text += "...";
      break;
    }
    text += escaped(line);
  }
  return "label=\"" + text + '"';
}

/// Writes Graphviz's language. Names and labels may hold any bytes, and a label that is too long is cut
/// short.
class Digraph {
 public:
  explicit Digraph(std::string_view name)
      : text_(fmt::format("digraph \"{}\" {{\n  node [shape=box];\n", escaped(name))) {}

  /// Nodes are numbered from 0. `style` is attributes, as in "shape=ellipse".
  std::size_t add_node(std::string_view style, const Label& label) {
    text_ += fmt::format("  n{} [{}, {}];\n", nodes_, style, label_of(label));
    return nodes_++;
  }

  void add_edge(std::size_t from, std::size_t to, const Label& label) {
    edges_ += fmt::format("  n{} -> n{} [{}];\n", from, to, label_of(label));
  }

  /// The nodes that are added until `close_frame` are drawn in a frame. Frames nest.
  void open_frame(const Label& label) {
    text_ += fmt::format("  subgraph cluster{} {{\n  {};\n", frames_++, label_of(label));
  }

  void close_frame() { text_ += "  }\n"; }
  std::size_t size() const { return nodes_; }
  std::string finish() { return std::move(text_) + edges_ + "}\n"; }

 private:
  /// Edges come last, since one inside a frame would pull both of its nodes in.
  std::string text_, edges_;
  std::size_t nodes_ = 0, frames_ = 0;
};

class GraphDrawing {
 public:
  GraphDrawing(const graph::Graph& graph, const graph::ValueDescs& types)
      : types_(types), digraph_(graph.name) {
    for (const graph::Input& input : graph.inputs) {
      sources_[input.desc.name] = {digraph_.add_node("shape=ellipse", {input.desc.name})};
    }
    const std::size_t first_operator = digraph_.size();
    for (const graph::Operator& op : graph.operators) add_operator(op);
    for (std::size_t i = 0; i < graph.operators.size(); ++i) {
      const graph::Operator& op = graph.operators[i];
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

  void add_operator(const graph::Operator& op) {
    const graph::Definition& definition = *op.definition;
    std::vector lines = {definition.domain + (definition.domain.empty() ? "" : ".") + definition.type,
                         op.name};
    for (const auto& [name, value] : op.attributes) lines.push_back(name + " = " + value.str());
    const std::size_t node = digraph_.add_node(definition.compute ? "style=rounded" : "style=dashed", lines);
    for (std::size_t port = 0; port < op.outputs.size(); ++port) {
      sources_[op.outputs[port].name] = {node,
                                         op.outputs.size() > 1 ? port_label(definition.outputs, port) : ""};
    }
  }

  void add_edge(const graph::Graph& graph, std::string_view value, std::size_t target,
                const std::string& port) {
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

  const graph::ValueDescs& types_;
  std::unordered_map<std::string_view, Source> sources_;
  Digraph digraph_;
};

class KernelDrawing {
 public:
  KernelDrawing(const expr::Function& function, const ir::Module& code, std::string_view name)
      : function_(function), code_(code), digraph_(name) {
    for (const expr::Input& input : function.inputs)
      sources_[input.tensor.get()] = digraph_.add_node("shape=ellipse", {input.tensor->name});
    add_block(ir::main_block);
    const expr::Tensors& results = code.blocks[ir::main_block].outputs;
    for (std::size_t i = 0; i < results.size(); ++i)
      add_edge(results[i], digraph_.add_node("shape=ellipse, peripheries=2", {function.outputs[i].name}));
  }

  std::string finish() { return digraph_.finish(); }

 private:
  void add_block(int block) {
    for (const ir::Step& step : code_.blocks[block].steps) {
      if (const auto* kernel = std::get_if<ir::Kernel>(&step)) add_launch(*kernel);
      if (const auto* perform = std::get_if<ir::Perform>(&step)) add_operation(*perform);
      if (const auto* update = std::get_if<ir::Update>(&step)) add_update(*update);
      if (const auto* size = std::get_if<expr::SymbolSource>(&step); size != nullptr && !size->is_operations)
        add_edge(size->tensor, digraph_.add_node("shape=plaintext", {"size " + size->symbol.str()}));
    }
  }

  std::size_t add_step(std::string_view style, std::string_view kind, Label origins) {
    origins.insert(origins.begin(), fmt::format("{}. {}", steps_++, kind));
    return digraph_.add_node(style, origins);
  }

  void add_launch(const ir::Kernel& kernel) {
    const std::size_t node =
        add_step("style=rounded", kernel.root().is_packing ? "packing kernel" : "kernel", kernel.origins());
    for (const expr::Tensor& tensor : signature_of(kernel).tensors) add_edge(tensor, node);
    for (const ir::Stage& output : kernel.outputs())
      sources_[output.tensor.get()] = sources_[code_.stored_by(output).get()] = node;
  }

  void add_operation(const ir::Perform& step) {
    const expr::Operation& operation = *step.operation;
    const std::size_t node = add_step("style=bold", operation.name(), {operation.origin});
    for (const expr::Tensor& operand : step.operands) add_edge(operand, node);
    for (const expr::Function* body : operation.bodies()) {
      for (const expr::Input& state : body->inputs) sources_[state.tensor.get()] = node;
    }
    for (const int body : step.bodies) {
      digraph_.open_frame({step.bodies.size() == 1 ? "body" : body == step.bodies.front() ? "then" : "else"});
      add_block(body);
      digraph_.close_frame();
      for (const expr::Tensor& result : code_.blocks[body].outputs) add_edge(result, node);
    }
    for (const expr::Tensor& output : step.outputs) sources_[output.get()] = node;
  }

  void add_update(const ir::Update& step) {
    const std::size_t node = add_step("style=bold", "update", {});
    add_edge(function_.inputs[step.input].tensor, node);
    add_edge(step.rows, node);
    sources_[step.target.get()] = node;
  }

  /// Nothing is drawn for a weight, which has no source.
  void add_edge(const expr::Tensor& tensor, std::size_t target) {
    const auto source = sources_.find(tensor.get());
    if (source == sources_.end()) {
      if (tensor->is_view()) add_edge(tensor->memory_of(), target);
    } else if (edges_.emplace(source->second, target).second) {
      digraph_.add_edge(source->second, target, {tensor.type_str()});
    }
  }

  const expr::Function& function_;
  const ir::Module& code_;
  Digraph digraph_;
  std::unordered_map<const expr::TensorNode*, std::size_t> sources_;
  std::set<std::pair<std::size_t, std::size_t>> edges_;
  int steps_ = 0;
};

}  // namespace

std::string to_dot(const graph::Graph& graph, const graph::ValueDescs& types) {
  return GraphDrawing(graph, types).finish();
}

std::string draw_kernels(const expr::Function& function, std::string_view name,
                         const compiler::Settings& settings) {
  ir::Module code = compiler::optimise(function, compiler::target_for(settings), settings);
  // It takes out the kernels that would be folded.
  const compiler::Folder folder(code, settings);

  return KernelDrawing(function, code, name).finish();
}

}  // namespace tensorkiln::inspect
