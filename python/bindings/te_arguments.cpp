// Python objects as expressions and as their tensors.
#include "base/unaligned.h"
#include "frontends/te/handles.h"
#include "te_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

bool is_many(nb::handle object) {
  return is_list(object) || PyRange_Check(object.ptr()) || PyIter_Check(object.ptr()) != 0;
}

te::PrimExpr from_number(const Number& number) {
  switch (number.dtype) {
    case DType::int64: return load_element<std::int64_t>(number.bytes);
    case DType::uint64: return load_element<std::uint64_t>(number.bytes);
    case DType::complex128: return load_element<std::complex<double>>(number.bytes);
    default: return load_element<double>(number.bytes);
  }
}

}  // namespace

std::optional<te::PrimExpr> find_expr(nb::handle object) {
  if (nb::isinstance<te::PrimExpr>(object)) return nb::cast<te::PrimExpr>(object);
  if (nb::isinstance<te::Tensor>(object)) return te::PrimExpr(nb::cast<te::Tensor>(object));
  if (PyBool_Check(object.ptr())) return te::PrimExpr(object.ptr() == Py_True);
  if (is_numpy_scalar(object)) return find_expr(item(as_tensor(object)));
  if (const auto number = find_number(object, DType::int64)) return from_number(*number);
  if (is_array(object)) return te::PrimExpr(te::constant(as_tensor(object), "array"));
  return std::nullopt;
}

te::PrimExpr as_expr(nb::handle object) {
  if (std::optional<te::PrimExpr> e = find_expr(object)) return std::move(*e);
  fail(ErrorKind::type, "expected a te.PrimExpr, a number or a tensor of one element, got {}",
       class_of(object));
}

te::Exprs as_exprs(nb::handle object) {
  if (nb::isinstance<te::Tensor>(object) || (is_array(object) && !is_numpy_scalar(object)))
    return te::as_exprs(as_te_tensor(object, "a list of numbers"));
  if (!is_many(object)) return {as_expr(object)};
  te::Exprs items;
  for (const nb::handle item : object) items.push_back(as_expr(item));
  return items;
}

bool is_symbolic(nb::handle object) {
  return nb::isinstance<te::Tensor>(object) || nb::isinstance<te::PrimExpr>(object);
}

te::Tensor as_te_tensor(nb::handle object, const char* what) {
  if (nb::isinstance<te::Tensor>(object)) return nb::cast<te::Tensor>(object);
  if (nb::isinstance<te::PrimExpr>(object)) return api::as_tensor(nb::cast<te::PrimExpr>(object));
  if (is_array(object)) return te::constant(as_tensor(object));
  fail(ErrorKind::type, "{}: expected a te.Tensor, got {}", what, class_of(object));
}

te::Tensors as_te_tensors(nb::handle object, const char* what) {
  if (!is_many(object)) return {as_te_tensor(object, what)};
  te::Tensors tensors;
  for (const nb::handle item : object) tensors.push_back(as_te_tensor(item, what));
  return tensors;
}

}  // namespace tensorkiln::python
