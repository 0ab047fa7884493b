// The methods and properties of tk.Tensor.
#include <nanobind/stl/string.h>

#include <numeric>

#include "base/dtype.h"
#include "tensor/format.h"
#include "tensor/tensor_impl.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

template <typename F>
void def_property(const char* name, F getter, const char* doc) {
  const nb::handle property = reinterpret_cast<PyObject*>(&PyProperty_Type);
  tensor_type().attr(name) = property(nb::cpp_function(getter), nb::none(), nb::none(), doc);
}

/// `f(2, 3)` or `f((2, 3))`.
std::vector<std::int64_t> integer_arguments(const nb::args& args, const char* what) {
  return as_integers(args.size() == 1 ? nb::handle(args[0]) : nb::handle(args), what);
}

Tensor transposed(const Tensor& self) {
  std::vector<std::int64_t> axes(self.ndim());
  std::iota(axes.rbegin(), axes.rend(), 0);
  return self.permute(axes);
}

Tensor clone(const Tensor& self) { return convert(self, self.device(), self.dtype(), {.copy = true}); }

template <PyObject* (*Convert)(PyObject*)>
nb::object real_number(const Tensor& self) {
  const nb::object value = item(self);
  try {
    return checked(Convert(value.ptr()));
  } catch (nb::python_error& error) {
    rethrow_as_ours(error,
                    fmt::format("the {} element {}", dtype_name(self.dtype()), nb::repr(value).c_str()));
  }
}

nb::object as_index(const Tensor& self) {
  if (self.ndim() != 0 || !is_integer(self.dtype())) {
    fail(ErrorKind::type, "only a rank-0 integer tensor can be an index, not {}", self.desc().str());
  }
  return item(self);
}

nb::object format(const Tensor& self, const nb::str& specification) {
  if (nb::len(specification) == 0) return nb::cast(self.str());
  return checked(PyObject_Format(item(self).ptr(), specification.ptr()));
}

nb::object to_format(nb::handle self, nb::handle name) {
  const Tensor source = as_tensor(self);
  const Format format = format_from_name(as_text(name, "format"));
  const Tensor result = [&] {
    const ReleaseGil release(is_slow_to_copy(source));
    return source.to_format(format);
  }();
  return result.is_same(source) ? nb::borrow(self) : to_python(result);
}

void def_properties() {
  def_property("shape", [](const Tensor& t) { return to_tuple(t.shape()); }, "The size of each axis.");
  def_property("strides", [](const Tensor& t) { return to_tuple(t.strides()); }, "In elements, not bytes.");
  def_property("ndim", &Tensor::ndim, "The number of axes.");
  def_property("size", &Tensor::numel, "The number of elements.");
  def_property("nbytes", &Tensor::nbytes, "The bytes that a contiguous copy would take.");
  def_property("dtype", &Tensor::dtype, "The element type.");
  def_property("device", &Tensor::device, "Where the elements are.");
  def_property("desc", &Tensor::desc, "Shape, dtype and format, as a TensorDesc.");
  def_property(
      "format", [](const Tensor& t) { return std::string(format_name(t.desc().format)); },
      "How the axes are to be read: see `to_format`.");
  def_property("T", transposed, "A view with the axes reversed.");
  def_method("is_contiguous", &Tensor::is_contiguous,
             "Whether the elements are adjacent, in row-major order.");
  def_method("is_read_only", &Tensor::is_read_only, "Whether writes are refused.");
}

void def_layout_changes() {
  def_method(
      "reshape",
      [](const Tensor& self, const nb::args& shape) {
        const std::vector<std::int64_t> sizes = integer_arguments(shape, "reshape");
        const ReleaseGil release(!self.is_contiguous() && is_slow_to_copy(self));
        return self.reshape(sizes);
      },
      "A view if the strides allow it, otherwise a copy. One size may be -1.");
  def_method(
      "permute",
      [](const Tensor& self, const nb::args& axes) {
        return self.permute(integer_arguments(axes, "permute"));
      },
      "A view whose axis i is this tensor's axes[i].");
  def_method(
      "contiguous",
      [](nb::handle self) {
        const Tensor tensor = as_tensor(self);
        return tensor.is_contiguous() ? nb::borrow(self) : to_python(clone(tensor));
      },
      "This tensor if it is contiguous, otherwise a copy.");
  def_method("clone", clone, "An independent, contiguous, writable copy.");
  def_method("to", call_to,
             "to(dtype=None, non_blocking=False, copy=False)\n"
             "to(device=None, dtype=None, non_blocking=False, copy=False)\n"
             "to(other, non_blocking=False, copy=False)\n\n"
             "This tensor if there is nothing to change and `copy` is false, otherwise a contiguous copy.");
  def_method(
      "to_format", to_format, nb::arg("format").none(),
      "The elements rearranged into ND, NCHW, NHWC, NC1HWC0, FRACTAL_Z or FRACTAL_NZ.\n\n"
      "The result remembers its format and origin, so it converts back. Four axes in ND count as NCHW.");
  def_method(
      "synchronize",
      [](const Tensor& self) {
        const ReleaseGil release(!impl_of(self).is_direct());
        self.synchronize();
      },
      "Waits for queued work on these elements, and raises if it failed.");
}

void def_conversions() {
  def_method("tolist", to_nested, "The elements, as Python numbers in nested lists.");
  def_method("__bool__", [](const Tensor& self) { return nb::bool_(item(self)); });
  def_method("__int__", real_number<PyNumber_Long>);
  def_method("__float__", real_number<PyNumber_Float>);
  def_method("__complex__", [](const Tensor& self) {
    return nb::handle(reinterpret_cast<PyObject*>(&PyComplex_Type))(item(self));
  });
  def_method("__index__", as_index);
  def_method("__repr__", &Tensor::str);
  def_method("__format__", format);
}

}  // namespace

bool is_slow_to_copy(const Tensor& tensor) {
  return tensor.numel() > 1 << 14 || !impl_of(tensor).is_direct();
}

Tensor convert(const Tensor& tensor, Device device, DType dtype, const ToOptions& options) {
  if (!options.copy && device == tensor.device() && dtype == tensor.dtype()) return tensor;
  const ReleaseGil release(is_slow_to_copy(tensor) || !device.is_cpu());
  return tensor.to(device, dtype, options);
}

void bind_tensor(nb::module_& m) {
  m.attr("Tensor") = create_tensor_type();
  def_properties();
  def_layout_changes();
  def_conversions();
}

}  // namespace tensorkiln::python
