// The context in which a definition lowers one node: its inputs, its attributes and the shape environment.
#pragma once

#include <initializer_list>
#include <optional>

#include "graph/definition.h"
#include "graph/graph.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {

class Scope;

/// A definition's errors need only say what is wrong. Lowering adds the operator, its inputs' shapes and the
/// node's name.
class Call {
 public:
  Call(const Operator& op, Tensors inputs, ShapeEnv& shape_env, Scope& scope)
      : shape_env(shape_env), scope(scope), op_(op), inputs_(std::move(inputs)) {}

  ShapeEnv& shape_env;
  /// The values of the surrounding graph, which a graph that is an attribute may read.
  Scope& scope;

  int version() const { return op_.version; }

  const Tensors& inputs() const { return inputs_; }
  bool has_input(std::size_t i) const { return i < inputs_.size() && inputs_[i].defined(); }
  const expr::Tensor& input(std::size_t i) const;
  /// Undefined if it is left out.
  expr::Tensor optional_input(std::size_t i) const { return has_input(i) ? inputs_[i] : expr::Tensor(); }
  /// The values of a dynamic port that starts at `first`. None may be left out.
  Tensors inputs_from(std::size_t first) const;
  /// The name of the input's port, for errors.
  std::string label(std::size_t i) const { return port_label(op_.definition->inputs, i); }
  std::size_t output_count() const { return op_.outputs.size(); }
  bool wants_output(std::size_t i) const { return i < op_.outputs.size() && !op_.outputs[i].name.empty(); }

  // Attributes. One with no default is required.

  const Attributes& attributes() const { return op_.attributes; }
  bool has(std::string_view name) const { return op_.attributes.contains(name); }
  /// Throws unless there is one of that name.
  void require_attribute(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise) != 0; }
  double real(std::string_view name, std::optional<double> otherwise = {}) const;
  std::string text(std::string_view name) const;
  /// The one of `options` that the attribute names. The first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> options) const;
  /// Empty by default.
  std::vector<std::int64_t> integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  const Graph& graph(std::string_view name) const;

  // Inputs that act as parameters, such as shapes, axes and bounds. Their number of elements must be a
  // compile-time constant.

  /// The elements, partially evaluated to constants or formulas of sizes where possible.
  expr::Exprs elements(std::size_t input) const;
  /// The only element.
  expr::PrimExpr scalar(std::size_t input) const;
  /// As Dims, for bounds, pads and shapes. An element that depends on data becomes a symbol that is read at
  /// run time.
  std::vector<Dim> values(std::size_t input) const;
  Dim value(std::size_t input) const { return shape_env.value(scalar(input)); }
  /// As compile-time constants, for axes and other values that decide the structure. See
  /// `ShapeEnv::specialise`.
  std::vector<std::int64_t> constants(std::size_t input) const;
  std::int64_t constant(std::size_t input) const;
  /// From the input if there is one, or else from the attribute that older versions have in its place.
  std::vector<Dim> values(std::size_t input, std::string_view attribute) const;
  std::vector<std::int64_t> constants(std::size_t input, std::string_view attribute) const;

 private:
  const Operator& op_;
  Tensors inputs_;
};

}  // namespace tensorkiln::graph
