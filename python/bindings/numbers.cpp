// Elements to and from Python numbers.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "base/unaligned.h"
#include "tensor/scalar_cast.h"
#include "tensor/tensor_impl.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

PyObject* new_number(DType dtype, const void* element) {
  switch (dtype) {
    case DType::bool_: return PyBool_FromLong(load_element<std::uint8_t>(element));
    case DType::int8: return PyLong_FromLong(load_element<std::int8_t>(element));
    case DType::int16: return PyLong_FromLong(load_element<std::int16_t>(element));
    case DType::int32: return PyLong_FromLong(load_element<std::int32_t>(element));
    case DType::int64: return PyLong_FromLongLong(load_element<std::int64_t>(element));
    case DType::uint8: return PyLong_FromLong(load_element<std::uint8_t>(element));
    case DType::uint16: return PyLong_FromLong(load_element<std::uint16_t>(element));
    case DType::uint32: return PyLong_FromUnsignedLong(load_element<std::uint32_t>(element));
    case DType::uint64: return PyLong_FromUnsignedLongLong(load_element<std::uint64_t>(element));
    case DType::float16: return PyFloat_FromDouble(load_element<Float16>(element));
    case DType::bfloat16: return PyFloat_FromDouble(load_element<BFloat16>(element));
    case DType::float32: return PyFloat_FromDouble(load_element<float>(element));
    case DType::float64: return PyFloat_FromDouble(load_element<double>(element));
    case DType::float8_e4m3fn: return PyFloat_FromDouble(load_element<Float8E4M3FN>(element));
    case DType::float8_e5m2: return PyFloat_FromDouble(load_element<Float8E5M2>(element));
    case DType::complex64:
      return PyComplex_FromDoubles(load_element<float>(element), load_element<float>(element, 1));
    case DType::complex128:
      return PyComplex_FromDoubles(load_element<double>(element), load_element<double>(element, 1));
    default: break;
  }
  float wide = 0;
  cast_element_checked(dtype, element, arithmetic_type(dtype), &wide);
  return new_number(arithmetic_type(dtype), &wide);
}

nb::object list_from(const Tensor& tensor, int axis, const std::byte* data) {
  if (axis == tensor.ndim()) return number_at(tensor.dtype(), data);
  const std::int64_t size = tensor.shape()[axis];
  const std::int64_t step = tensor.numel() == 0 ? 0 : tensor.strides()[axis] * itemsize(tensor.dtype());
  nb::object list = checked(PyList_New(size));
  for (std::int64_t i = 0; i < size; ++i) {
    NB_LIST_SET_ITEM(list.ptr(), i, list_from(tensor, axis + 1, data + i * step).release().ptr());
  }
  return list;
}

template <typename T>
Number number_from(DType dtype, const T& value) {
  Number number{dtype, {}};
  std::memcpy(number.bytes, &value, sizeof value);
  return number;
}

Number from_integer(nb::handle integer, DType target) {
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow == 0) return number_from(DType::int64, value);
  const std::uint64_t large = PyLong_AsUnsignedLongLong(integer.ptr());
  if (PyErr_Occurred() == nullptr) return number_from(DType::uint64, large);
  PyErr_Clear();

  double rounded = PyLong_AsDouble(integer.ptr());
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    fail(ErrorKind::overflow, "an integer of more than 300 digits does not fit in {}", dtype_name(target));
  }
  if (is_integer(target)) {
    fail(ErrorKind::overflow, "the value {} does not fit in {}", nb::repr(integer).c_str(),
         dtype_name(target));
  }
  // A narrower type rounds again. After rounding to odd, that still gives the nearest value.
  const nb::float_ nearest(rounded);
  const bool is_final = target == DType::float64 || target == DType::complex128;
  if (!is_final && !nearest.equal(integer) && std::bit_cast<std::uint64_t>(rounded) % 2 == 0) {
    rounded = std::nextafter(rounded, nearest < integer ? INFINITY : -INFINITY);
  }
  return number_from(DType::float64, rounded);
}

