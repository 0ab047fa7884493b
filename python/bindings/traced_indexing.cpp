// NumPy's indexing of a te.Tensor.
#include <array>

#include "api/array/subscript.h"
#include "array_bindings.h"
#include "te_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

array::Selector as_selector(nb::handle key) {
  using Kind = Subscript::Kind;
  if (key.is_none()) return {Kind::new_axis};
  if (key.is(Py_Ellipsis)) return {Kind::ellipsis};
  if (!PySlice_Check(key.ptr())) {
    if (PyBool_Check(key.ptr()) || (PyIndex_Check(key.ptr()) == 0 && !is_symbolic(key)))
      fail(ErrorKind::index, "an index is an integer, a slice, None or an ellipsis, not {}", class_of(key));
    return {Kind::index, as_dim(key, "an index")};
  }
  const auto bound = [&](const char* name) {
    const nb::object given = key.attr(name);
    return given.is_none() ? std::nullopt : std::optional(as_dim(given, "a slice"));
  };
  return {Kind::slice, bound("start"), bound("stop"), bound("step").value_or(1).value()};
}

}  // namespace

nb::object traced_subscript(nb::handle self, nb::handle key) {
  if (nb::isinstance<te::Tensor>(key) || PyList_Check(key.ptr()) || (is_array(key) && !is_numpy_scalar(key)))
    return to_python(call_array_function("take", std::array{self, key}, {{"axis", 0}})[0]);
  std::vector<array::Selector> items;
  for (const nb::handle item : PyTuple_Check(key.ptr()) ? nb::tuple(key) : nb::make_tuple(key))
    items.push_back(as_selector(item));
  return to_python(array::subscript(as_operand(self, "indexing"), items));
}

}  // namespace tensorkiln::python
