// Sharing memory with NumPy, through the buffer protocol: it is quicker than DLPack, and with the format
// left out it carries the types of ml_dtypes too.
#include <memory>

#include "tensor/storage.h"
#include "tensor/tensor_impl.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

nb::handle numpy, array_class, scalar_class, dtype_attribute;

bool is_instance(nb::handle object, nb::handle type) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

/// An undefined tensor if some stride is not a whole number of elements.
Tensor share(nb::handle array, DType dtype, bool is_copy = false) {
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_STRIDES) != 0) throw nb::python_error();
  // An array's memory stays put for as long as the array is referenced.
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
  const std::size_t rank = view.ndim;
  AxisArray shape, strides;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    shape[axis] = view.shape[axis];
    strides[axis] = view.strides[axis] / view.itemsize;
    if (view.strides[axis] % view.itemsize != 0 && view.shape[axis] > 1 && view.len != 0) return {};
  }
  detail::Blob data(view.buf);
  data.read_only = view.readonly != 0 || is_copy;
  Tensor tensor = from_blob(data, std::span(shape).first(rank), std::span(strides).first(rank), dtype,
                            [array](void*) { drop_reference(array.ptr()); });
  array.inc_ref();
  return tensor;
}

/// The buffer protocol, over the bytes that the tensor spans.
int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  const Tensor& tensor = nb::inst_ptr<Loan>(self)->tensor();
  const Extent extent = extent_of(tensor);
  return PyBuffer_FillInfo(view, self, impl_of(tensor).data + extent.first, extent.last - extent.first,
                           tensor.is_read_only() ? 1 : 0, flags);
}

nb::object array_method(const Tensor& self, nb::handle dtype, nb::handle copy) {
  const nb::object shared = to_numpy(self);
  if (copy.is_none()) return numpy.attr("asarray")(shared, dtype);
  return numpy.attr("array")(shared, dtype, nb::arg("copy") = copy);
}

}  // namespace

nb::handle numpy_module() { return numpy; }
bool is_numpy_scalar(nb::handle object) { return is_instance(object, scalar_class); }
bool is_plain_array(nb::handle object) { return object.type().is(array_class); }
bool is_numpy(nb::handle object) { return is_instance(object, array_class) || is_numpy_scalar(object); }

Tensor from_numpy(nb::handle array, bool may_copy) {
  if (!is_instance(array, array_class)) {
    if (is_numpy_scalar(array)) {
      const nb::object copy = numpy.attr("array")(array);
      return share(copy, as_dtype(copy.attr(dtype_attribute)), true);
    }
    fail(ErrorKind::type, "from_numpy: expected a NumPy array, got {}; tk.tensor(data) copies other data",
         class_of(array));
  }
  const nb::object type = array.attr(dtype_attribute);
  const DType dtype = as_dtype(type);
  const bool native = type.is(numpy_dtype(dtype)) || nb::cast<bool>(type.attr("isnative"));
  if (native) {
    if (Tensor tensor = share(array, dtype); tensor.defined()) return tensor;
  }
  if (!may_copy) {
    fail(ErrorKind::value, "cannot share this {} array, because {}; tk.tensor(array) copies it",
         dtype_name(dtype),
         native
             ? fmt::format("its strides {} are not whole elements", nb::repr(array.attr("strides")).c_str())
             : "its byte order is not this machine's");
  }
  return share(numpy.attr("array")(array, numpy_dtype(dtype), nb::arg("order") = "C"), dtype, true);
}

nb::object to_numpy(const Tensor& tensor) {
  const nb::object loan = nb::cast([&] {
    const ReleaseGil release(!impl_of(tensor).is_direct());
    tensor.raw_data();  // Throws unless the memory is the CPU's.
    return Loan(tensor);
  }());
  AxisArray strides;
  for (int axis = 0; axis < tensor.ndim(); ++axis) {
    strides[axis] = tensor.numel() == 0 ? 0 : tensor.strides()[axis] * itemsize(tensor.dtype());
  }
  return array_class(to_tuple(tensor.shape()), numpy_dtype(tensor.dtype()), loan, -extent_of(tensor).first,
                     to_tuple(std::span(strides).first(tensor.ndim())));
}

void bind_numpy(nb::module_& m) {
  numpy = nb::module_::import_("numpy").release();
  array_class = nb::getattr(numpy, "ndarray").release();
  scalar_class = nb::getattr(numpy, "generic").release();
  dtype_attribute = checked(PyUnicode_InternFromString("dtype")).release();

  static const PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {}};
  const nb::class_<Loan> loan(m, "_Loan", nb::type_slots(slots));

  def_method("numpy", to_numpy, "A NumPy array that shares this tensor's memory.");
  def_method("__array__", array_method, nb::arg("dtype") = nb::none(), nb::arg("copy") = nb::none());
  m.def(
      "from_numpy", [](nb::handle array) { return from_numpy(array, false); }, nb::arg("array").none(),
      "A tensor that shares the array's memory and keeps it alive.");
}

}  // namespace tensorkiln::python
