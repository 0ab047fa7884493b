// What the files that bind tk.Program and tk.compile share.
#pragma once

#include "api/compile.h"
#include "bindings.h"

namespace tensorkiln::python {

void bind_compile(nb::module_& m);

/// From one size or (low, high), where high may be None.
DimRange as_range(nb::handle object, const char* what);
/// From the keyword arguments of tk.compile.
CompileOptions as_options(const nb::dict& given);
/// Compiles without the GIL, and lets Ctrl-C through. `progress` is a callable or None.
Program compile_source(const api::Source& source, const CompileOptions& options,
                       nb::handle progress = nb::none());

/// From any mapping, such as a tokenizer's result or an open .npz file. `what` names the argument in an
/// error.
nb::dict as_dict(nb::handle object, const char* what);

}  // namespace tensorkiln::python
