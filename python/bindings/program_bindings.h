// What the files that bind tk.Program and tk.compile share.
#pragma once

#include "bindings.h"
#include "program/compile.h"

namespace tensorkiln::python {

void bind_compile(nb::module_& m);
void bind_reports(nb::module_& m);
void bind_saving(nb::module_& m, nb::class_<Program>& program);

/// From a mapping of names to anything that `Program.run` takes.
std::map<std::string, Tensor> as_inputs(nb::handle mapping);

/// From the keyword arguments of tk.compile.
CompileOptions as_options(const nb::dict& given);
/// From a callable, which must outlive the result, or None.
program::Progress as_progress(nb::handle callback);
nb::list to_python(const std::vector<KernelProfile>& kernels);
/// Compiles without the GIL, and lets Ctrl-C through. `progress` is a callable or None.
Program compile_source(const program::Source& source, const CompileOptions& options,
                       nb::handle progress = nb::none());

}  // namespace tensorkiln::python
