// The operator graph, as in ONNX: nodes joined by the names of the values that they read and produce.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "tensorkiln/attribute.h"
#include "tensorkiln/tensor_desc.h"

namespace tensorkiln::graph {

struct Definition;

/// A node of the graph.
struct Operator {
  std::string name;
  std::shared_ptr<const Definition> definition;
  /// The version of the definition's domain, which says what the operator means: ONNX's opset.
  int version = 0;
  /// One for each port (formal parameter) in the definition's order, and one for each value of a dynamic
  /// (variadic) port. `name` is the value's, and is empty for an omitted optional port. Types are filled in
  /// only in a saved graph.
  std::vector<TensorDesc> inputs, outputs;
  Attributes attributes;
};

struct Input {
  /// Each dimension is an integer or one named size.
  TensorDesc desc;
  /// If false, the shape is not known at all, and `LowerOptions::shapes` must give it.
  bool has_shape = true;
  /// If defined, the value when a run feeds none.
  Tensor default_value;
};

struct Graph {
  std::string name;
  std::vector<Input> inputs;
  /// ONNX's initializers. They may be unaligned, and may keep a mapped file open.
  std::map<std::string, Tensor, std::less<>> constants;
  /// In any order. A graph that is an attribute may also read the values of the graphs around it.
  std::vector<Operator> operators;
  /// The names of values.
  std::vector<std::string> outputs;
  std::map<std::string, std::string> metadata;
  /// Shapes that inputs have had, by name, such as those that a tracer saw. They give size hints, and are not
  /// saved.
  std::map<std::string, std::vector<std::int64_t>> example_shapes;
};

/// The operators that the `wanted` values depend on, in a topological order that follows the graph's own
/// where it can. A name that no operator produces is ignored. A cycle, or a value that is defined twice, is
/// an Error.
std::vector<const Operator*> operators_for(const Graph& graph, std::span<const std::string> wanted);

/// Every operator, in topological order, with the same errors.
std::vector<const Operator*> topological_order(const Graph& graph);

/// Visits the graph, and then the subgraphs among its attributes, at any depth.
void for_each_graph(const Graph& graph, FunctionRef<void(const Graph&)> visit);

/// The values that an operator reads: its inputs, and then those that its subgraphs capture from outer
/// scopes.
std::vector<std::string_view> values_read(const Operator& op);

}  // namespace tensorkiln::graph
