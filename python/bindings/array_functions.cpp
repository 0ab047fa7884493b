// The array functions, the operators of tk.Tensor and te.Tensor, and tk.op.
#include <algorithm>
#include <climits>

#include "api/array/named_operator.h"
#include "api/array/promotion.h"
#include "api/array/subscript.h"
#include "api/te/handles.h"
#include "array_bindings.h"
#include "te_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

using array::Operands;

bool is_list(nb::handle object) { return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()); }

/// Numbers come last, when it is known whether a huge integer is to be a float.
Operands as_operands(std::string_view function, std::span<const nb::handle> objects) {
  Operands operands(objects.size());
  for (const bool integers : {false, true}) {
    const DType target =
        integers && array::is_inexact(array::promote(operands)) ? DType::float64 : DType::int64;
    for (std::size_t i = 0; i < objects.size(); ++i) {
      if (static_cast<bool>(PyLong_Check(objects[i].ptr())) == integers)
        operands[i] = as_operand(objects[i], function, target);
    }
  }
  // A list is on no device, so it goes to that of the tensors.
  const auto remote = std::ranges::find_if(
      operands, [](const Operand& x) { return x.tensor().defined() && !x.tensor().device().is_cpu(); });
  for (std::size_t i = 0; remote != operands.end() && i < objects.size(); ++i) {
    if (const Tensor list = operands[i].tensor(); is_list(objects[i]))
      operands[i] = convert(list, remote->tensor().device(), list.dtype());
  }
  return operands;
}

Operands call(std::string_view function, std::span<const nb::handle> arguments,
              const Attributes& options = {}, std::span<const Dim> sizes = {}) {
  std::vector<nb::handle> objects(arguments.begin(), arguments.end());
  nb::object exponent;
  // A known exponent has a quicker formula, so tk.jit must not make it an input.
  if (function == "pow" && !is_array(objects[1]) && nb::hasattr(objects[1].type(), "_as_input"))
    objects[1] = exponent = nb::float_(objects[1]);
  Operands operands = as_operands(function, objects);
  const ReleaseGil released;
  return detail::call_function(function, std::move(operands), options, sizes);
}

/// The keywords `dtype` and `sizes` are of their own types, and the others are attributes.
Operands call_with_keywords(const nb::str& name, const nb::args& args, const nb::kwargs& kwargs) {
  const std::string_view function = as_text(name, "name");
  Attributes options;
  std::vector<Dim> sizes;
  for (const auto [key, value] : kwargs) {
    const char* option = as_text(key, "keyword").data();
    if (value.is_none()) continue;
    try {
      if (option == std::string_view("sizes")) {
        const bool is_many =
            is_list(value) || PyRange_Check(value.ptr()) || (is_array(value) && as_tensor(value).ndim() > 0);
        for (const nb::handle size : is_many ? nb::tuple(value) : nb::make_tuple(value))
          sizes.push_back(as_dim(size, "a size"));
      } else if (option == std::string_view("dtype")) {
        options[option] = std::string(dtype_name(as_dtype(value)));
      } else {
        options[option] = PyLong_Check(value.ptr()) ? as_integer(value, option) : as_attribute(value, option);
      }
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", function, error.what());
    }
  }
  return call(function, std::vector<nb::handle>(args.begin(), args.end()), options, sizes);
}

// Operators

/// Other objects get their own turn at the operator, and a formula in te.compute is te's business.
bool takes_part(nb::handle other) {
  if (held_tensor(other) != nullptr || PyFloat_Check(other.ptr()) || PyLong_Check(other.ptr())) return true;
  if (nb::isinstance<te::PrimExpr>(other))
    return !api::is_in_formula() && !api::uses_index(nb::cast<const te::PrimExpr&>(other));
  return is_array(other) || PyComplex_Check(other.ptr()) || is_list(other) || is_symbolic(other) ||
         nb::hasattr(other.type(), "_as_input");
}

enum class Side { left, right, in_place };

