// Python's strings, lists and dicts at a program's edge.
#pragma once

#include <map>
#include <unordered_map>

#include "bindings.h"
#include "runtime/program_state.h"

namespace tensorkiln::python {

/// Converts the values of one run, and remembers the strings that the model does not know.
class EdgeValues {
 public:
  explicit EdgeValues(const Program& program) : state_(detail::ProgramAccess::state(program)) {}

  /// Whether the program has only tensors of numbers.
  bool is_plain() const { return state_.edge.types.empty(); }
  /// The model's own names for the values that some ports stand for.
  std::vector<std::string> names_of(std::span<const TensorDesc> ports) const;

  /// The same values as a file declares them: a name, a dtype or else a type's text, and a shape.
  nb::list declared(std::span<const TensorDesc> ports) const;

  /// Adds the tensors that stand for an input. False if it is to be a tensor as it is.
  bool flatten(std::string_view name, nb::handle value, std::map<std::string, Tensor>& tensors);
  /// By the model's own names.
  nb::dict restore(const Outputs& outputs);

 private:
  std::int64_t code_of(nb::handle string);
  nb::handle string_at(std::int64_t code);
  DType dtype_of_port(const std::string& name) const;

  Tensor to_tensor(nb::handle array, bool has_strings);
  nb::object to_array(const Tensor& tensor, bool has_strings);
  std::pair<Tensor, Tensor> flatten_sequence(nb::handle items, const Edge::Type& type,
                                             std::span<const std::string> parts);
  std::pair<Tensor, Tensor> flatten_map(nb::handle map, const Edge::Type& type, DType dtype);
  nb::list to_sequence(const Tensor& elements, const Tensor& shapes, bool has_strings);
  nb::list to_maps(const Tensor& rows, const Edge::Type& type);

  const detail::ProgramState& state_;
  /// The strings that only this run has, and their codes.
  std::unordered_map<std::string, std::int64_t> others_;
  std::unordered_map<std::int64_t, nb::object> objects_;
};

}  // namespace tensorkiln::python
