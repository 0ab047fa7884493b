// tk.Operator.
#include <nanobind/stl/string.h>

#include <array>

#include "frontends/graph/state.h"
#include "graph_bindings.h"

namespace tensorkiln::python {
namespace {

using detail::GraphAccess;
using namespace nb::literals;

/// A negative index becomes one that no operator has, and that errors print as it was.
std::size_t as_index(nb::handle object) {
  return static_cast<std::size_t>(as_integer(object, "the port's index"));
}

/// Calls `function`, without the GIL, on a port's name or index.
template <typename F>
auto on_port(nb::handle port, F function) {
  if (nb::isinstance<nb::str>(port)) return without_gil(function, as_text(port, "port"));
  return without_gil(function, as_index(port));
}

template <std::string (Operator::*Get)() const>
nb::object text_property(const Operator& self) {
  return text_of(without_gil(Get, self));
}

template <std::vector<std::string> (Operator::*Get)() const>
nb::list value_names(const Operator& self) {
  return to_list(without_gil(Get, self),
                 [](const std::string& name) { return name.empty() ? nb::none() : text_of(name); });
}

template <std::vector<PortInfo> (Operator::*Get)() const>
nb::dict port_kinds(const Operator& self) {
  constexpr std::array kinds = {"required", "optional", "dynamic"};
  nb::dict ports;
  for (const auto& [name, kind] : without_gil(Get, self))
    ports[text_of(name)] = kinds[static_cast<int>(kind)];
  return ports;
}

template <TensorDesc (Operator::*Get)(std::string_view, std::size_t) const>
TensorDesc dynamic_desc(const Operator& self, nb::handle port, nb::handle index) {
  return without_gil(Get, self, as_text(port, "port"), as_index(index));
}

}  // namespace

std::string as_value(nb::handle object) {
  if (object.is_none()) return "";
  if (nb::isinstance<nb::str>(object)) return as_string(object, "a value");
  if (!nb::isinstance<Operator>(object)) {
    fail(ErrorKind::type, "expected the name of a value or an Operator, got {}{}", class_of(object),
         is_array(object) ? "; add_constant gives an array a name" : "");
  }
  const auto op = nb::cast<Operator>(object);
  const std::vector<std::string> outputs = without_gil(&Operator::outputs, op);
  if (outputs.size() != 1) {
    fail(ErrorKind::value, "the node '{}' has {} outputs; choose one of its `outputs`",
         without_gil(&Operator::name, op), outputs.size());
  }
  return outputs[0];
}

std::string as_value_in(const std::shared_ptr<detail::GraphState>& graph, nb::handle object) {
  if (nb::isinstance<Operator>(object)) {
    const auto op = nb::cast<Operator>(object);
    if (GraphAccess::graph_of(op) != graph) {
      fail(ErrorKind::value, "the node '{}' is in another graph", without_gil(&Operator::name, op));
    }
  }
  return as_value(object);
}

void bind_graph_operator(nb::module_& m) {
  nb::class_<Operator>(m, "Operator", "A node of a Graph. A port is given by its name or its index.",
                       nb::is_final())
      .def_prop_ro("name", text_property<&Operator::name>)
      .def_prop_ro("type", text_property<&Operator::type>)
      .def_prop_ro("domain", text_property<&Operator::domain>, "Empty for ONNX's own operators.")
      .def_prop_ro("version", [](const Operator& self) { return without_gil(&Operator::version, self); })
      .def_prop_ro("attributes",
                   [](const Operator& self) {
                     return to_dict(without_gil(&Operator::attributes, self),
                                    [](const Attribute& a) { return to_python(a); });
                   })
      .def_prop_ro("input_ports", port_kinds<&Operator::input_ports>,
                   "Each is 'required', 'optional' or 'dynamic'.")
      .def_prop_ro("output_ports", port_kinds<&Operator::output_ports>)
      .def_prop_ro("inputs", value_names<&Operator::inputs>,
                   "The names of the values; None where one is left out.")
      .def_prop_ro("outputs", value_names<&Operator::outputs>)
      .def(
          "input_desc",
          [](const Operator& self, nb::handle port) {
            return on_port(port, [&](auto at) { return self.input_desc(at); });
          },
          "name_or_index"_a.none())
      .def(
          "output_desc",
          [](const Operator& self, nb::handle port) {
            return on_port(port, [&](auto at) { return self.output_desc(at); });
          },
          "name_or_index"_a.none())
      .def("dynamic_input_desc", dynamic_desc<&Operator::dynamic_input_desc>, "name"_a.none(), "i"_a.none())
      .def("dynamic_output_desc", dynamic_desc<&Operator::dynamic_output_desc>, "name"_a.none(), "i"_a.none())
      .def(
          "set_input",
          [](Operator& self, nb::handle port, nb::handle value) {
            const std::string name = as_value_in(GraphAccess::graph_of(self), value);
            on_port(port, [&](auto at) { self.set_input(at, name); });
          },
          "port"_a.none(), "value"_a.none(), "Rewires an input. None leaves it out.")
      .def(
          "set_attribute",
          [](Operator& self, nb::handle key, nb::handle value) {
            const std::string name = as_string(key, "name");
            if (value.is_none()) return without_gil(&Operator::remove_attribute, self, name);
            without_gil(&Operator::set_attribute, self, name, as_attribute(value, name.c_str()));
          },
          "name"_a.none(), "value"_a.none(), "None removes it.")
      .def(
          "__eq__",
          [](const Operator& self, nb::handle other) {
            return nb::isinstance<Operator>(other) && self == nb::cast<const Operator&>(other);
          },
          nb::arg().none())
      .def("__hash__",
           [](const Operator& self) {
             return reinterpret_cast<std::uintptr_t>(GraphAccess::node_of(self)) >> 4;
           })
      .def("__repr__",
           [](const Operator& self) {
             return text_of(
                 without_gil([&] { return fmt::format("<Operator {} '{}'>", self.type(), self.name()); }));
           })
      .attr("__module__") = "tensorkiln";
}

}  // namespace tensorkiln::python