nb::object binary_operator(const char* function, Side side, nb::handle self, nb::handle other) {
  if (!takes_part(other)) return nb::not_implemented();
  const std::array operands = {side == Side::right ? other : self, side == Side::right ? self : other};
  Operands results = call(function, operands);
  if (side != Side::in_place) return to_python(results[0]);
  results.insert(results.begin(), as_operand(self, function));
  const Operand updated = [&] {
    const ReleaseGil released;
    return detail::call_function("update", std::move(results))[0];
  }();
  return updated.is_traced() ? to_python(updated) : nb::borrow(self);
}

void def_operators(nb::handle type) {
  const auto def = [&](const std::string& method, const char* function, Side side) {
    const std::string name = fmt::format("__{}__", method);
    type.attr(name.c_str()) = nb::cpp_function(
        [=](nb::handle self, nb::handle other) { return binary_operator(function, side, self, other); },
        nb::is_method(), nb::arg().none());
  };
  using Row = std::pair<std::string, const char*>;
  for (const auto& [method, function] :
       {Row{"add", "add"}, Row{"sub", "subtract"}, Row{"mul", "multiply"}, Row{"truediv", "divide"},
        Row{"floordiv", "floor_divide"}, Row{"mod", "remainder"}, Row{"pow", "pow"}, Row{"matmul", "matmul"},
        Row{"and", "bitwise_and"}, Row{"or", "bitwise_or"}, Row{"xor", "bitwise_xor"},
        Row{"lshift", "bitwise_left_shift"}, Row{"rshift", "bitwise_right_shift"}}) {
    def(method, function, Side::left);
    def("r" + method, function, Side::right);
    def("i" + method, function, Side::in_place);
  }
  for (const auto& [method, function] :
       {Row{"eq", "equal"}, Row{"ne", "not_equal"}, Row{"lt", "less"}, Row{"le", "less_equal"},
        Row{"gt", "greater"}, Row{"ge", "greater_equal"}}) {
    def(method, function, Side::left);
  }
  for (const auto& [method, function] : {Row{"__neg__", "negative"}, Row{"__pos__", "positive"},
                                         Row{"__abs__", "abs"}, Row{"__invert__", "bitwise_invert"}}) {
    type.attr(method.c_str()) = nb::cpp_function(
        [function = function](nb::handle self) { return to_python(call(function, std::array{self})[0]); },
        nb::is_method());
  }
}

// Indexing a traced tensor

array::Selector as_selector(nb::handle key) {
  using Kind = Subscript::Kind;
  if (key.is_none()) return {Kind::new_axis};
  if (key.is(Py_Ellipsis)) return {Kind::ellipsis};
  if (!PySlice_Check(key.ptr())) {
    if (PyBool_Check(key.ptr()) || (PyIndex_Check(key.ptr()) == 0 && !is_symbolic(key)))
      fail(ErrorKind::index, "an index is an integer, a slice, None or an ellipsis, not {}", class_of(key));
    return {Kind::index, as_dim(key, "an index")};
  }
  const auto bound = [&](const char* name) {
    const nb::object given = key.attr(name);
    return given.is_none() ? std::nullopt : std::optional(as_dim(given, "a slice"));
  };
  return {Kind::slice, bound("start"), bound("stop"), bound("step").value_or(1).value()};
}

nb::object traced_subscript(nb::handle self, nb::handle key) {
  if (nb::isinstance<te::Tensor>(key) || PyList_Check(key.ptr()) || (is_array(key) && !is_numpy_scalar(key)))
    return to_python(call("take", std::array{self, key}, {{"axis", 0}})[0]);
  std::vector<array::Selector> items;
  for (const nb::handle item : PyTuple_Check(key.ptr()) ? nb::tuple(key) : nb::make_tuple(key))
    items.push_back(as_selector(item));
  return to_python(array::subscript(as_operand(self, "indexing"), items));
}

// tk.op

