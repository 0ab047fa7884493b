// Building, inspecting and editing a graph of operators. docs/graphs.md has examples.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkiln/attribute.h"
#include "tensorkiln/program.h"

namespace tensorkiln {

namespace detail {
class GraphState;
struct GraphNode;
struct GraphAccess;
}  // namespace detail

/// A dynamic port is variadic: it takes any number of values.
enum class PortKind { required, optional, dynamic };

struct PortInfo {
  std::string name;
  PortKind kind;
};

/// A handle to one node. It keeps its graph alive, and stays valid through edits. Once the node is removed,
/// only its name, type, domain, version and attributes can be read.
///
/// A port is given by its name or its index. Each value of a dynamic port has an index of its own, and a name
/// such as "inputs[2]". The error for an unknown port lists the real ones.
class TENSORKILN_API Operator {
 public:
  std::string name() const;
  std::string type() const;
  /// Empty for ONNX's own operators.
  std::string domain() const;
  /// The version of the domain: ONNX's opset.
  int version() const;
  Attributes attributes() const;

  /// Empty for an operator that has no definition.
  std::vector<PortInfo> input_ports() const;
  std::vector<PortInfo> output_ports() const;
  /// The names of the values, by index. One is empty where an optional port is left out.
  std::vector<std::string> inputs() const;
  std::vector<std::string> outputs() const;

  // As `Graph::desc` of the value on the port.
  TensorDesc input_desc(std::string_view port) const;
  TensorDesc input_desc(std::size_t index) const;
  TensorDesc output_desc(std::string_view port) const;
  TensorDesc output_desc(std::size_t index) const;
  TensorDesc dynamic_input_desc(std::string_view port, std::size_t index) const;
  TensorDesc dynamic_output_desc(std::string_view port, std::size_t index) const;

  /// An empty `value` leaves an optional port out. A dynamic port grows by setting the value after its last,
  /// and shrinks by leaving one out.
  void set_input(std::string_view port, const std::string& value);
  void set_input(std::size_t index, const std::string& value);
  void set_attribute(const std::string& name, const Attribute& value);
  void remove_attribute(const std::string& name);

  /// Whether both handles are to the same node.
  bool operator==(const Operator& other) const { return node_ == other.node_; }

 private:
  friend struct detail::GraphAccess;

  Operator(std::shared_ptr<detail::GraphState> graph, std::shared_ptr<detail::GraphNode> node)
      : graph_(std::move(graph)), node_(std::move(node)) {}

  std::shared_ptr<detail::GraphState> graph_;
  std::shared_ptr<detail::GraphNode> node_;
};

struct OperatorOptions {
  /// If empty, a unique name is generated from the type.
  std::string name{};
  std::string domain{};
  /// The version of the domain (the opset). 0 is the newest.
  int version = 0;
  Attributes attributes{};
  /// Values by port name, beside those given by position.
  std::map<std::string, std::string> named_inputs{};
  /// Names for the outputs; an empty one leaves an optional port out. By default they are named after the
  /// node.
  std::vector<std::string> outputs{};
  /// How many outputs get default names. 0 means the required ones.
  std::size_t output_count = 0;
};

/// A list of operators, joined by the names of values: the graph's inputs, its constants and the operators'
/// outputs. Copies of the handle share the graph, and may be used from several threads. An edit that throws
/// has changed nothing.
class TENSORKILN_API Graph {
 public:
  explicit Graph(std::string name = "");

  // These copy the weights, so the source is not needed afterwards.
  static Graph from_onnx(const std::filesystem::path& path);
  static Graph from_onnx(std::span<const std::byte> bytes);
  /// From a .kiln file.
  static Graph load(const std::filesystem::path& path);

  void save(const std::filesystem::path& path) const;
  /// A graph that can be edited separately.
  Graph clone() const;
  /// In Graphviz's language.
  std::string to_dot() const;

  std::string name() const;
  std::map<std::string, std::string> metadata() const;
  /// In the file's order, and then in the order that they were added.
  std::vector<Operator> operators() const;
  /// The first operator of that name.
  Operator find(std::string_view name) const;
  std::vector<std::string> inputs() const;
  std::vector<std::string> outputs() const;
  /// They are read-only.
  std::map<std::string, Tensor> constants() const;

  /// The type of any value, inferred for the graph as it is now. If inference does not reach the value, the
  /// error names the operator that stops it.
  TensorDesc desc(std::string_view value) const;
  /// Throws the first error that inference finds anywhere.
  void check() const;

  /// The name of `desc` becomes the value's, and is returned. A program enforces its ranges.
  std::string add_input(const TensorDesc& desc);
  /// Copies the elements, and returns the name.
  std::string add_constant(const std::string& name, const Tensor& value);
  /// Throws if the inputs' types and shapes do not suit the operator. An empty name leaves an optional port
  /// out.
  Operator add_operator(const std::string& type, const std::vector<std::string>& inputs = {},
                        const OperatorOptions& options = {});
  void set_outputs(const std::vector<std::string>& values);
  void set_metadata(const std::string& key, const std::string& value);

  // A series of the edits below, or of an Operator's, may pass through graphs whose types do not agree. Any
  // that remain are reported by `desc`, `check` and `compile`.

  /// Gives the input that `desc` names another type, shape, format or ranges.
  void set_input_desc(const TensorDesc& desc);
  /// Replaces all uses of `value`, the graph's outputs included, except in the operators that `replacement`
  /// is computed from.
  void replace_uses(const std::string& value, const std::string& replacement);
  /// Removes an operator, or an input or a constant. Throws if it is still used.
  void remove(const Operator& op);
  void remove(const std::string& value);

 private:
  friend struct detail::GraphAccess;

  explicit Graph(std::shared_ptr<detail::GraphState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::GraphState> state_;
};

/// Compiles the graph as it is now, with the definitions that its operators have now.
TENSORKILN_API Program compile(const Graph& graph, const CompileOptions& options = {});

}  // namespace tensorkiln
