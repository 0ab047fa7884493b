// te.Tensor, and the functions that make and compile one. Its array operators are bound with tk.Tensor's.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "array_bindings.h"
#include "frontends/te/frontend.h"
#include "frontends/te/handles.h"
#include "program_bindings.h"
#include "te_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

nb::tuple shape_of(const te::Tensor& tensor) {
  const nb::object known_size = nb::module_::import_("tensorkiln.te._sizes").attr("KnownSize");
  nb::list sizes;
  for (const te::PrimExpr& size : tensor.shape()) {
    const auto known = size.as_integer();
    sizes.append(known ? known_size(*known) : nb::cast(size));
  }
  return nb::tuple(sizes);
}

bool is_integer_object(nb::handle object) {
  return (PyLong_Check(object.ptr()) && !PyBool_Check(object.ptr())) || is_numpy_scalar(object);
}

/// Whether the items of a subscript are those of a read, and not of NumPy's indexing.
bool is_read(const nb::tuple& items, int rank) {
  const auto uses_index = [](nb::handle item) {
    return nb::isinstance<te::PrimExpr>(item) && api::uses_index(nb::cast<const te::PrimExpr&>(item));
  };
  if (std::any_of(items.begin(), items.end(), uses_index)) return true;
  const bool in_formula = api::is_in_formula();
  bool has_index = false;
  for (const nb::handle item : items) {
    if (nb::isinstance<te::PrimExpr>(item)) {
      has_index = true;
    } else if (nb::isinstance<te::Tensor>(item)) {
      if (!in_formula) return false;
    } else if (!is_integer_object(item) && !PyFloat_Check(item.ptr())) {
      return false;
    }
  }
  // Under tk.jit an element is a tensor, as it is in the same function without it.
  return in_formula || (!is_tracing() && (has_index || std::ssize(items) >= rank));
}

nb::object subscript(nb::handle self, nb::handle key) {
  const auto& tensor = nb::cast<const te::Tensor&>(self);
  // In a formula a list is of indices, as in a[list(i)].
  const bool is_many = PyTuple_Check(key.ptr()) || (PyList_Check(key.ptr()) && api::is_in_formula());
  const nb::tuple items = is_many ? nb::tuple(key) : nb::make_tuple(key);
  if (!is_read(items, tensor.ndim())) return traced_subscript(self, key);

  if (std::any_of(items.begin(), items.end(), [](nb::handle item) { return PySlice_Check(item.ptr()); })) {
    fail(ErrorKind::type,
         "'{}' is read with a slice, but a formula reads one element; to run along an axis, index it with a "
         "te.reduce_axis",
         tensor.name());
  }
  te::Exprs indices = as_exprs(items);
  const te::Exprs shape = tensor.shape();
  for (std::size_t axis = 0; axis < std::min(indices.size(), shape.size()) && !api::is_in_formula(); ++axis) {
    const auto known = indices[axis].as_integer();
    if (known && *known < 0) indices[axis] = shape[axis] + indices[axis];
  }
  if (indices.empty() || indices.size() >= shape.size()) return nb::cast(tensor(indices));
  te::PrimExpr part = tensor[indices[0]];
  for (std::size_t axis = 1; axis < indices.size(); ++axis) part = part[indices[axis]];
  return nb::cast(part);
}

te::Tensors compute(nb::handle shape, nb::handle element, nb::handle name,
                    const std::vector<std::string>& names) {
  const auto call = [&](const te::Exprs& indices) {
    const nb::object result = element(*nb::cast(indices));
    if (result.is_none())
      fail(ErrorKind::type, "compute: the function of '{}' returned None", as_text(name, "name"));
    return is_list(result) ? as_exprs(result) : te::Exprs{as_expr(result)};
  };
  return te::detail::compute(as_exprs(shape), call, as_string(name, "name"), names);
}

Program build(nb::handle inputs, nb::handle outputs, const nb::dict& options) {
  return compile_source(
      api::graph_of(as_te_tensors(inputs, "build: inputs"), as_te_tensors(outputs, "build: outputs")),
      as_options(options));
}

}  // namespace

