// What the files that bind `tensorkiln.te` share with each other and with the array operators.
#pragma once

#include <optional>

#include "bindings.h"
#include "tensorkiln/te.h"

namespace tensorkiln::python {

/// From a PrimExpr, a number, a NumPy scalar, or a te.Tensor or an array of one element.
te::PrimExpr as_expr(nb::handle object);
/// Empty for an object of a kind that `as_expr` never takes.
std::optional<te::PrimExpr> find_expr(nb::handle object);
/// From a sequence of what `as_expr` takes, one such value, or a tensor with one axis of known length.
te::Exprs as_exprs(nb::handle object);

/// Whether `object` is a te.Tensor or a te.PrimExpr.
bool is_symbolic(nb::handle object);
/// From a te.Tensor, a PrimExpr that uses no index, or an array, which is copied into a constant. `what`
/// names the argument in an error.
te::Tensor as_te_tensor(nb::handle object, const char* what);
/// From one of those or a sequence of them.
te::Tensors as_te_tensors(nb::handle object, const char* what);

void bind_te_tensor(nb::module_& te);
void bind_te_expr(nb::module_& te);
void bind_te_custom_op(nb::module_& te);

}  // namespace tensorkiln::python
