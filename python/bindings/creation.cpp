// New tensors: from data, from a shape, and from a pickle.
#include <cstring>

#include "tensor/format.h"
#include "tensor/scalar_cast.h"
#include "tensor/tensor_impl.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

Tensor make_tensor(nb::handle data, nb::handle dtype, nb::handle device) {
  const std::optional<DType> wanted = dtype.is_none() ? std::nullopt : std::optional(as_dtype(dtype));
  const bool shared = is_array(data) && !is_numpy_scalar(data);
  const Tensor source = shared ? as_tensor(data) : from_nested(data, wanted);
  return convert(source, device.is_none() ? source.device() : as_device(device),
                 wanted.value_or(source.dtype()), {.copy = shared});
}

Tensor make_empty(nb::handle shape, nb::handle dtype, nb::handle device) {
  return empty(as_integers(shape, "shape"), dtype.is_none() ? DType::float64 : as_dtype(dtype),
               device.is_none() ? Device() : as_device(device));
}

/// The commonest calls of `zeros` and its like take longer to dispatch than to do: those for the CPU, with a
/// plain number and few elements, or with None for elements that are not set. Any other gives None, as does
/// one that is wrong.
nb::object try_filled(IntList shape, nb::handle value, DType usual, nb::handle dtype, nb::handle device) try {
  constexpr std::int64_t most_elements = 256;
  const std::optional<DType> type = dtype.is_none() ? usual : find_dtype(dtype);
  if (!type || !device.is_none()) return nb::none();
  if (value.is_none()) return to_python(empty(shape, *type));
  if (!(PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr())) ||
      checked_numel(shape, *type) > most_elements)
    return nb::none();
  Number number = find_number(value, *type).value();
  cast_element_checked(number.dtype, number.bytes, *type, number.bytes);
  Tensor result = empty(shape, *type);
  const std::int64_t size = itemsize(*type);
  for (std::int64_t i = 0; i < result.numel(); ++i)
    std::memcpy(impl_of(result).data + i * size, number.bytes, size);
  return to_python(std::move(result));
} catch (const Error&) {
  return nb::none();
}

nb::object try_full(nb::handle shape, nb::handle value, nb::handle dtype, nb::handle device) {
  const bool is_tuple = PyTuple_CheckExact(shape.ptr());
  const Py_ssize_t rank = is_tuple ? NB_TUPLE_GET_SIZE(shape.ptr()) : 1;
  if (rank > max_tensor_rank) return nb::none();
  AxisArray sizes;
  for (Py_ssize_t i = 0; i < rank; ++i) {
    if (!nb::try_cast(is_tuple ? NB_TUPLE_GET_ITEM(shape.ptr(), i) : shape, sizes[i], false))
      return nb::none();
  }
  return try_filled(std::span(sizes).first(rank), value,
                    PyLong_CheckExact(value.ptr()) ? DType::int64 : DType::float64, dtype, device);
}

nb::object try_full_like(nb::handle x, nb::handle value, nb::handle dtype, nb::handle device) {
  const Tensor* like = held_tensor(x);
  if (like == nullptr || !like->device().is_cpu()) return nb::none();
  return try_filled(like->shape(), value, like->dtype(), dtype, device);
}

/// A view is saved as its own elements alone.
nb::tuple reduce(const Tensor& self) {
  const nb::object bytes = checked(PyBytes_FromStringAndSize(nullptr, self.nbytes()));
  {
    const Tensor target = from_blob(PyBytes_AsString(bytes.ptr()), self.shape(), self.dtype());
    const ReleaseGil release(is_slow_to_copy(self));
    target.copy_from(self);
  }
  nb::list arguments(nb::make_tuple(bytes, nb::str(to_python(self.dtype())), to_tuple(self.shape()),
                                    impl_of(self).formatted ? nb::cast(self.desc()) : nb::none()));
  if (!self.device().is_cpu()) arguments.append(self.device());
  return nb::make_tuple(nb::module_::import_("tensorkiln._creation").attr("unpickle"), nb::tuple(arguments));
}

Tensor from_bytes(const nb::bytes& bytes, nb::handle dtype_object, nb::handle shape_object,
                  const TensorDesc* formatted) {
  const DType dtype = as_dtype(dtype_object);
  const std::vector<std::int64_t> shape = as_integers(shape_object, "shape");
  const std::int64_t needed = checked_numel(shape, dtype) * itemsize(dtype);
  if (needed != static_cast<std::int64_t>(bytes.size())) {
    fail(ErrorKind::value, "the pickled tensor is damaged: its shape needs {} bytes, but it has {}", needed,
         bytes.size());
  }
  const Tensor saved = from_blob(bytes.data(), shape, dtype);
  return convert(formatted != nullptr ? with_format_of(*formatted, saved) : saved, Device(), dtype,
                 {.copy = true});
}

}  // namespace

void bind_creation(nb::module_& m) {
  m.def("tensor", make_tensor, nb::arg("data").none(), nb::arg("dtype") = nb::none(),
        nb::arg("device") = nb::none(),
        "A copy of a number, nested lists or an array. Numbers must fit in `dtype`; arrays are cast as by "
        "`to`.");
  m.def("empty", make_empty, nb::arg("shape").none(), nb::arg("dtype") = nb::none(),
        nb::arg("device") = nb::none(),
        "A contiguous tensor whose elements are not set, float64 by default.");
  m.def("_try_full", try_full, nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none());
  m.def("_try_full_like", try_full_like, nb::arg().none(), nb::arg().none(), nb::arg().none(),
        nb::arg().none());
  m.def("_from_bytes", from_bytes, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  def_method("__reduce__", reduce);
}

}  // namespace tensorkiln::python
