// t[key] and t[key] = value, with NumPy's rules.
#include <algorithm>
#include <array>

#include "array_bindings.h"
#include "frontends/array/subscript.h"
#include "frontends/te/handles.h"
#include "te_bindings.h"
#include "tensor/tensor_impl.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

using Kind = Subscript::Kind;

[[noreturn]] void refuse_key(nb::handle key) {
  fail(ErrorKind::index,
       "an index is an integer, a slice, None, an ellipsis, or an array of integers or bools, not {}",
       class_of(key));
}

std::int64_t parse_index(nb::handle key) {
  const Py_ssize_t index = PyNumber_AsSsize_t(key.ptr(), PyExc_OverflowError);
  if (index != -1 || PyErr_Occurred() == nullptr) return index;
  const nb::python_error error;
  if (!error.matches(PyExc_OverflowError)) refuse_key(key);
  fail(ErrorKind::index, "an index is out of range: it does not fit in int64");
}

/// The items between the brackets.
auto items_of(PyObject* key) {
  const bool is_tuple = PyTuple_Check(key);
  return std::views::iota(Py_ssize_t{0}, is_tuple ? NB_TUPLE_GET_SIZE(key) : 1) |
         std::views::transform([=](Py_ssize_t i) { return is_tuple ? NB_TUPLE_GET_ITEM(key, i) : key; });
}

// Plain keys, which give a view with no allocation

bool is_plain(PyObject* item) {
  if (!PySlice_Check(item)) return PyLong_CheckExact(item) || item == Py_None || item == Py_Ellipsis;
  static const std::array names = {PyUnicode_InternFromString("start"), PyUnicode_InternFromString("stop"),
                                   PyUnicode_InternFromString("step")};
  return std::ranges::all_of(names, [&](PyObject* name) {
    const nb::object part = checked(PyObject_GetAttr(item, name));
    return part.is_none() || PyLong_Check(part.ptr()) || !is_symbolic(part);
  });
}

Subscript parse_plain(nb::handle item) {
  if (item.is_none()) return {Kind::new_axis};
  if (item.is(Py_Ellipsis)) return {Kind::ellipsis};
  if (!PySlice_Check(item.ptr())) return {Kind::index, parse_index(item)};
  Py_ssize_t start = 0, stop = 0, step = 0;
  if (PySlice_Unpack(item.ptr(), &start, &stop, &step) != 0) {
    nb::python_error error;
    rethrow_as_ours(error, nb::repr(item).c_str());
  }
  return {Kind::slice, start, stop, step};
}

/// Undefined unless the key is plain.
Tensor plain_view(const Tensor& tensor, PyObject* key) {
  if (PyLong_CheckExact(key)) return tensor[parse_index(key)];
  const auto given = items_of(key);
  std::array<Subscript, 2 * max_tensor_rank + 1> items;
  if (given.size() > items.size()) fail(ErrorKind::index, "too many indices: {}", given.size());
  if (!std::ranges::all_of(given, is_plain)) return {};
  std::ranges::transform(given, items.begin(), parse_plain);
  return subscript(tensor, std::span(items).first(given.size()));
}

// Any key

class Key {
 public:
  explicit Key(PyObject* key) {
    for (PyObject* const item : items_of(key)) items.push_back(parse(item));
  }

  std::vector<array::Selector> items;
  array::Operands symbolic_bounds;

 private:
  Dim bound(nb::handle object, const char* what) {
    Dim value = as_dim(object, what);
    if (!value.is_constant()) symbolic_bounds.push_back(as_operand(object, what));
    return value;
  }

  array::Selector parse(nb::handle item) {
    if (item.is_none()) return {Kind::new_axis};
    if (item.is(Py_Ellipsis)) return {Kind::ellipsis};
    if (PySlice_Check(item.ptr())) {
      const auto part = [&](const char* name) -> std::optional<Dim> {
        const nb::object given = item.attr(name);
        if (given.is_none()) return std::nullopt;
        // As in Python, an integer beyond int64 is just beyond the end.
        return PyLong_Check(given.ptr()) ? PyNumber_AsSsize_t(given.ptr(), nullptr) : bound(given, "a slice");
      };
      return {Kind::slice, part("start"), part("stop"), part("step").value_or(1).value()};
    }
    if (nb::isinstance<te::PrimExpr>(item) &&
        api::unwrap(nb::cast<const te::PrimExpr&>(item)).op() == expr::Op::index)
      return {Kind::index, bound(item, "an index")};
    if (is_list(item) || PyRange_Check(item.ptr())) {
      const Tensor list = from_nested(item, std::nullopt);
      return {.array = list.numel() == 0 ? list.to(DType::int64) : list};
    }
    // To NumPy a bool is a mask, not 0 or 1.
    if (!is_array(item) && !is_symbolic(item) && !PyBool_Check(item.ptr()))
      return {Kind::index, parse_index(item)};
    Operand array = as_operand(item, "indexing");
    if (array.is_traced() || array.tensor().ndim() > 0 || !is_integer(array.tensor().dtype()))
      return {.array = std::move(array)};
    return {Kind::index, parse_index(python::item(array.tensor()))};
  }
};

Operand select(const Operand& x, nb::handle key_object) {
  const Key key(key_object.ptr());
  const ReleaseGil released;
  return array::relying_on(array::subscript(x, key.items), key.symbolic_bounds);
}

}  // namespace

nb::object get_item(const Tensor& tensor, nb::handle key) {
  if (Tensor view = plain_view(tensor, key.ptr()); view.defined()) return to_python(std::move(view));
  const auto is_formula = [](PyObject* item) { return is_symbolic(item); };
  if (api::is_in_formula() && std::ranges::any_of(items_of(key.ptr()), is_formula))
    fail(ErrorKind::index, "a formula cannot read a tensor with data; te.const(t) can be read in a formula");
  return to_python(select(tensor, key));
}

nb::object traced_subscript(nb::handle self, nb::handle key) {
  return to_python(select(as_operand(self, "indexing"), key));
}

void set_item(const Tensor& tensor, nb::handle key, nb::handle value) {
  const Tensor view = plain_view(tensor, key.ptr());
  const std::optional<Number> number = find_number(value, tensor.dtype());
  if (number && view.defined()) {
    const ReleaseGil release(is_slow_to_copy(view));
    detail::write_at({&impl_of(view), 0, 0}, number->dtype, number->bytes);
    return;
  }
  const Tensor source = !number && is_array(value) ? as_tensor(value) : from_nested(value, tensor.dtype());
  if (view.defined()) {
    const ReleaseGil release(is_slow_to_copy(view) || is_slow_to_copy(source));
    return view.copy_from(source);
  }
  const Key parsed(key.ptr());
  const ReleaseGil released;
  array::assign(tensor, parsed.items, source);
}

}  // namespace tensorkiln::python
