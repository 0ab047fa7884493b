// What the files that make up tk.Tensor share.
#pragma once

#include <optional>

#include "bindings.h"

namespace tensorkiln::python {

/// The class tk.Tensor, to add methods to.
nb::handle tensor_type();

template <typename F, typename... Extra>
void def_method(const char* name, F&& function, const Extra&... extra) {
  nb::cpp_function_def(std::forward<F>(function), nb::scope(tensor_type()), nb::name(name), nb::is_method(),
                       extra...);
}

/// Whether copying `tensor` takes long enough, or may wait, to be worth releasing the GIL.
bool is_slow_to_copy(const Tensor& tensor);
/// `tensor.to(...)`, without the GIL if that is slow.
Tensor convert(const Tensor& tensor, Device device, DType dtype, const ToOptions& options = {});

/// The dtype that `object` stands for, if any.
std::optional<DType> find_dtype(nb::handle object);
nb::handle numpy_module();
nb::handle numpy_dtype(DType dtype);

/// Whether `object` is a NumPy array or scalar.
bool is_numpy(nb::handle object);
bool is_numpy_scalar(nb::handle object);
/// An `ndarray`, and of no subclass.
bool is_plain_array(nb::handle object);
/// What cannot be shared is an error, or with `may_copy` a read-only copy.
Tensor from_numpy(nb::handle array, bool may_copy);
nb::object to_numpy(const Tensor& tensor);
/// From an object with `__dlpack__`. What it cannot share is an error, or with `may_copy` a read-only copy.
Tensor from_dlpack(nb::handle producer, bool may_copy);
/// `as_tensor`, for an array that is to be written. A producer that would give a copy is refused.
Tensor as_destination(nb::handle object);

/// A Python number or NumPy scalar, held so that casting it to `target` rounds only once.
struct Number {
  DType dtype;
  alignas(16) std::byte bytes[16];
};
std::optional<Number> find_number(nb::handle object, DType target);
/// A new tensor from numbers in nested sequences. Throws if one does not fit.
Tensor from_nested(nb::handle data, std::optional<DType> dtype);

nb::object number_at(DType dtype, const void* element);
nb::object item(const Tensor& tensor);
nb::object to_nested(const Tensor& tensor);
nb::object get_item(const Tensor& tensor, nb::handle key);
void set_item(const Tensor& tensor, nb::handle key, nb::handle value);

nb::handle create_tensor_type();
nb::object call_to(nb::handle self, const nb::args& args, const nb::kwargs& kwargs);

}  // namespace tensorkiln::python
