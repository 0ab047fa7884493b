#pragma once

#include "bindings.h"

namespace tensorkiln::python {

void bind_adapters(nb::module_& m);
void bind_pytorch(nb::module_& m);

}  // namespace tensorkiln::python
