#include "adapters.h"
#include "bindings.h"
#include "os/exit.h"

NB_MODULE(_core, m) {  // NOLINT(performance-unnecessary-value-param)
  using namespace tensorkiln::python;
  // The dtypes, and tensors in globals, live until the process ends.
  nb::set_leak_warnings(false);
  // The import may be on another thread than the exit.
  Py_AtExit([] { tensorkiln::watch_for_exit(); });
  bind_errors(m);
  bind_dtypes(m);
  bind_devices(m);
  bind_tensor_desc(m);
  bind_tensor(m);
  bind_numpy(m);
  bind_dlpack(m);
  bind_creation(m);
  bind_program(m);
  bind_graph_operator(m);
  bind_graph(m);
  bind_te(m);
  bind_array_functions(m);
  bind_operators();
  bind_named_operator(m);
  bind_tracing(m);
  bind_extension(m);
  bind_adapters(m);
  bind_language_models(m);
  bind_command_line(m);
}
