// Operator definitions (ONNX's schemas, with a compute function), their registry, and checking a node against
// its definition.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "expr/function.h"
#include "graph/graph.h"

namespace tensorkiln::graph {

class Call;
using Tensors = std::vector<expr::Tensor>;

/// A formal input or output. A dynamic port is variadic: it takes any number of values.
struct Port {
  enum class Kind { required, optional, dynamic };

  std::string name;
  Kind kind = Kind::required;  ///< Only the last port can be dynamic.
};

/// The ports in a list such as "X W B?" or "inputs*": `?` marks an optional one and `*` a dynamic one.
std::vector<Port> parse_ports(std::string_view text);
/// The name of the port that the value at `position` is on, as in "B" or "inputs[2]".
std::string port_label(std::span<const Port> ports, std::size_t position);

struct Definition {
  std::string domain;  ///< Empty for ONNX's own.
  std::string type;
  /// It applies from this version of the domain until a later definition's.
  int since = 1;
  std::vector<Port> inputs, outputs;
  /// The attributes that `compute` handles. Any other is refused.
  std::vector<std::string> attributes;
  /// Lowers a node to tensor expressions, one for each output in use; this is also its shape inference. Empty
  /// for an operator that a model names but nothing defines.
  std::function<Tensors(Call&)> compute;
  /// The cases that it does not support, for the manual's table.
  std::string limits;
  /// Whether an input may be a sequence or an optional.
  bool takes_aggregates = false;
  /// An input that half_precision.h must not widen to float32, because its dtype decides the result's, as in
  /// CastLike.
  std::optional<std::size_t> typed_input;
  /// It is in the default domain but not in the standard, so a user's operator may have the same name.
  bool is_experimental = false;

  /// Where it comes from, which decides how it is saved.
  enum class Source {
    built_in,    ///< Saved by domain, type and version.
    kernel,      ///< An extension's C++ function. Saved in the same way.
    expression,  ///< A user's tensor expression. Saved as what it gives for the operator's inputs.
  };
  Source source = Source::built_in;
  /// Set if the expression is fixed, whatever the node's attributes and its inputs' ranks: the function that
  /// `compute` inlines.
  std::shared_ptr<const expr::Function> function;
};

/// Safe to use from several threads.
class Registry {
 public:
  /// Replaces any definition with the same domain, type and `since`. Graphs keep the one that they have.
  void add(Definition definition);
  /// The definition in force at that version of the domain, or else one with no `compute`.
  std::shared_ptr<const Definition> find(const std::string& domain, const std::string& type,
                                         int version) const;
  /// Ordered by domain, type and version.
  std::vector<std::shared_ptr<const Definition>> all() const;

 private:
  std::map<std::tuple<std::string, std::string, int>, std::shared_ptr<const Definition>> definitions_;
};

/// The words of a text, split at spaces.
std::vector<std::string> words_of(std::string_view text);

/// Only the last port can be dynamic.
inline bool has_dynamic_port(std::span<const Port> ports) {
  return !ports.empty() && ports.back().kind == Port::Kind::dynamic;
}

/// Looks up the inputs, or the outputs, of one node by port name or index. Each value of a dynamic port has a
/// position of its own. The error for an unknown port lists the real ones.
class PortList {
 public:
  static PortList inputs_of(const Operator& op) { return {op, "input", op.definition->inputs, op.inputs}; }
  static PortList outputs_of(const Operator& op) {
    return {op, "output", op.definition->outputs, op.outputs};
  }

  /// `port` names a single port, which may be omitted, or one value of a dynamic port: "inputs[2]".
  std::size_t position(std::string_view port) const;
  std::size_t position(std::size_t index) const;
  std::size_t position(std::string_view port, std::size_t index) const;
  /// The name of the value at that position. Throws if the port is omitted.
  const std::string& value(std::size_t position) const;

 private:
  PortList(const Operator& op, const char* word, const std::vector<Port>& ports,
           const std::vector<TensorDesc>& values)
      : op_(op), word_(word), ports_(ports), values_(values) {}

  std::size_t size() const;
  bool is_connected(std::size_t position) const;
  [[noreturn]] void refuse(ErrorKind kind, const std::string& fault) const;

  const Operator& op_;
  const char* word_;
  const std::vector<Port>& ports_;
  const std::vector<TensorDesc>& values_;
};

/// As in ONNX, an attribute with this prefix is an annotation, which any operator may have and none reads.
inline constexpr std::string_view note_prefix = "__";

/// A wildcard in `Definition::attributes`, for a user's operator that does not list the attributes that it
/// takes.
inline constexpr std::string_view any_attribute = "*";

/// Throws one Error that lists every operator with no definition, and every attribute that is not handled.
void check_supported(std::span<const Operator* const> operators);

/// Throws unless the operator has a value on each required port, and no more values than ports.
void check_ports(const Operator& op);

}  // namespace tensorkiln::graph
