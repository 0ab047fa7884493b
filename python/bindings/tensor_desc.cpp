#include <nanobind/stl/string.h>

#include <array>

#include "bindings.h"

namespace tensorkiln::python {
namespace {

constexpr std::array format_names = {"ND", "NCHW", "NHWC", "NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"};

Format as_format(nb::handle object) {
  const std::string_view name = as_text(object, "format");
  std::string known;
  for (std::size_t i = 0; i < format_names.size(); ++i) {
    if (name == format_names[i]) return static_cast<Format>(i);
    known.append(i == 0 ? "" : ", ").append(format_names[i]);
  }
  fail(ErrorKind::value, "unknown format '{}': the formats are {}", name, known);
}

Dim as_dim(nb::handle object) {
  if (nb::isinstance<nb::str>(object)) return Dim(as_text(object, "shape"));
  const std::int64_t size = as_integer(object, "shape");
  if (size < 0) fail(ErrorKind::value, "shape: {} is negative; give an unknown size a name instead", size);
  return size;
}

void construct(TensorDesc* self, nb::handle shape, nb::handle dtype, nb::handle format, nb::handle name) {
  if (PySequence_Check(shape.ptr()) == 0 || nb::isinstance<nb::str>(shape)) {
    fail(ErrorKind::type, "shape: expected a sequence of integers and names, got {}", class_of(shape));
  }
  TensorDesc desc{
      .dtype = as_dtype(dtype), .format = as_format(format), .name = std::string(as_text(name, "name"))};
  for (const nb::handle size : shape) desc.shape.push_back(as_dim(size));
  new (self) TensorDesc(std::move(desc));
}

nb::tuple shape_of(const TensorDesc& desc) {
  nb::list sizes;
  for (const Dim& dim : desc.shape)
    sizes.append(dim.is_constant() ? nb::cast(dim.value()) : text_of(dim.str()));
  return nb::tuple(sizes);
}

const char* format_of(const TensorDesc& desc) { return format_names[static_cast<int>(desc.format)]; }

nb::tuple fields(const TensorDesc& desc) {
  return nb::make_tuple(shape_of(desc), desc.dtype, format_of(desc), text_of(desc.name));
}

nb::str repr(const TensorDesc& desc) {
  std::string pattern = "TensorDesc(shape={0}, dtype='{1}'";
  if (desc.format != Format::ND) pattern += ", format={2!r}";
  if (!desc.name.empty()) pattern += ", name={3!r}";
  return nb::str(nb::cast(pattern + ")").attr("format")(*fields(desc)));
}

bool equals(const TensorDesc& desc, nb::handle other) {
  return nb::isinstance<TensorDesc>(other) && fields(desc).equal(fields(nb::cast<const TensorDesc&>(other)));
}

}  // namespace

void bind_tensor_desc(nb::module_& m) {
  nb::class_<TensorDesc>(m, "TensorDesc", "A tensor without its data.", nb::is_final())
      .def("__init__", construct, nb::arg("shape"), nb::arg("dtype") = "float32", nb::arg("format") = "ND",
           nb::arg("name") = "")
      .def_prop_ro("shape", shape_of, "An int for each known size, and a str for each named one.")
      .def_prop_ro("dtype", [](const TensorDesc& self) { return self.dtype; })
      .def_prop_ro("format", format_of)
      .def_prop_ro("name", [](const TensorDesc& self) { return text_of(self.name); })
      .def("__repr__", repr)
      .def("__reduce__",
           [](const TensorDesc& self) { return nb::make_tuple(nb::type<TensorDesc>(), fields(self)); })
      .def("__hash__", [](const TensorDesc& self) { return nb::hash(fields(self)); })
      .def("__eq__", equals, nb::arg().none())
      .attr("__module__") = "tensorkiln";
}

}  // namespace tensorkiln::python