/// A list is a literal, like a number. One that holds sizes or other traced values is built from them.
Operand as_input(nb::handle object, std::string_view what) {
  if (!is_list(object)) return as_operand(object, what);
  const std::vector<nb::handle> items(object.begin(), object.end());
  if (items.empty()) return Operand(empty({0}, DType::int64)).weak();
  if (std::ranges::none_of(items, is_symbolic)) return as_operand(object, what).weak();
  return call("stack", items)[0];
}

int as_count(nb::handle object, const char* what) {
  if (object.is_none()) return 0;
  const std::int64_t count = as_integer(object, what);
  if (count < 1 || count > INT_MAX)
    fail(ErrorKind::value, "{} is {}, expected a positive integer", what, count);
  return static_cast<int>(count);
}

nb::object call_operator(nb::handle name, const nb::tuple& args, const nb::dict& keywords, nb::handle domain,
                         nb::handle version, nb::handle outputs) {
  OpOptions options{.version = as_count(version, "op: version"), .outputs = as_count(outputs, "op: outputs")};
  if (!domain.is_none()) options.domain = as_text(domain, "op: domain");
  // What tk.custom_op returns passes its own definition, which a later one may have replaced by now.
  graph::Operator op = nb::isinstance<graph::Operator>(name)
                           ? nb::cast<graph::Operator>(name)
                           : array::find_operator(as_text(name, "op: the name"), options);
  const graph::Definition& definition = *op.definition;
  Operands inputs;
  for (const nb::handle arg : args) inputs.push_back(as_input(arg, definition.type));
  for (const auto [key, value] : keywords) {
    const std::string keyword(as_text(key, "keyword"));
    if (value.is_none()) continue;
    const auto port = array::input_port(op, keyword);
    // Some names are an input's in new versions and an attribute's in old ones.
    if (port &&
        (std::ranges::count(definition.attributes, keyword) == 0 || is_symbolic(value) || is_array(value))) {
      array::feed(op, inputs, *port, as_input(value, definition.type));
    } else {
      const auto dtype = nb::isinstance<nb::str>(value) ? std::nullopt : find_dtype(value);
      op.attributes[keyword] = dtype ? std::string(dtype_name(*dtype)) : as_attribute(value, keyword.c_str());
    }
  }
  return to_python_results([&] {
    const ReleaseGil released;
    // Under tk.jit even an operator on constants is traced, since it may be random.
    return array::call_operator(op, std::move(inputs), options.outputs, is_tracing());
  }());
}

}  // namespace

void bind_array_functions(nb::module_& m) {
  m.def("_call", [](const nb::str& name, const nb::args& args, const nb::kwargs& kwargs) {
    return to_python(call_with_keywords(name, args, kwargs)[0]);
  });
  m.def("_call_for_list", [](const nb::str& name, const nb::args& args, const nb::kwargs& kwargs) {
    nb::list results;
    for (const Operand& result : call_with_keywords(name, args, kwargs)) results.append(to_python(result));
    return results;
  });
  m.def("_call_operator", call_operator, nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(),
        nb::arg().none(), nb::arg().none());
  m.def(
      "result_type",
      [](const nb::args& args) {
        if (args.empty()) fail(ErrorKind::value, "result_type: there must be at least one array or dtype");
        Operands operands;
        for (const nb::handle arg : args) {
          const bool is_value = !nb::isinstance<nb::str>(arg) && takes_part(arg);
          operands.push_back(is_value ? as_operand(arg, "result_type") : Operand(empty({0}, as_dtype(arg))));
        }
        return array::promote(operands);
      },
      "The dtype that arithmetic on these arrays, dtypes and numbers promotes to.");
  def_operators(tensor_type());
  def_operators(nb::type<te::Tensor>());
  nb::type<te::Tensor>().attr("_subscript") =
      nb::cpp_function(traced_subscript, nb::is_method(), nb::arg().none());
  nb::type<te::Tensor>().attr("to") = nb::cpp_function(
      call_to, nb::is_method(), "A cast. `device`, `non_blocking` and `copy` have no effect.");
  bind_tracing(m);
}

}  // namespace tensorkiln::python
