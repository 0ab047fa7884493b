// Plain arguments, with errors that name them.
#include "bindings.h"

namespace tensorkiln::python {

std::int64_t as_integer(nb::handle object, const char* what) {
  if (PyIndex_Check(object.ptr()) == 0) {
    fail(ErrorKind::type, "{}: expected an integer, got {}", what, class_of(object));
  }
  try {
    int overflow = 0;
    const nb::object integer = checked(PyNumber_Index(object.ptr()));
    const std::int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
    if (overflow != 0)
      fail(ErrorKind::overflow, "{}: {} does not fit in int64", what, nb::repr(integer).c_str());
    return value;
  } catch (nb::python_error& error) {
    rethrow_as_ours(error, what);
  }
}

std::vector<std::int64_t> as_integers(nb::handle object, const char* what) {
  if (PySequence_Check(object.ptr()) == 0 || PySequence_Size(object.ptr()) < 0) {
    PyErr_Clear();
    return {as_integer(object, what)};
  }
  std::vector<std::int64_t> values;
  for (const nb::handle item : object) values.push_back(as_integer(item, what));
  return values;
}

nb::tuple to_tuple(IntList values) {
  auto tuple = nb::steal<nb::tuple>(checked(PyTuple_New(std::ssize(values))).release());
  for (Py_ssize_t i = 0; i < std::ssize(values); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, checked(PyLong_FromLongLong(values[i])).release().ptr());
  }
  return tuple;
}

std::string_view as_text(nb::handle object, const char* what) {
  if (!PyUnicode_Check(object.ptr()))
    fail(ErrorKind::type, "{}: expected a str, got {}", what, class_of(object));
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) {
    nb::python_error error;
    rethrow_as_ours(error, what);
  }
  return {text, static_cast<std::size_t>(size)};
}

}  // namespace tensorkiln::python
