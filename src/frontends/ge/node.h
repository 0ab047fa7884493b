// The state behind ge's Operator, Tensor and Graph handles.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <unordered_set>
#include <variant>

#include "frontends/ge/status.h"
#include "graph/graph.h"
#include "tensorkiln/ge/graph.h"
#include "tensorkiln/graph.h"

namespace tensorkiln::ge {
namespace detail {

using NodePtr = std::shared_ptr<Node>;

/// Identifies one value of one of a node's ports. Unlike a flat index, it stays valid when another dynamic
/// port is resized.
struct Place {
  std::size_t port = 0, element = 0;
};

struct Output {
  NodePtr node;
  Place place;
};

struct Slot {
  enum class Known { no, inferred, given };

  TensorDesc desc;
  Known known = Known::no;
  Output source;  ///< For an input that is connected.
};

struct Port {
  std::string name;
  PortKind kind;
  std::vector<Slot> slots;
};

/// A node's inputs or its outputs. The lookups throw an error that lists the real ones.
struct Ports {
  const Node& node;
  const char* word;
  std::vector<Port> list{};

  Place find(std::string_view name) const;
  Place find(std::size_t index) const;
  Place find(std::string_view dynamic_port, std::size_t element) const;
  /// Every place, in the order of their flat indices.
  std::vector<Place> places() const;
  std::size_t index_of(Place place) const;
  std::string label(Place place) const;

  /// Throws if a dynamic port has shrunk since the place was found.
  const Slot& operator[](Place place) const;
  Slot& operator[](Place place) { return const_cast<Slot&>(std::as_const(*this)[place]); }

  /// Declares the port, or changes the size of one that is dynamic.
  void declare(const std::string& name, PortKind kind, std::size_t count);

 private:
  [[noreturn]] void refuse(const std::string& wanted) const;
};

using Value = std::variant<Attribute, Tensor>;

struct Node {
  Node(std::string name, std::string type) : name(std::move(name)), type(std::move(type)) {}
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  /// Does not recurse, however long the chain of sources.
  ~Node();

  std::string name, type;
  Ports inputs{*this, "input"}, outputs{*this, "output"};
  std::map<std::string, Value> attributes, defaults;
  std::set<std::string> required_attributes;
  std::vector<std::weak_ptr<Node>> readers;
  /// The error of the last SetInput that failed. It is reported at run time if the node has an unconnected
  /// input.
  std::string failed_link;

  /// For a node loaded from a file: its original operator, and the nodes that its subgraphs capture.
  std::optional<graph::Operator> loaded;
  std::vector<NodePtr> captured;

  bool is_data() const { return type == "Data" && !loaded && inputs.list.size() == 1; }
  bool is_const() const { return type == "Const" && !loaded && inputs.list.empty(); }
  /// The tensor that a Const was given, or null.
  const Tensor* const_value() const;
  /// The attribute that was set, or its default, or null.
  const Value* find_attribute(const std::string& attribute) const;
  /// "Add 'sum'".
  std::string title() const { return type + " '" + name + "'"; }
  std::vector<NodePtr> sources() const;
};

/// A port's description, if it is known. A Const takes it from its value, and a Data's input and output share
/// theirs.
std::optional<TensorDesc> known_output(const Node& node, Place place);
std::optional<TensorDesc> known_input(const Node& node, Place place);
/// Whether <tensorkiln/ge.h> declares that type of operator.
bool is_built_in(const std::string& type);
/// In Graph Engine, an attribute whose name starts with an underscore only annotates its operator.
inline bool is_annotation(std::string_view attribute) { return attribute.starts_with('_'); }
/// Throws if a required attribute is not set.
void check_attributes(const Node& node);
/// The roots and the nodes that they are computed from, each after its sources. `follows` may rule a source
/// out. Throws for a cycle.
std::vector<NodePtr> topological_order(std::span<const NodePtr> roots,
                                       bool (*follows)(const Node&) = nullptr);

inline std::string text_of(const AscendString& text) { return {text.GetString(), text.GetLength()}; }

}  // namespace detail

struct Tensor::State {
  TensorDesc desc;
  tk::Tensor bytes;  ///< Contiguous, and of any dtype.
};

struct Graph::State {
  /// By name if there is one, or else by index, and all the node's if there are none.
  struct Outputs {
    detail::NodePtr node;
    std::vector<std::size_t> indexes{};
    std::string name{};
  };

  std::string name;
  std::vector<detail::NodePtr> inputs;
  std::vector<Outputs> outputs;
  std::vector<detail::NodePtr> members;
  std::unordered_set<const detail::Node*> is_member;
  std::map<std::string, std::string> metadata;

  /// Adds every node that is connected, directly or not, to the members from `first` on.
  void gather(std::size_t first = 0);
  void add(const detail::NodePtr& node);
};

struct detail::Access {
  using GraphState = Graph::State;

  static Tensor::State& state(const Tensor& tensor) { return *tensor.state_; }
  static Graph::State& state(const Graph& graph) { return *graph.state_; }
  /// Null for an empty Operator.
  static const NodePtr& pointer(const Operator& op) { return op.node_; }
  /// Throws for an empty Operator.
  static Node& node(const Operator& op);
  static Operator handle(NodePtr node) {
    Operator op;
    op.node_ = std::move(node);
    return op;
  }
};

}  // namespace tensorkiln::ge
