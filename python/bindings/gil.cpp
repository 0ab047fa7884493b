// Taking the GIL. While the interpreter exits, Python before 3.14 unwinds any other thread that asks for it,
// which aborts the process at the first noexcept frame. Such a thread sleeps instead, as in later releases.
#include <unistd.h>

#include "bindings.h"

namespace tensorkiln::python {
namespace {

template <typename F>
void sleep_if_unwound(F take_gil) noexcept {
  try {
    take_gil();
  } catch (...) {
    for (;;) pause();
  }
}

}  // namespace

ReleaseGil::~ReleaseGil() {
  if (state_ != nullptr) sleep_if_unwound([&] { PyEval_RestoreThread(state_); });
}

void call_with_gil(void (*function)(void*), void* context) noexcept {
  if (Py_IsInitialized() == 0) return;
  sleep_if_unwound([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    {
      const nb::error_scope keep_current_error;
      function(context);
    }
    PyGILState_Release(state);
  });
}

}  // namespace tensorkiln::python
