// Python objects as the operands of array functions, and back.
#include <cstring>

#include "array_bindings.h"
#include "frontends/te/handles.h"
#include "te_bindings.h"
#include "tensor_bindings.h"
#include "tensorkiln/ops.h"

namespace tensorkiln::python {
namespace {

Operand from_number(const Number& number) {
  Tensor scalar = empty({}, number.dtype);
  std::memcpy(scalar.mutable_raw_data(), number.bytes, itemsize(number.dtype));
  return Operand(std::move(scalar)).weak();
}

}  // namespace

std::optional<Operand> find_operand(nb::handle object, DType target) {
  if (const Tensor* tensor = held_tensor(object)) return *tensor;
  if (is_numpy(object)) return as_tensor(object);
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (const auto number = find_number(object, target)) return from_number(*number);
  if (nb::isinstance<te::Tensor>(object)) {
    const auto& traced = nb::cast<const te::Tensor&>(object);
    api::unwrap(traced);  // Throws if its trace has ended.
    return traced;
  }
  if (nb::isinstance<te::PrimExpr>(object)) return detail::to_operand(nb::cast<const te::PrimExpr&>(object));
  if (is_list(object)) return from_nested(object, std::nullopt);
  if (is_array(object)) return as_tensor(object);
  // A float argument of a function under tk.jit.
  if (nb::hasattr(object.type(), "_as_input"))
    return Operand(nb::cast<te::Tensor>(object.attr("_as_input")())).weak();
  return std::nullopt;
}

bool is_array_operand(nb::handle other) {
  if (held_tensor(other) != nullptr || PyFloat_Check(other.ptr()) || PyLong_Check(other.ptr())) return true;
  if (nb::isinstance<te::PrimExpr>(other))
    return !api::is_in_formula() && !api::uses_index(nb::cast<const te::PrimExpr&>(other));
  return is_array(other) || PyComplex_Check(other.ptr()) || is_list(other) || is_symbolic(other) ||
         nb::hasattr(other.type(), "_as_input");
}

Operand as_operand(nb::handle object, std::string_view what, DType target) {
  if (object.is_none()) return {};
  try {
    if (std::optional<Operand> operand = find_operand(object, target)) return std::move(*operand);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", what, error.what());
  }
  fail(ErrorKind::type, "{}: expected a tensor, an array or a number, got {}", what, class_of(object));
}

nb::object to_python(const Operand& operand) {
  if (!operand.is_traced()) return to_python(operand.tensor());
  nb::object traced = nb::cast(operand.traced(), nb::rv_policy::copy);
  belongs_to_trace(traced);
  return traced;
}

nb::object to_python_results(const array::Operands& results) {
  if (results.size() == 1) return to_python(results[0]);
  return nb::tuple(to_list(results, [](const Operand& result) { return to_python(result); }));
}

Dim as_dim(nb::handle object, const char* what) {
  if (!is_symbolic(object)) return as_integer(object, what);
  const te::PrimExpr size = as_expr(object);
  if (const auto known = size.as_integer()) return *known;
  if (api::unwrap(size).op() != expr::Op::index || api::uses_index(size))
    fail(ErrorKind::type, "{}: {} is not an integer or a formula of sizes; tk.op takes one that is data",
         what, size.str());
  return api::unwrap(size)->index;
}

}  // namespace tensorkiln::python
