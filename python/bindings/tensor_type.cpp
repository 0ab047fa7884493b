// The Python type tk.Tensor. It is written against the C API because `t[i][j].item()` makes two objects, and
// a nanobind class would enter each in a hash table.
#include <Python.h>
#include <structmember.h>

#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

struct TensorObject {
  PyObject base;
  Tensor tensor;
  PyObject* weak_references;
};

PyTypeObject* type = nullptr;

Tensor& tensor_in(PyObject* self) { return reinterpret_cast<TensorObject*>(self)->tensor; }

/// Adapts `Function(tensor, args...)` to a slot, which reports failure as null or -1.
template <auto Function, typename... Args>
auto slot(PyObject* self, Args... args) noexcept {
  using Result = decltype(Function(tensor_in(self), args...));
  constexpr bool is_object = std::is_base_of_v<nb::handle, Result>;
  try {
    if constexpr (is_object) {
      return Function(tensor_in(self), args...).release().ptr();
    } else {
      return Function(tensor_in(self), args...);
    }
  } catch (...) {
    set_python_error();
    if constexpr (is_object) {
      return static_cast<PyObject*>(nullptr);
    } else {
      return Result{-1};
    }
  }
}

void deallocate(PyObject* self) {
  if (reinterpret_cast<TensorObject*>(self)->weak_references != nullptr) PyObject_ClearWeakRefs(self);
  tensor_in(self).~Tensor();
  PyObject_Free(self);
  Py_DECREF(type);
}

PyObject* refuse_construction(PyTypeObject* /*type*/, PyObject* /*args*/, PyObject* /*kwargs*/) noexcept {
  try {
    fail(ErrorKind::type, "make a Tensor with tk.tensor, tk.from_numpy, tk.from_dlpack or tk.zeros");
  } catch (...) {
    set_python_error();
    return nullptr;
  }
}

Py_ssize_t length(const Tensor& self) {
  if (self.ndim() == 0)
    fail(ErrorKind::type, "a rank-0 tensor has no length and cannot be iterated: use item()");
  return self.shape()[0];
}

nb::object iterate(const Tensor& self) {
  length(self);
  return checked(PySeqIter_New(to_python(self).ptr()));
}

nb::object subscript(const Tensor& self, PyObject* key) { return get_item(self, key); }
nb::object row(const Tensor& self, Py_ssize_t index) { return to_python(self[index].tensor()); }
nb::object item_method(const Tensor& self, PyObject* /*unused*/) { return item(self); }

int assign(const Tensor& self, PyObject* key, PyObject* value) {
  if (value == nullptr) fail(ErrorKind::type, "the elements of a tensor cannot be deleted");
  set_item(self, key, value);
  return 0;
}

template <typename F>
void* address(F* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

nb::handle tensor_type() { return reinterpret_cast<PyObject*>(type); }

const Tensor* held_tensor(nb::handle object) noexcept {
  return Py_TYPE(object.ptr()) == type ? &tensor_in(object.ptr()) : nullptr;
}

nb::object to_python(Tensor tensor) {
  if (!tensor.defined()) return nb::none();
  auto* self = PyObject_New(TensorObject, type);
  if (self == nullptr) throw nb::python_error();
  new (&self->tensor) Tensor(std::move(tensor));
  self->weak_references = nullptr;
  return nb::steal(&self->base);
}

bool is_array(nb::handle object) {
  return held_tensor(object) != nullptr || is_numpy(object) || nb::hasattr(object.type(), "__dlpack__");
}

Tensor as_tensor(nb::handle object) {
  if (const Tensor* tensor = held_tensor(object)) return *tensor;
  if (is_numpy(object)) return from_numpy(object, true);
  if (nb::hasattr(object, "__dlpack__")) return from_dlpack(object, true);
  fail(ErrorKind::type, "expected a tk.Tensor, a NumPy array or an object with __dlpack__, got {}{}",
       class_of(object), object.is_none() ? "" : "; tk.tensor(data) converts lists and numbers");
}

Tensor as_destination(nb::handle object) {
  const bool is_foreign =
      held_tensor(object) == nullptr && !is_numpy(object) && nb::hasattr(object, "__dlpack__");
  return is_foreign ? from_dlpack(object, false) : as_tensor(object);
}

nb::handle create_tensor_type() {
  static PyMethodDef methods[] = {{"item", slot<item_method, PyObject*>, METH_NOARGS,
                                   "item($self, /)\n--\n\nThe only element, as a Python number."},
                                  {}};
  static PyMemberDef members[] = {
      {"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references), READONLY, nullptr}, {}};
  PyType_Slot slots[] = {
      {Py_tp_doc, const_cast<char*>("A strided array. Indexing gives views, which share its elements.")},
      {Py_tp_new, address(refuse_construction)},
      {Py_tp_dealloc, address(deallocate)},
      {Py_tp_methods, methods},
      {Py_tp_members, members},
      {Py_tp_hash, PyType_GetSlot(&PyBaseObject_Type, Py_tp_hash)},
      {Py_tp_iter, address(&slot<iterate>)},
      {Py_sq_length, address(&slot<length>)},
      {Py_sq_item, address(&slot<row, Py_ssize_t>)},
      {Py_mp_subscript, address(&slot<subscript, PyObject*>)},
      {Py_mp_ass_subscript, address(&slot<assign, PyObject*, PyObject*>)},
      {}};
  PyType_Spec spec = {"tensorkiln.Tensor", sizeof(TensorObject), 0, Py_TPFLAGS_DEFAULT, slots};
  type = reinterpret_cast<PyTypeObject*>(checked(PyType_FromSpec(&spec)).release().ptr());
  return tensor_type();
}

}  // namespace tensorkiln::python
