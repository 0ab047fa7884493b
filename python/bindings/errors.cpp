// C++ errors as the Python exceptions of tensorkiln/_errors.py.
#include <new>

#include "bindings.h"

namespace tensorkiln::python {
namespace {

nb::handle errors_module;

const char* class_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::value: return "ValueError";
    case ErrorKind::type: return "TypeError";
    case ErrorKind::index: return "IndexError";
    case ErrorKind::overflow: return "OverflowError";
    case ErrorKind::buffer: return "BufferError";
    case ErrorKind::memory: return "MemoryError";
    case ErrorKind::file_not_found: return "FileNotFoundError";
    case ErrorKind::io: return "OSError";
    case ErrorKind::unsupported: return "NotImplementedError";
    case ErrorKind::cancelled: return "CancelledError";
    default: return "RuntimeError";
  }
}

void set_error(const Error& error) noexcept {
  try {
    const nb::object exception = to_python(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  } catch (nb::python_error& failure) {
    failure.restore();
  } catch (const std::exception&) {
    PyErr_NoMemory();
  }
}

/// Rethrows any other library's exception, for nanobind's next translator.
void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    set_error(error);
  } catch (const Cancelled& cancelled) {
    if (!cancelled.cause()) return set_error(Error(ErrorKind::cancelled, "the run was cancelled"));
    try {
      std::rethrow_exception(cancelled.cause());
    } catch (nb::python_error& raised) {
      raised.restore();
    }
  } catch (const std::bad_alloc&) {
    set_error(Error(ErrorKind::memory, "out of memory"));
  }
}

}  // namespace

nb::object to_python(const Error& error) {
  return errors_module.attr(class_name(error.kind()))(text_of(error.what()));
}

void rethrow_as_ours(nb::python_error& error, std::string_view context) {
  if (!error.matches(PyExc_Exception)) throw Cancelled(std::make_exception_ptr(std::move(error)));
  const nb::object message = nb::str("{}: {}").format(nb::str(context.data(), context.size()), error.value());
  const nb::object ours = errors_module.attr("like")(error.value(), message);
  PyException_SetCause(ours.ptr(), error.value().inc_ref().ptr());
  PyErr_SetObject(ours.type().ptr(), ours.ptr());
  throw nb::python_error();
}

void set_python_error() noexcept {
  try {
    translate(std::current_exception(), nullptr);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

void bind_errors(nb::module_& /*m*/) {
  errors_module = nb::module_::import_("tensorkiln._errors").release();
  nb::register_exception_translator(translate);
}

}  // namespace tensorkiln::python
