// Operators that a Python function defines.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "frontends/array/named_operator.h"
#include "frontends/te/frontend.h"
#include "te_bindings.h"

namespace tensorkiln::python {
namespace {

/// Calls `function(inputs, attributes)` from any thread, with or without the GIL.
class PythonFormula {
 public:
  PythonFormula(nb::handle function, std::string name)
      : function_(function.inc_ref().ptr(), drop_reference), name_(std::move(name)) {}

  te::Tensors operator()(const te::Tensors& inputs, const Attributes& attributes) const {
    std::optional<te::Tensors> outputs;
    with_gil([&] { outputs = call(inputs, attributes); });
    if (!outputs) fail(ErrorKind::runtime, "it is defined in Python, which is exiting");
    return std::move(*outputs);
  }

 private:
  te::Tensors call(const te::Tensors& inputs, const Attributes& attributes) const {
    nb::list arguments;
    for (const te::Tensor& input : inputs) arguments.append(input.defined() ? nb::cast(input) : nb::none());
    nb::dict keywords;
    for (const auto& [name, value] : attributes) {
      const Tensor* data = value.get_if<Tensor>();
      keywords[text_of(name)] = data != nullptr ? nb::cast(te::constant(*data, name)) : to_python(value);
    }
    try {
      return as_te_tensors(nb::handle(function_.get())(arguments, keywords), "the function's result");
    } catch (nb::python_error& error) {
      const std::string node = api::current_node();
      rethrow_as_ours(error, node == name_ ? name_ : fmt::format("{} (node '{}')", name_, node));
    }
  }

  std::shared_ptr<PyObject> function_;
  std::string name_;
};

graph::Operator define(nb::handle domain, nb::handle name, nb::handle version, nb::handle function,
                       std::vector<std::string> inputs, std::vector<std::string> attributes) {
  const std::string type(as_text(name, "custom_op: name"));
  const int since = as_clamped_int(version, "custom_op: version");
  const std::string own_domain(as_text(domain, "custom_op: domain"));
  custom_op(own_domain, type, PythonFormula(function, type),
            {.version = since, .inputs = std::move(inputs), .attributes = std::move(attributes)});
  return array::find_operator(type, {.domain = own_domain, .version = since});
}

}  // namespace

void bind_te_custom_op(nb::module_& te) {
  nb::class_<graph::Operator>(te, "Definition", "An operator as it was defined, for `_call_operator`.")
      .attr("__module__") = "tensorkiln._te";
  te.def("define_operator", define, nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg(),
         nb::arg(), nb::arg());
}

}  // namespace tensorkiln::python
