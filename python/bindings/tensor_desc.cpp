// tk.TensorDesc.
#include "tensor/tensor_desc.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "tensor/format.h"

namespace tensorkiln::python {
namespace {

Format as_format(nb::handle object) { return format_from_name(as_text(object, "format")); }

Shape as_shape(nb::handle object, const char* what) {
  // An array of rank 0 passes for a sequence, but has no length.
  if (PySequence_Size(object.ptr()) < 0 || nb::isinstance<nb::str>(object)) {
    PyErr_Clear();
    fail(ErrorKind::type, "{}: expected a sequence of integers and names, got {}", what, class_of(object));
  }
  Shape shape;
  for (const nb::handle size : object) {
    if (nb::isinstance<nb::str>(size) && as_text(size, what).empty())
      fail(ErrorKind::value, "{}: the name of a size is empty", what);
    shape.push_back(nb::isinstance<nb::str>(size) ? Dim(as_text(size, what)) : as_integer(size, what));
  }
  return shape;
}

void construct(TensorDesc* self, nb::handle shape, nb::handle dtype, nb::handle format, nb::handle name,
               nb::handle ranges, nb::handle origin_shape, nb::handle origin_format) {
  TensorDesc desc{.shape = as_shape(shape, "shape"),
                  .dtype = as_dtype(dtype),
                  .format = as_format(format),
                  .name = as_string(name, "name")};
  if (!ranges.is_none()) {
    for (const auto [key, range] : as_dict(ranges, "ranges")) {
      desc.ranges.emplace_back(as_text(key, "ranges"), as_range(range, "ranges"));
    }
  }
  if (!origin_shape.is_none()) desc.origin_shape = as_shape(origin_shape, "origin_shape");
  if (!origin_format.is_none()) desc.origin_format = as_format(origin_format);
  normalize_ranges(desc);
  new (self) TensorDesc(std::move(desc));
}

nb::tuple sizes_of(const Shape& shape) {
  nb::list sizes;
  for (const Dim& dim : shape) sizes.append(dim.is_constant() ? nb::cast(dim.value()) : text_of(dim.str()));
  return nb::tuple(sizes);
}

nb::dict ranges_of(const TensorDesc& desc) {
  nb::dict ranges;
  for (const auto& [name, range] : desc.ranges) {
    ranges[text_of(name)] =
        nb::make_tuple(range.low, range.high == Interval().high ? nb::none() : nb::cast(range.high));
  }
  return ranges;
}

nb::object origin_shape_of(const TensorDesc& desc) {
  return desc.origin_shape.empty() ? nb::none() : nb::object(sizes_of(desc.origin_shape));
}

nb::object origin_format_of(const TensorDesc& desc) {
  return desc.origin_shape.empty() ? nb::none() : nb::cast(format_name(desc.origin_format));
}

/// The constructor's arguments.
nb::tuple fields(const TensorDesc& desc) {
  return nb::make_tuple(sizes_of(desc.shape), desc.dtype, format_name(desc.format), text_of(desc.name),
                        ranges_of(desc), origin_shape_of(desc), origin_format_of(desc));
}

nb::str repr(const TensorDesc& desc) {
  std::string pattern = "TensorDesc(shape={0}, dtype='{1}'";
  if (desc.format != Format::ND) pattern += ", format={2!r}";
  if (!desc.name.empty()) pattern += ", name={3!r}";
  if (!desc.ranges.empty()) pattern += ", ranges={4}";
  if (!desc.origin_shape.empty()) pattern += ", origin_shape={5}, origin_format={6!r}";
  return nb::str(nb::cast(pattern + ")").attr("format")(*fields(desc)));
}

bool equals(const TensorDesc& desc, nb::handle other) {
  return nb::isinstance<TensorDesc>(other) && fields(desc).equal(fields(nb::cast<const TensorDesc&>(other)));
}

}  // namespace

void bind_tensor_desc(nb::module_& m) {
  using namespace nb::literals;
  nb::class_<TensorDesc>(m, "TensorDesc", "A tensor without its data.", nb::is_final())
      .def("__init__", construct, "shape"_a.none(), "dtype"_a.none() = "float32", "format"_a.none() = "ND",
           "name"_a.none() = "", "ranges"_a = nb::none(), "origin_shape"_a = nb::none(),
           "origin_format"_a = nb::none())
      .def_prop_ro(
          "shape", [](const TensorDesc& self) { return sizes_of(self.shape); },
          "An int for each known size, and a str for each name or formula of names.")
      .def_prop_ro("dtype", [](const TensorDesc& self) { return self.dtype; })
      .def_prop_ro("format", [](const TensorDesc& self) { return format_name(self.format); })
      .def_prop_ro("name", [](const TensorDesc& self) { return text_of(self.name); })
      .def_prop_ro(
          "ranges", ranges_of,
          "(low, high), both included, for the named sizes that have limits. None is no upper limit.")
      .def_prop_ro("origin_shape", origin_shape_of, "For a blocked format, the shape it was made from.")
      .def_prop_ro("origin_format", origin_format_of, "For a blocked format, the format it was made from.")
      .def("__repr__", repr)
      .def("__reduce__",
           [](const TensorDesc& self) { return nb::make_tuple(nb::type<TensorDesc>(), fields(self)); })
      .def("__hash__",
           [](const TensorDesc& self) {
             return nb::hash(nb::make_tuple(sizes_of(self.shape), text_of(self.name)));
           })
      .def("__eq__", equals, nb::arg().none())
      .attr("__module__") = "tensorkiln";
}

}  // namespace tensorkiln::python
