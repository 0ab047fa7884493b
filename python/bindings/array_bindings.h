// What the files that bind the array functions, and tracing, share.
#pragma once

#include <optional>

#include "bindings.h"
#include "frontends/array/operands.h"

namespace tensorkiln::python {

/// From an array, a traced value, a number or nested lists of numbers. Empty for any other kind of object.
/// An integer of more than 64 bits needs a `target` that is a float.
std::optional<Operand> find_operand(nb::handle object, DType target = DType::int64);
/// The same, where None is an operand that is left out. `what` names the function in an error.
Operand as_operand(nb::handle object, std::string_view what, DType target = DType::int64);
/// Whether a tensor's operators accept it. For anything else they return NotImplemented, so that Python tries
/// the reflected method, as a formula in te.compute needs.
bool is_array_operand(nb::handle other);

/// A tk.Tensor or a te.Tensor.
nb::object to_python(const Operand& operand);
/// One result as itself, and any other number of them as a tuple.
nb::object to_python_results(const array::Operands& results);
/// From an integer, or a formula of sizes such as `x.shape[0] // 2`.
Dim as_dim(nb::handle object, const char* what);

/// `detail::call_function` on Python's objects, without the GIL.
array::Operands call_array_function(std::string_view function, std::span<const nb::handle> arguments,
                                    const Attributes& options = {}, std::span<const Dim> sizes = {});
/// NumPy-style `self[key]` on a te.Tensor, as opposed to a read of one element in a formula.
nb::object traced_subscript(nb::handle self, nb::handle key);

/// Whether this thread is running a function for tk.jit.
bool is_tracing();
/// Notes a te.Tensor that is to become invalid when the current trace, if there is one, ends.
void belongs_to_trace(nb::handle tensor);
/// Records that a traced in-place operator gave `result`, in place of writing to `target`.
void note_update(const Operand& target, const te::Tensor& result);
/// The outputs of `program(*args, **kwargs)` if any argument is traced, and otherwise nothing.
std::optional<array::Operands> call_if_traced(const Program& program, const nb::tuple& args,
                                              const nb::dict& kwargs);

/// The base class of a jitted function.
void bind_dispatcher(nb::module_& m);

}  // namespace tensorkiln::python
