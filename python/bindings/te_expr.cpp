// te.PrimExpr and its operators.
#include <nanobind/stl/string.h>

#include "frontends/te/handles.h"
#include "te_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

using te::PrimExpr;
using Binary = PrimExpr (*)(const PrimExpr&, const PrimExpr&);

/// The result of `a == b` for two sizes or indices. Its truth value is structural equality, so that they can
/// be looked up in lists and shapes can be compared.
struct Comparison : PrimExpr {
  bool holds;
};

/// Whether `e` beside `other` is arithmetic on arrays, as `x / x.shape[0]` is under tk.jit.
bool is_array_arithmetic(const PrimExpr& e, nb::handle other) {
  if (api::is_in_formula() || api::uses_index(e)) return false;
  if (nb::isinstance<te::Tensor>(other)) return nb::cast<const te::Tensor&>(other).ndim() > 0;
  return is_array(other) && as_tensor(other).ndim() > 0;
}

/// `name` is the method's, without its underscores.
void def_operator(nb::class_<PrimExpr>& type, const std::string& name, Binary function, bool is_reflected) {
  const std::string method = fmt::format("__{}{}__", is_reflected ? "r" : "", name);
  const auto apply = [=](const PrimExpr& self, nb::handle other) -> nb::object {
    if (is_array_arithmetic(self, other)) {
      const te::Tensor tensor = as_te_tensor(other, "operand");
      return nb::cast(api::as_tensor(api::beside(self, tensor.dtype()))).attr(method.c_str())(tensor);
    }
    const std::optional<PrimExpr> operand = find_expr(other);
    if (!operand) return nb::borrow(Py_NotImplemented);
    const PrimExpr result = is_reflected ? function(*operand, self) : function(self, *operand);
    const auto same = name == "eq" || name == "ne" ? api::is_same_symbol(self, *operand) : std::nullopt;
    return same ? nb::cast(Comparison{result, *same == (name == "eq")}) : nb::cast(result);
  };
  type.def(method.c_str(), apply, nb::arg().none());
}

bool refuse_truth(const PrimExpr& self) {
  fail(
      ErrorKind::type,
      "the expression {} has no value until a program runs, so Python's `and`, `or`, `not`, `if` and chained "
      "comparisons cannot test it; write te.all(a, b), te.any(a, b), ~a or te.if_then_else(condition, a, b), "
      "and te.min or te.max for Python's min and max",
      self.str());
}

std::int64_t known_integer(const PrimExpr& self) {
  if (const auto value = self.as_integer()) return *value;
  fail(ErrorKind::type,
       "the expression {} is not a Python number: it has no value until a program runs. Use te's functions "
       "on it, te.reduce_axis to loop over it, and te.const(array) for an array that it is to index",
       self.str());
}

}  // namespace

void bind_te_expr(nb::module_& te) {
  nb::class_<PrimExpr> type(te, "PrimExpr", "A formula for one number.");
  type.def_prop_ro("dtype", &PrimExpr::dtype)
      .def_prop_ro(
          "var", [](nb::handle self) { return nb::borrow(self); }, "Itself, as TVM spells an axis's index.")
      .def_prop_ro("real", te::real)
      .def_prop_ro("imag", te::imag)
      .def("conj", te::conj)
      .def(
          "astype", [](const PrimExpr& self, nb::handle dtype) { return self.astype(as_dtype(dtype)); },
          nb::arg("dtype"))
      .def("equal", [](const PrimExpr& self, nb::handle other) { return self == as_expr(other); })
      .def("same_as",
           [](const PrimExpr& self, nb::handle other) {
             return nb::isinstance<PrimExpr>(other) && self.same_as(nb::cast<const PrimExpr&>(other));
           })
      .def("__getitem__",
           [](PrimExpr self, nb::handle key) {
             for (const PrimExpr& index :
                  as_exprs(PyTuple_Check(key.ptr()) ? nb::borrow(key) : nb::make_tuple(key)))
               self = self[index];
             return self;
           })
      .def("__neg__", [](const PrimExpr& self) { return -self; })
      .def("__pos__", [](const PrimExpr& self) { return self; })
      .def("__invert__", [](const PrimExpr& self) { return ~self; })
      .def("__abs__", te::abs)
      .def("__floor__", te::floor)
      .def("__ceil__", te::ceil)
      .def("__trunc__", te::trunc)
      .def("__round__", te::round)
      .def("__bool__", refuse_truth)
      .def("__index__", known_integer)
      .def("__hash__",
           [](const PrimExpr& self) { return std::hash<const void*>()(api::unwrap(self).get()) >> 4; })
      .def("__repr__", [](const PrimExpr& self) { return text_of(self.str()); });

  using Rows = std::initializer_list<std::pair<const char*, Binary>>;
  // clang-format off
  const Rows arithmetic = {
      {"add", te::operator+},     {"sub", te::operator-},     {"mul", te::operator*},
      {"truediv", te::operator/}, {"floordiv", te::floordiv}, {"mod", te::floormod},
      {"and", te::operator&},     {"or", te::operator|},      {"xor", te::operator^},
      {"lshift", te::operator<<}, {"rshift", te::operator>>}, {"pow", te::power}};
  const Rows comparisons = {
      {"eq", te::operator==}, {"ne", te::operator!=}, {"lt", te::operator<},
      {"le", te::operator<=}, {"gt", te::operator>},  {"ge", te::operator>=}};
  // clang-format on
  for (const auto& [name, function] : arithmetic) {
    def_operator(type, name, function, false);
    def_operator(type, name, function, true);
  }
  for (const auto& [name, function] : comparisons) def_operator(type, name, function, false);
  type.attr("__module__") = "tensorkiln.te";
  type.attr("__array_ufunc__") = nb::none();
  type.attr("__iter__") = nb::none();

  nb::class_<Comparison, PrimExpr>(te, "_Comparison").def("__bool__", [](const Comparison& self) {
    return self.holds;
  });
}

}  // namespace tensorkiln::python
