// Finding an operator's ports by name.
#pragma once

#include <optional>
#include <string_view>

#include "graph/definition.h"
#include "graph/graph.h"

namespace tensorkiln::graph {

/// Only the last port can be dynamic.
inline bool has_dynamic_port(std::span<const Port> ports) {
  return !ports.empty() && ports.back().kind == Port::Kind::dynamic;
}

/// The inputs or the outputs of one operator. A position counts each value of a dynamic port. The error for
/// a port that the operator lacks lists those that it has.
class Side {
 public:
  static Side inputs_of(const Operator& op) { return {op, "input", op.definition->inputs, op.inputs}; }
  static Side outputs_of(const Operator& op) { return {op, "output", op.definition->outputs, op.outputs}; }

  /// Of a port that is not dynamic, which may be left out, or of one value of a dynamic port: "inputs[2]".
  std::size_t position(std::string_view port) const;
  std::size_t position(std::size_t index) const;
  std::size_t position(std::string_view port, std::size_t index) const;
  /// The name of the value there. Throws if the port is left out.
  const std::string& value(std::size_t position) const;

 private:
  Side(const Operator& op, const char* word, const std::vector<Port>& ports,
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

}  // namespace tensorkiln::graph
