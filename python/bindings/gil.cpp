// Taking the GIL. While the interpreter exits, Python before 3.14 unwinds any other thread that asks for it,
// which aborts the process at the first noexcept frame. Such a thread sleeps instead, as in later releases.
#include <chrono>
#include <thread>

#include "bindings.h"
#include "os/exit.h"

namespace tensorkiln::python {
namespace {

template <typename F>
void sleep_if_unwound(F take_gil) noexcept {
  try {
    take_gil();
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

void run_signal_handlers() {
  if (!is_main_thread()) return;  // Only the main thread runs signal handlers.
  std::exception_ptr raised;
  call_with_gil(
      [](void* result) {
        if (PyErr_CheckSignals() != 0)
          *static_cast<std::exception_ptr*>(result) = std::make_exception_ptr(nb::python_error());
      },
      static_cast<void*>(&raised));
  if (raised) std::rethrow_exception(raised);
}

}  // namespace

ReleaseGil::ReleaseGil(bool release)
    : cancellation_(release ? run_signal_handlers : nullptr),
      state_(release ? PyEval_SaveThread() : nullptr) {}

ReleaseGil::~ReleaseGil() {
  if (state_ != nullptr) sleep_if_unwound([&] { PyEval_RestoreThread(state_); });
}

void call_with_gil(void (*function)(void*), void* context) noexcept {
  if (Py_IsInitialized() == 0) return;
  sleep_if_unwound([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    {
      const nb::error_scope keep_current_error;
      const CancellationScope python_polls_for_itself;
      function(context);
    }
    PyGILState_Release(state);
  });
}

void with_gil(FunctionRef<void()> function) {
  std::exception_ptr failure;
  auto guarded = [&] {
    try {
      function();
    } catch (const std::exception&) {  // Not the unwinding of a thread at exit.
      failure = std::current_exception();
    }
  };
  call_with_gil([](void* call) { (*static_cast<decltype(guarded)*>(call))(); }, &guarded);
  if (failure) std::rethrow_exception(failure);
}

void drop_reference(void* object) noexcept {
  call_with_gil([](void* dead) { Py_DECREF(static_cast<PyObject*>(dead)); }, object);
}

}  // namespace tensorkiln::python
