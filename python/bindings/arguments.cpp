// Plain arguments, with errors that name them.
#include <algorithm>
#include <climits>

#include "bindings.h"
#include "symbolic/symbolic.h"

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

int as_clamped_int(nb::handle object, const char* what) {
  return static_cast<int>(std::clamp<std::int64_t>(as_integer(object, what), INT_MIN, INT_MAX));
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
    NB_TUPLE_SET_ITEM(tuple.ptr(), i, checked(PyLong_FromLongLong(values[i])).release().ptr());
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

nb::dict as_dict(nb::handle object, const char* what) {
  if (PyDict_Check(object.ptr())) return nb::borrow<nb::dict>(object);
  if (!nb::hasattr(object, "keys")) {
    fail(ErrorKind::type, "{}: expected a dict whose keys are names, got {}", what, class_of(object));
  }
  return nb::borrow<nb::dict>(nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(object));
}

DimRange as_range(nb::handle object, const char* what) {
  const bool is_pair = is_list(object) && nb::len(object) == 2;
  if (is_pair && nb::object(object[1]).is_none()) return {as_integer(object[0], what), Interval().high};
  const std::vector<std::int64_t> ends = as_integers(object, what);
  if (ends.empty() || ends.size() > 2) {
    fail(ErrorKind::value, "{}: expected one size or (low, high), got {} values", what, ends.size());
  }
  return {ends.front(), ends.back()};
}

std::filesystem::path as_path(nb::handle object) {
  try {
    const auto bytes = nb::borrow<nb::bytes>(nb::module_::import_("os").attr("fsencode")(object));
    return std::string_view(bytes.c_str(), bytes.size());
  } catch (nb::python_error& error) {
    rethrow_as_ours(error, "path");
  }
}

}  // namespace tensorkiln::python
