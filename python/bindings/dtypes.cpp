// tk.DType: one object for each dtype.
#include <array>

#include "base/dtype.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

struct DTypeObject {
  DType dtype;
};

std::array<nb::handle, dtype_count> objects;
std::array<nb::handle, dtype_count> numpy_dtypes;

nb::str name_of(DType dtype) { return nb::str(dtype_name(dtype).data(), dtype_name(dtype).size()); }

std::optional<DType> find_name(std::string_view name) {
  for (int i = 0; i < dtype_count; ++i) {
    if (dtype_name(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace

nb::handle numpy_dtype(DType dtype) {
  nb::handle& cached = numpy_dtypes[static_cast<int>(dtype)];
  if (!cached) {
    // Importing it teaches NumPy these names.
    if (is_narrow(dtype) && dtype != DType::float16) nb::module_::import_("ml_dtypes");
    cached = numpy_module().attr("dtype")(name_of(dtype)).release();
  }
  return cached;
}

std::optional<DType> find_dtype(nb::handle object) {
  for (int i = 0; i < dtype_count; ++i) {
    if (object.is(objects[i]) || object.is(numpy_dtypes[i])) return static_cast<DType>(i);
  }
  if (nb::isinstance<nb::str>(object)) return find_name(as_text(object, "dtype"));
  const nb::object numpy_class = numpy_module().attr("dtype");
  if (!object.is_type() && !nb::isinstance(object, numpy_class)) return std::nullopt;
  try {
    const std::optional<DType> dtype = find_name(nb::str(numpy_class(object).attr("name")).c_str());
    if (dtype) numpy_dtype(*dtype);  // Caches it, for the fast path above.
    return dtype;
  } catch (const nb::python_error&) {
    return std::nullopt;  // An abstract type, such as numpy.floating.
  }
}

DType as_dtype(nb::handle object) {
  if (const std::optional<DType> dtype = find_dtype(object)) return *dtype;
  return dtype_from_name(as_text(nb::str(object), "dtype"));
}

nb::object to_python(DType dtype) { return nb::borrow(objects[static_cast<int>(dtype)]); }

void bind_dtypes(nb::module_& m) {
  const auto name = [](DTypeObject self) { return name_of(self.dtype); };
  nb::class_<DTypeObject>(m, "DType", "An element type, such as `tk.float32`. It equals its name.",
                          nb::is_final())
      .def_prop_ro("name", name)
      .def_prop_ro("itemsize", [](DTypeObject self) { return itemsize(self.dtype); })
      .def_prop_ro(
          "dtype", [](DTypeObject self) { return nb::borrow(numpy_dtype(self.dtype)); },
          "NumPy's dtype, through which NumPy accepts this object as one.")
      .def("__str__", name)
      .def("__repr__", [](DTypeObject self) { return nb::str("tensorkiln.{}").format(name_of(self.dtype)); })
      .def("__reduce__", name)
      .def("__hash__", [](DTypeObject self) { return nb::hash(name_of(self.dtype)); })
      .def(
          "__eq__", [](DTypeObject self, nb::handle other) { return find_dtype(other) == self.dtype; },
          nb::arg().none())
      .attr("__module__") = "tensorkiln";
  for (int i = 0; i < dtype_count; ++i) {
    const auto dtype = static_cast<DType>(i);
    objects[i] = nb::cast(DTypeObject{dtype}).release();
    m.attr(name_of(dtype)) = objects[i];
  }
}

}  // namespace tensorkiln::python
