// What the files of the `_core` module share.
//
// A Tensor or a DType converts to Python when returned. A parameter is best taken as a handle and given to
// one of the `as_` functions, whose errors are ours and say what is accepted.
#pragma once

#include <nanobind/nanobind.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"
#include "os/cancellation.h"
#include "tensorkiln/attribute.h"

namespace nb = nanobind;

namespace tensorkiln::python {

void bind_errors(nb::module_& m);
void bind_dtypes(nb::module_& m);
void bind_devices(nb::module_& m);
void bind_tensor_desc(nb::module_& m);
void bind_tensor(nb::module_& m);
void bind_numpy(nb::module_& m);
void bind_dlpack(nb::module_& m);
void bind_creation(nb::module_& m);
void bind_program(nb::module_& m);
void bind_graph_operator(nb::module_& m);
void bind_graph(nb::module_& m);
void bind_command_line(nb::module_& m);
void bind_te(nb::module_& m);
void bind_array_functions(nb::module_& m);
void bind_operators();
void bind_named_operator(nb::module_& m);
void bind_tracing(nb::module_& m);
void bind_extension(nb::module_& m);
void bind_language_models(nb::module_& m);

/// Shares the memory of a tk.Tensor, a NumPy array, or anything with `__dlpack__`. What cannot be shared,
/// such as a NumPy scalar or an array of foreign byte order, gives a copy that is read-only, so no write is
/// lost.
Tensor as_tensor(nb::handle object);
/// Whether `as_tensor` accepts objects of this kind.
bool is_array(nb::handle object);
/// The tensor inside a tk.Tensor, or null for any other object.
const Tensor* held_tensor(nb::handle object) noexcept;
/// A new tk.Tensor, or None for an undefined one.
nb::object to_python(Tensor tensor);

/// From a tk.DType, its name, or a NumPy dtype or scalar type.
DType as_dtype(nb::handle object);
nb::object to_python(DType dtype);
/// From a tk.Device or its name.
Device as_device(nb::handle object);
/// From anything with `__index__`. `what` names the argument in an error.
std::int64_t as_integer(nb::handle object, const char* what);
/// The same, clamped to the range of an int.
int as_clamped_int(nb::handle object, const char* what);
/// From one integer or a sequence of them.
std::vector<std::int64_t> as_integers(nb::handle object, const char* what);
nb::tuple to_tuple(IntList values);
std::filesystem::path as_path(nb::handle object);
/// The UTF-8 of a str.
std::string_view as_text(nb::handle object, const char* what);
inline std::string as_string(nb::handle object, const char* what) {
  return std::string(as_text(object, what));
}
/// From any mapping, such as a tokenizer's result or an open .npz file.
nb::dict as_dict(nb::handle object, const char* what);
/// From one size or (low, high), where high may be None.
DimRange as_range(nb::handle object, const char* what);
/// Whether it is a list or a tuple.
inline bool is_list(nb::handle object) { return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()); }
/// From a number, a str, a sequence of one of those, or an array.
Attribute as_attribute(nb::handle object, const char* what);
/// From a mapping from names, such as keyword arguments. An entry that is None is left out.
Attributes as_attributes(nb::handle object);
/// A list becomes a tuple, and a subgraph becomes `...`.
nb::object to_python(const Attribute& attribute);
/// The name of the object's type, for messages.
inline std::string class_of(nb::handle object) { return nb::inst_name(object).c_str(); }
/// Owns a new reference from the C API, or throws the error that came instead.
inline nb::object checked(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}
/// Decodes a name, which may come from a file and need not be valid UTF-8.
inline nb::object text_of(std::string_view name) {
  return checked(PyUnicode_DecodeUTF8(name.data(), static_cast<Py_ssize_t>(name.size()), "backslashreplace"));
}

template <typename Range, typename Convert>
nb::list to_list(const Range& items, Convert convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

/// From a map whose keys are names.
template <typename Map, typename Convert>
nb::dict to_dict(const Map& map, Convert convert) {
  nb::dict dict;
  for (const auto& [name, value] : map) dict[text_of(name)] = convert(value);
  return dict;
}

/// The Python exception for an error.
nb::object to_python(const Error& error);
/// Throws another library's exception as a tk.Error of the same kind, with `context` before its message.
[[noreturn]] void rethrow_as_ours(nb::python_error& error, std::string_view context);
/// Sets Python's error from the exception being handled.
void set_python_error() noexcept;

/// Releases the GIL for a scope, in which long work runs Python's signal handlers and is cancelled if one
/// raises. Unlike nanobind's, it does not abort a daemon thread at interpreter exit.
class ReleaseGil {
 public:
  explicit ReleaseGil(bool release = true);
  ReleaseGil(const ReleaseGil&) = delete;
  ReleaseGil& operator=(const ReleaseGil&) = delete;
  ~ReleaseGil();

 private:
  CancellationScope cancellation_;
  PyThreadState* state_;
};

/// `std::invoke` in such a scope.
template <typename F, typename... Args>
auto without_gil(F&& function, Args&&... args) {
  const ReleaseGil released;
  return std::invoke(std::forward<F>(function), std::forward<Args>(args)...);
}

/// Calls `function(context)` holding the GIL, from any thread; or not at all once Python has begun to exit.
void call_with_gil(void (*function)(void*), void* context) noexcept;
/// The same for a function that may throw.
void with_gil(FunctionRef<void()> function);
/// Gives up a reference to a PyObject, from any thread.
void drop_reference(void* object) noexcept;

}  // namespace tensorkiln::python

namespace nanobind::detail {

template <typename T, T (*FromPython)(handle)>
struct tensorkiln_caster {
  NB_TYPE_CASTER(T, const_name<std::is_enum_v<T>>("tensorkiln.DType", "tensorkiln.Tensor"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      value = FromPython(source);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  static handle from_cpp(T source, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      return tk::python::to_python(std::move(source)).release();
    } catch (const std::exception&) {
      tk::python::set_python_error();
      return {};
    }
  }
};

template <>
struct type_caster<tk::Tensor> : tensorkiln_caster<tk::Tensor, tk::python::as_tensor> {};
template <>
struct type_caster<tk::DType> : tensorkiln_caster<tk::DType, tk::python::as_dtype> {};

}  // namespace nanobind::detail