nb::object numpy_array(nb::handle data, nb::handle dtype) {
  try {
    return numpy_module().attr("array")(data, dtype, nb::arg("order") = "C");
  } catch (nb::python_error& error) {
    rethrow_as_ours(error, "cannot make a tensor from this data");
  }
}

/// The slow way, for integers that NumPy would round or cannot hold.
Tensor from_objects(nb::handle data, DType dtype) {
  const nb::object objects = numpy_array(data, nb::str("object"));
  const Tensor result = empty(as_integers(objects.attr("shape"), "shape"), dtype);
  auto* target = static_cast<std::byte*>(result.mutable_raw_data());
  for (const nb::handle object : objects.attr("flat")) {
    const std::optional<Number> number =
        find_number(is_array(object) ? item(as_tensor(object)) : nb::borrow(object), dtype);
    if (!number) fail(ErrorKind::type, "a tensor holds numbers, not {}", class_of(object));
    cast_element_checked(number->dtype, number->bytes, dtype, target);
    target += itemsize(dtype);
  }
  return result;
}

/// Throws if the least or the greatest value does not fit. False if one is not finite, and so hides the
/// others.
template <typename T>
bool extremes_fit(const Tensor& values, DType dtype) {
  const std::span all(values.data<const T>(), values.numel());
  if (!std::ranges::all_of(all, [](T value) { return std::isfinite(value); })) return false;
  T low = all[0], high = all[0];
  for (const T value : all) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  Number cell;
  for (const T value : {low, high}) cast_element_checked(dtype_of<T>, &value, dtype, cell.bytes);
  return true;
}

}  // namespace

nb::object number_at(DType dtype, const void* element) { return checked(new_number(dtype, element)); }

nb::object item(const Tensor& tensor) {
  if (tensor.numel() != 1) {
    fail(ErrorKind::value, "only a tensor of one element converts to a number, but this {} has {}",
         tensor.desc().str(), tensor.numel());
  }
  const TensorImpl& impl = impl_of(tensor);
  return impl.is_direct() ? number_at(impl.dtype, impl.data) : to_nested(tensor.reshape({}));
}

nb::object to_nested(const Tensor& tensor) {
  const Tensor host = convert(tensor, Device(), tensor.dtype());
  const void* data = [&] {
    const ReleaseGil release(!impl_of(host).is_direct());
    return host.raw_data();
  }();
  return list_from(host, 0, static_cast<const std::byte*>(data));
}

std::optional<Number> find_number(nb::handle object, DType target) {
  PyObject* value = object.ptr();
  if (PyFloat_Check(value)) return number_from(DType::float64, PyFloat_AsDouble(value));
  if (PyLong_Check(value)) return from_integer(object, target);
  if (PyComplex_Check(value))
    return number_from(DType::complex128,
                       std::array{PyComplex_RealAsDouble(value), PyComplex_ImagAsDouble(value)});
  if (is_numpy_scalar(object)) return find_number(item(from_numpy(object, true)), target);
  return std::nullopt;
}

Tensor from_nested(nb::handle data, std::optional<DType> dtype) {
  const nb::object array = numpy_array(data, nb::none());
  const std::optional<DType> found = find_dtype(array.attr("dtype"));
  if (!found) return from_objects(data, dtype.value_or(DType::int64));
  // Given both -1 and 2**63, or an integer beside a float, NumPy settles on float64.
  if (dtype && is_integer(*dtype) && is_float(*found)) return from_objects(data, *dtype);

  const Tensor values = from_numpy(array, true);
  if (!dtype || dtype == found) return values.clone();
  if (values.numel() > 0 &&
      (*found == DType::float64 ? extremes_fit<double>(values, *dtype)
                                : *found == DType::int64 && extremes_fit<std::int64_t>(values, *dtype)))
    return values.to(*dtype);
  const Tensor result = empty(values.shape(), *dtype);
  const auto* source = static_cast<const std::byte*>(values.raw_data());
  auto* target = static_cast<std::byte*>(result.mutable_raw_data());
  for (std::int64_t i = 0; i < result.numel(); ++i) {
    cast_element_checked(*found, source + i * itemsize(*found), *dtype, target + i * itemsize(*dtype));
  }
  return result;
}

}  // namespace tensorkiln::python
