// What the files that bind tk.Program and tk.compile share.
#pragma once

#include "bindings.h"
#include "tensorkiln/program.h"

namespace tensorkiln::python {

void bind_compile(nb::module_& m);

/// From any mapping, such as a tokenizer's result or an open .npz file. `what` names the argument in an
/// error.
nb::dict as_dict(nb::handle object, const char* what);

}  // namespace tensorkiln::python
