// Operators' attributes, to and from Python objects.
#include "tensor/attribute.h"

#include <algorithm>

#include "bindings.h"

namespace tensorkiln::python {
namespace {

/// NumPy's scalars count as numbers, and its arrays, even of no axes, do not.
bool is_a(nb::handle object, const char* kind) {
  return nb::isinstance(object, nb::module_::import_("numbers").attr(kind));
}

Attribute as_list(nb::handle object, const char* what) {
  std::vector<Attribute> items;
  for (const nb::handle item : object) {
    if (is_list(item)) fail(ErrorKind::type, "{}: expected a flat list, got a nested one", what);
    items.push_back(as_attribute(item, what));
  }
  const auto any_is = [&]<typename T>(const T&) {
    return std::ranges::any_of(items, [](const Attribute& item) { return item.get_if<T>() != nullptr; });
  };
  const auto all_as = [&]<typename T>(std::vector<T> values) {
    for (const Attribute& item : items) values.push_back(attribute_as<T>(item, what));
    return Attribute(std::move(values));
  };
  if (any_is(std::string())) return all_as(std::vector<std::string>());
  return any_is(0.0) ? all_as(std::vector<double>()) : all_as(std::vector<std::int64_t>());
}

template <typename T>
nb::object value_to_python(const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return text_of(value);
  } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, Tensor>) {
    return nb::cast(value);
  } else if constexpr (requires { value.size(); }) {
    return nb::tuple(to_list(value, value_to_python<typename T::value_type>));
  } else {
    return nb::ellipsis();
  }
}

}  // namespace

Attribute as_attribute(nb::handle object, const char* what) {
  if (nb::isinstance<nb::str>(object)) return as_string(object, what);
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (is_list(object)) return as_list(object, what);
  if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
  if (PyLong_Check(object.ptr()) || is_a(object, "Integral")) return as_integer(object, what);
  if (is_a(object, "Real")) return static_cast<double>(nb::float_(object));
  if (is_array(object)) return as_tensor(object).clone();
  fail(ErrorKind::type, "{}: expected a number, a str, a list of those or an array, got {}", what,
       class_of(object));
}

Attributes as_attributes(nb::handle object) {
  Attributes attributes;
  for (const auto [key, value] : as_dict(object, "attributes")) {
    const std::string name(as_text(key, "an attribute's name"));
    if (!value.is_none()) attributes.emplace(name, as_attribute(value, name.c_str()));
  }
  return attributes;
}

nb::object to_python(const Attribute& attribute) {
  return std::visit([](const auto& value) { return value_to_python(value); },
                    detail::AttributeAccess::value(attribute));
}

}  // namespace tensorkiln::python