void bind_te_tensor(nb::module_& te) {
  const auto text = [](const te::Tensor& self) { return text_of(self.str()); };
  nb::class_<te::Tensor> tensor(te, "Tensor", "A placeholder, a constant, or a formula for each element.",
                                nb::is_final());
  tensor.def_prop_ro("name", [](const te::Tensor& self) { return text_of(self.name()); })
      .def_prop_ro("dtype", &te::Tensor::dtype)
      .def_prop_ro("ndim", &te::Tensor::ndim)
      .def_prop_ro("shape", shape_of, "An int for each known size, and a PrimExpr for any other.")
      .def("same_as",
           [](const te::Tensor& self, nb::handle other) {
             return nb::isinstance<te::Tensor>(other) && self.same_as(nb::cast<const te::Tensor&>(other));
           })
      .def("__getitem__", subscript, nb::arg().none())
      .def("__call__",
           [](const te::Tensor& self, const nb::args& indices) { return self(as_exprs(indices)); })
      .def("__hash__",
           [](const te::Tensor& self) { return std::hash<const void*>()(api::unwrap(self).get()) >> 4; })
      .def("__bool__",
           [](const te::Tensor& self) {
             fail(ErrorKind::type,
                  "'{}' has no value until a program runs, so Python's `if`, `and`, `or` and `not` cannot "
                  "test it; write te.if_then_else(condition, a, b) in a formula, or tk.where(condition, a, "
                  "b) on tensors",
                  self.name());
           })
      .def("to", call_to, "A cast. `device`, `non_blocking` and `copy` have no effect.")
      .def("__repr__", text);
  tensor.attr("__module__") = "tensorkiln.te";
  tensor.attr("__array_ufunc__") = nb::none();
  // Python would otherwise iterate by indexing, without end.
  tensor.attr("__iter__") = nb::none();

  te.def("var", [](nb::handle name) { return te::var(as_string(name, "name")); }, nb::arg().none());
  te.def(
      "placeholder",
      [](nb::handle shape, nb::handle dtype, nb::handle name) {
        return te::placeholder(as_exprs(shape), as_dtype(dtype), as_string(name, "name"));
      },
      nb::arg().none(), nb::arg().none(), nb::arg().none());
  te.def("compute", compute, nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg());
  te.def(
      "scan",
      [](nb::handle init, nb::handle update, nb::handle state, nb::handle name) {
        return te::scan(as_te_tensors(init, "scan: init"), as_te_tensors(update, "scan: update"),
                        as_te_tensors(state, "scan: state_placeholder"), as_string(name, "name"));
      },
      nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none());
  te.def(
      "gradient",
      [](nb::handle outputs, nb::handle inputs, nb::handle heads) {
        const te::Tensors all = as_te_tensors(outputs, "gradient: output");
        return te::gradient(
            all, as_te_tensors(inputs, "gradient: inputs"),
            heads.is_none() ? te::Tensors(all.size()) : as_te_tensors(heads, "gradient: head"));
      },
      nb::arg().none(), nb::arg().none(), nb::arg().none());
  te.def("variable", [](nb::handle tensor) { return api::variable(as_te_tensor(tensor, "grad")); });
  te.def("while_loop", [](nb::handle condition, nb::handle step, const nb::list& initial) {
    return te::while_loop(
        [&](const te::Tensors& states) {
          return as_te_tensor(condition(states), "while_loop: the condition");
        },
        [&](const te::Tensors& states) {
          return as_te_tensors(step(states), "while_loop: the body's result");
        },
        as_te_tensors(initial, "while_loop: init"));
  });
  te.def(
      "scatter",
      [](nb::handle data, nb::handle indices, nb::handle updates, nb::handle reducer) {
        return te::scatter(as_te_tensor(data, "scatter: data"), as_te_tensors(indices, "scatter: indices"),
                           as_te_tensor(updates, "scatter: updates"), as_string(reducer, "reducer"));
      },
      nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none());
  te.def("as_exprs", as_exprs, nb::arg().none());
  te.def("build", build, nb::arg().none(), nb::arg().none(), nb::arg());
}

}  // namespace tensorkiln::python
