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

void define(nb::module_& m, const char* name, PrimExpr (*function)(const PrimExpr&), const char* doc = "") {
  m.def(name, [function](nb::handle x) { return function(as_expr(x)); }, nb::arg("x").none(), doc);
}

void define(nb::module_& m, const char* name, PrimExpr (*function)(const PrimExpr&, const PrimExpr&),
            const char* doc = "") {
  m.def(
      name, [function](nb::handle a, nb::handle b) { return function(as_expr(a), as_expr(b)); },
      nb::arg("a").none(), nb::arg("b").none(), doc);
}

/// `tensorkiln.te` exports all that this module has.
void bind_math(nb::module_& m) {
  nb::dict descriptions;
#define TK_LISTED(name, description)       \
  define(m, #name, te::name, description); \
  descriptions[#name] = description;
  TENSORKILN_UNARY_MATH_FUNCTIONS(TK_LISTED)
  TENSORKILN_BINARY_MATH_FUNCTIONS(TK_LISTED)
#undef TK_LISTED
  m.attr("_descriptions") = descriptions;

  // clang-format off
  const Table<PrimExpr> unary = {
      {"abs", te::abs},           {"floor", te::floor}, {"ceil", te::ceil},   {"trunc", te::trunc},
      {"round", te::round},       {"isnan", te::isnan}, {"isinf", te::isinf}, {"isfinite", te::isfinite},
      {"popcount", te::popcount}, {"exp2", te::exp2},   {"exp10", te::exp10}};
  const Table<PrimExpr, PrimExpr> binary = {
      {"add", te::operator+},     {"subtract", te::operator-}, {"multiply", te::operator*},
      {"floordiv", te::floordiv}, {"floormod", te::floormod},  {"div", te::div},
      {"truncdiv", te::truncdiv}, {"truncmod", te::truncmod},  {"power", te::power}};
  // clang-format on
  for (const auto& [name, function] : unary) define(m, name, function);
  for (const auto& [name, function] : binary) define(m, name, function);
}

void bind_choices(nb::module_& te) {
  define(te, "minimum", te::min);
  define(te, "maximum", te::max);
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

/// A module beside `_core`, so that its names, such as `min` and `Tensor`, clash with none there.
nb::module_ add_module(const char* name) {
  auto added = nb::borrow<nb::module_>(PyImport_AddModule(name));
  if (!added) throw nb::python_error();
  return added;
}

}  // namespace

void bind_te(nb::module_& m) {
  nb::module_ te = add_module("tensorkiln._te"), math = add_module("tensorkiln._te_math");
  bind_te_expr(te);
  bind_te_tensor(te);
  bind_math(math);
  bind_choices(te);
  bind_reductions(te);
  bind_te_custom_op(te);
  m.attr("_te") = te;
}

}  // namespace tensorkiln::python
