// tk.op, and calls of what tk.custom_op returns.
#include "frontends/array/named_operator.h"

#include <algorithm>
#include <climits>

#include "array_bindings.h"
#include "te_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

using array::Operands;

/// A list is a literal, like a number. One that holds sizes or other traced values is built from them.
Operand as_input(nb::handle object, std::string_view what) {
  if (!is_list(object)) return as_operand(object, what);
  const std::vector<nb::handle> items(object.begin(), object.end());
  if (items.empty()) return Operand(empty({0}, DType::int64)).weak();
  if (std::ranges::none_of(items, is_symbolic)) return as_operand(object, what).weak();
  return call_array_function("stack", items)[0];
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
  // Under tk.jit even an operator on constants is traced, since it may be random.
  return to_python_results(
      without_gil(array::call_operator, op, std::move(inputs), options.outputs, is_tracing()));
}

}  // namespace

void bind_named_operator(nb::module_& m) {
  m.def("_call_operator", call_operator, nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(),
        nb::arg().none(), nb::arg().none());
}

}  // namespace tensorkiln::python
