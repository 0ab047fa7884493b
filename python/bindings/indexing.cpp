// t[key] and t[key] = value.
#include <array>

#include "core/subscript.h"
#include "core/tensor_impl.h"
#include "te_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

[[noreturn]] void refuse_key(nb::handle key) {
  const char* advice = is_symbolic(key)
                           ? "; te.const(t) can be read in a formula, and tk.take(t, indices) under tk.jit"
                       : is_array(key) || PyList_Check(key.ptr()) ? "; tk.take selects by an array of indices"
                                                                  : "";
  fail(ErrorKind::index, "an index is an integer, a slice, None or an ellipsis, not {}{}", class_of(key),
       advice);
}

std::int64_t parse_index(nb::handle key) {
  // To NumPy a bool is a mask, not 0 or 1.
  if (PyBool_Check(key.ptr())) refuse_key(key);
  const Py_ssize_t index = PyNumber_AsSsize_t(key.ptr(), PyExc_OverflowError);
  if (index != -1 || PyErr_Occurred() == nullptr) return index;
  const nb::python_error error;
  if (!error.matches(PyExc_OverflowError)) refuse_key(key);
  fail(ErrorKind::index, "an index is out of range: it does not fit in int64");
}

Subscript parse_item(nb::handle key) {
  if (key.is_none()) return {Subscript::Kind::new_axis};
  if (key.is(Py_Ellipsis)) return {Subscript::Kind::ellipsis};
  if (!PySlice_Check(key.ptr())) return {Subscript::Kind::index, parse_index(key)};
  Py_ssize_t start = 0, stop = 0, step = 0;
  if (PySlice_Unpack(key.ptr(), &start, &stop, &step) != 0) {
    nb::python_error error;
    rethrow_as_ours(error, nb::repr(key).c_str());
  }
  return {Subscript::Kind::slice, start, stop, step};
}

}  // namespace

Tensor get_item(const Tensor& tensor, nb::handle key) {
  if (PyLong_CheckExact(key.ptr())) return tensor[parse_index(key)];
  std::array<Subscript, 2 * max_tensor_rank + 1> items;
  std::size_t count = 0;
  if (PyTuple_Check(key.ptr())) {
    const auto keys = nb::borrow<nb::tuple>(key);
    if (keys.size() > items.size()) fail(ErrorKind::index, "too many indices: {}", keys.size());
    for (const nb::handle part : keys) items[count++] = parse_item(part);
  } else {
    items[count++] = parse_item(key);
  }
  return subscript(tensor, std::span(items).first(count));
}

void set_item(const Tensor& tensor, nb::handle key, nb::handle value) {
  const Tensor target = get_item(tensor, key);
  if (const std::optional<Number> number = find_number(value, target.dtype())) {
    const ReleaseGil release(is_slow_to_copy(target));
    detail::write_at({&impl_of(target), 0, 0}, number->dtype, number->bytes);
    return;
  }
  const Tensor source = is_array(value) ? as_tensor(value) : from_nested(value, target.dtype());
  const ReleaseGil release(is_slow_to_copy(target) || is_slow_to_copy(source));
  target.copy_from(source);
}

}  // namespace tensorkiln::python
