// The functions of expressions in `tensorkiln.te`, and the module itself.
#include <nanobind/stl/vector.h>

#include <initializer_list>

#include "te_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

using te::PrimExpr;

template <typename... Operands>
using Table = std::initializer_list<std::pair<const char*, PrimExpr (*)(const Operands&...)>>;

/// A list or a tuple is its items, and anything else is one value.
te::Exprs as_tuple(nb::handle object) {
  return is_list(object) ? as_exprs(object) : te::Exprs{as_expr(object)};
}

/// As separate arguments, or as one list.
te::Exprs as_conditions(const nb::args& given) {
  return given.size() == 1 ? as_tuple(given[0]) : as_exprs(given);
}

te::ReduceOptions as_reduce_options(nb::handle where, nb::handle init) {
  return {where.is_none() ? PrimExpr() : as_expr(where), init.is_none() ? te::Exprs() : as_tuple(init)};
}

te::Exprs reduce(nb::handle combine, nb::handle identity, nb::handle sources, nb::handle axes,
                 nb::handle where, nb::handle init) {
  const te::CommReducer reducer(
      [&](const te::Exprs& a, const te::Exprs& b) {
        return as_tuple(combine(nb::tuple(nb::cast(a)), nb::tuple(nb::cast(b))));
      },
      [&](const std::vector<DType>& dtypes) { return as_tuple(identity(*nb::cast(dtypes))); });
  return reducer(as_tuple(sources), as_tuple(axes), as_reduce_options(where, init));
}

nb::object constant(nb::handle value, nb::handle dtype) {
  if (is_array(value)) {
    const Tensor data = as_tensor(value);
    const te::Tensor tensor = te::constant(dtype.is_none() ? data : data.to(as_dtype(dtype)));
    return data.ndim() == 0 ? nb::cast(PrimExpr(tensor)) : nb::cast(tensor);
  }
  const PrimExpr number = as_expr(value);
  return nb::cast(te::constant(number, dtype.is_none() ? number.dtype() : as_dtype(dtype)));
}

void bind_math(nb::module_& te) {
  for (const auto& row : Table<PrimExpr>{
           {"abs", te::abs},          {"floor", te::floor}, {"ceil", te::ceil},   {"trunc", te::trunc},
           {"round", te::round},      {"isnan", te::isnan}, {"isinf", te::isinf}, {"isfinite", te::isfinite},
           {"sqrt", te::sqrt},        {"rsqrt", te::rsqrt}, {"exp", te::exp},     {"exp2", te::exp2},
           {"exp10", te::exp10},      {"expm1", te::expm1}, {"log", te::log},     {"log2", te::log2},
           {"log10", te::log10},      {"log1p", te::log1p}, {"erf", te::erf},     {"sigmoid", te::sigmoid},
           {"sin", te::sin},          {"cos", te::cos},     {"tan", te::tan},     {"asin", te::asin},
           {"acos", te::acos},        {"atan", te::atan},   {"sinh", te::sinh},   {"cosh", te::cosh},
           {"tanh", te::tanh},        {"asinh", te::asinh}, {"acosh", te::acosh}, {"atanh", te::atanh},
           {"popcount", te::popcount}}) {
    te.def(
        row.first, [function = row.second](nb::handle x) { return function(as_expr(x)); },
        nb::arg("x").none());
  }
  // clang-format off
  const Table<PrimExpr, PrimExpr> binary = {
      {"add", te::operator+},     {"subtract", te::operator-}, {"multiply", te::operator*},
      {"floordiv", te::floordiv}, {"floormod", te::floormod},  {"div", te::div},
      {"truncdiv", te::truncdiv}, {"truncmod", te::truncmod},  {"power", te::power},
      {"atan2", te::atan2},       {"hypot", te::hypot},        {"logaddexp", te::logaddexp},
      {"copysign", te::copysign}, {"minimum", te::min},        {"maximum", te::max}};
  // clang-format on
  for (const auto& row : binary) {
    te.def(
        row.first,
        [function = row.second](nb::handle a, nb::handle b) { return function(as_expr(a), as_expr(b)); },
        nb::arg("a").none(), nb::arg("b").none());
  }
  for (const auto& row :
       Table<PrimExpr, PrimExpr, PrimExpr>{{"if_then_else", te::if_then_else}, {"Select", te::select}}) {
    te.def(
        row.first,
        [function = row.second](nb::handle condition, nb::handle a, nb::handle b) {
          return function(as_expr(condition), as_expr(a), as_expr(b));
        },
        nb::arg("cond").none(), nb::arg("t").none(), nb::arg("f").none());
  }
  te.def("all", [](const nb::args& conditions) { return te::all(as_conditions(conditions)); });
  te.def("any", [](const nb::args& conditions) { return te::any(as_conditions(conditions)); });
  te.def("const", constant, nb::arg("value").none(), nb::arg("dtype") = nb::none(),
         "A number of that dtype, by default int32 or float32. An array gives a constant tensor.");
  te.def("min_value", [](nb::handle dtype) { return te::min_value(as_dtype(dtype)); }, nb::arg("dtype"));
  te.def("max_value", [](nb::handle dtype) { return te::max_value(as_dtype(dtype)); }, nb::arg("dtype"));
}

void bind_reductions(nb::module_& te) {
  const auto any = nb::arg().none();
  te.def(
      "reduce_axis",
      [](nb::handle low, nb::handle high, nb::handle name) {
        return te::reduce_axis(as_expr(low), as_expr(high), as_string(name, "name"));
      },
      any, any, any);
  for (const auto& row :
       Table<PrimExpr, te::Axes, te::ReduceOptions>{{"sum", te::sum}, {"min", te::min}, {"max", te::max}}) {
    te.def(
        row.first,
        [function = row.second](nb::handle source, nb::handle axes, nb::handle where, nb::handle init) {
          return function(as_expr(source), as_tuple(axes), as_reduce_options(where, init));
        },
        any, any, any, any);
  }
  te.def("reduce", reduce, any, any, any, any, any, any);
}

}  // namespace

void bind_te(nb::module_& m) {
  // A module beside `_core`, so that its names, such as `min` and `Tensor`, clash with none there.
  auto te = nb::borrow<nb::module_>(PyImport_AddModule("tensorkiln._te"));
  if (!te) throw nb::python_error();
  bind_te_expr(te);
  bind_te_tensor(te);
  bind_math(te);
  bind_reductions(te);
  bind_te_custom_op(te);
  m.attr("_te") = te;
}

}  // namespace tensorkiln::python
