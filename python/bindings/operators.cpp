// Python's operators on tk.Tensor and te.Tensor.
#include <array>

#include "array_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

using array::Operands;

enum class Side { left, right, in_place };

nb::object binary_operator(const char* function, Side side, nb::handle self, nb::handle other) {
  if (!is_array_operand(other)) return nb::not_implemented();
  const std::array operands = {side == Side::right ? other : self, side == Side::right ? self : other};
  Operands results = call_array_function(function, operands);
  if (side != Side::in_place) return to_python(results[0]);
  const Operand target = as_operand(self, function);
  const Operand updated =
      without_gil([&] { return detail::call_function("update", {target, results[0]})[0]; });
  if (!updated.is_traced()) return nb::borrow(self);
  note_update(target, updated.traced());
  return to_python(updated);
}

void def_operators(nb::handle type) {
  const auto def = [&](const std::string& method, const char* function, Side side) {
    const std::string name = fmt::format("__{}__", method);
    type.attr(name.c_str()) = nb::cpp_function(
        [=](nb::handle self, nb::handle other) { return binary_operator(function, side, self, other); },
        nb::is_method(), nb::arg().none());
  };
  using Row = std::pair<std::string, const char*>;
  for (const auto& [method, function] :
       {Row{"add", "add"}, Row{"sub", "subtract"}, Row{"mul", "multiply"}, Row{"truediv", "divide"},
        Row{"floordiv", "floor_divide"}, Row{"mod", "remainder"}, Row{"pow", "pow"}, Row{"matmul", "matmul"},
        Row{"and", "bitwise_and"}, Row{"or", "bitwise_or"}, Row{"xor", "bitwise_xor"},
        Row{"lshift", "bitwise_left_shift"}, Row{"rshift", "bitwise_right_shift"}}) {
    def(method, function, Side::left);
    def("r" + method, function, Side::right);
    def("i" + method, function, Side::in_place);
  }
  for (const auto& [method, function] :
       {Row{"eq", "equal"}, Row{"ne", "not_equal"}, Row{"lt", "less"}, Row{"le", "less_equal"},
        Row{"gt", "greater"}, Row{"ge", "greater_equal"}}) {
    def(method, function, Side::left);
  }
  for (const auto& [method, function] : {Row{"__neg__", "negative"}, Row{"__pos__", "positive"},
                                         Row{"__abs__", "abs"}, Row{"__invert__", "bitwise_invert"}}) {
    type.attr(method.c_str()) = nb::cpp_function(
        [function = function](nb::handle self) {
          return to_python(call_array_function(function, std::array{self})[0]);
        },
        nb::is_method());
  }
}

}  // namespace

void bind_operators() {
  def_operators(tensor_type());
  def_operators(nb::type<te::Tensor>());
}

}  // namespace tensorkiln::python
