#pragma once

#include "bindings.h"

namespace tensorkiln::python {

void bind_graph(nb::module_& m);
void bind_command_line(nb::module_& m);

}  // namespace tensorkiln::python
