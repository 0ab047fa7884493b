#include "graph/graph.h"

#include "core/error.h"
#include "graph/definition.h"

namespace tensorkiln::graph {
namespace {

/// The inputs or the outputs of one operator.
struct Side {
  const Operator& op;
  const char* word;
  const std::vector<Port>& ports;
  const std::vector<TensorDesc>& values;

  bool has(std::size_t position) const { return position < values.size() && !values[position].name.empty(); }

  const TensorDesc& at(std::size_t position) const {
    if (!has(position)) refuse(std::to_string(position));
    return values[position];
  }

  const TensorDesc& find(std::string_view name, bool dynamic, std::size_t index) const {
    for (std::size_t i = 0; i < ports.size(); ++i) {
      const bool matches = ports[i].name == name && (ports[i].kind == Port::Kind::dynamic) == dynamic;
      if (matches && index < values.size() && has(i + index)) return values[i + index];
    }
    refuse(dynamic ? fmt::format("'{}[{}]'", name, index) : fmt::format("'{}'", name));
  }

  [[noreturn]] void refuse(const std::string& wanted) const {
    std::vector<std::string> real;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (has(i)) real.push_back(port_label(ports, i));
    }
    fail(ErrorKind::value, "{} has no {} {}; it has {} (node '{}')", op.definition->type, word, wanted,
         real.empty() ? "none" : join(real), op.name);
  }
};

Side inputs_of(const Operator& op) { return {op, "input", op.definition->inputs, op.inputs}; }
Side outputs_of(const Operator& op) { return {op, "output", op.definition->outputs, op.outputs}; }

}  // namespace

const TensorDesc& Operator::input_desc(std::size_t index) const { return inputs_of(*this).at(index); }

const TensorDesc& Operator::input_desc(std::string_view port) const {
  return inputs_of(*this).find(port, false, 0);
}

const TensorDesc& Operator::dynamic_input_desc(std::string_view port, std::size_t index) const {
  return inputs_of(*this).find(port, true, index);
}

const TensorDesc& Operator::output_desc(std::size_t index) const { return outputs_of(*this).at(index); }

const TensorDesc& Operator::output_desc(std::string_view port) const {
  return outputs_of(*this).find(port, false, 0);
}

const TensorDesc& Operator::dynamic_output_desc(std::string_view port, std::size_t index) const {
  return outputs_of(*this).find(port, true, index);
}

}  // namespace tensorkiln::graph
