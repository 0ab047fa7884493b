// tk.Graph and tk.Operator.
//
// Every call into a graph gives up the GIL first: the thread that has the graph may be inferring a custom
// operator, which needs it.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>
#include <climits>

#include "api/graph/state.h"
#include "graph_bindings.h"
#include "program_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

using detail::GraphAccess;
using namespace nb::literals;

/// `std::invoke` without the GIL.
template <typename F, typename... Args>
auto call(F&& function, Args&&... args) {
  const ReleaseGil released;
  return std::invoke(std::forward<F>(function), std::forward<Args>(args)...);
}

std::string as_string(nb::handle object, const char* what) { return std::string(as_text(object, what)); }
bool is_list(nb::handle object) { return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()); }

/// A value is its name, or an operator that has one output. None leaves a port out.
std::string as_value(nb::handle object) {
  if (object.is_none()) return "";
  if (nb::isinstance<nb::str>(object)) return as_string(object, "a value");
  if (!nb::isinstance<Operator>(object)) {
    fail(ErrorKind::type, "expected the name of a value or an Operator, got {}{}", class_of(object),
         is_array(object) ? "; add_constant gives an array a name" : "");
  }
  const auto op = nb::cast<Operator>(object);
  const std::vector<std::string> outputs = call(&Operator::outputs, op);
  if (outputs.size() != 1) {
    fail(ErrorKind::value, "the node '{}' has {} outputs; choose one of its `outputs`",
         call(&Operator::name, op), outputs.size());
  }
  return outputs[0];
}

/// The same for a value of `graph`, where another graph's operator could pass by its name.
std::string as_value_in(const std::shared_ptr<detail::GraphState>& graph, nb::handle object) {
  if (nb::isinstance<Operator>(object)) {
    const auto op = nb::cast<Operator>(object);
    if (GraphAccess::graph_of(op) != graph) {
      fail(ErrorKind::value, "the node '{}' is in another graph", call(&Operator::name, op));
    }
  }
  return as_value(object);
}

std::string as_value(const Graph& graph, nb::handle object) {
  return as_value_in(GraphAccess::state_of(graph), object);
}

/// From a sequence of values, the keys of a dict, or one value.
std::vector<std::string> as_values(const Graph& graph, nb::handle object) {
  if (!is_list(object) && !PyDict_Check(object.ptr())) return {as_value(graph, object)};
  std::vector<std::string> names;
  for (const nb::handle item : object) names.push_back(as_value(graph, item));
  return names;
}

/// A negative index becomes one that no operator has, and that errors print as it was.
std::size_t as_index(nb::handle object) {
  return static_cast<std::size_t>(as_integer(object, "the port's index"));
}

/// Calls `function`, without the GIL, on a port's name or index.
template <typename F>
auto on_port(nb::handle port, F function) {
  if (nb::isinstance<nb::str>(port)) return call(function, as_text(port, "port"));
  return call(function, as_index(port));
}

template <std::string (Operator::*Get)() const>
nb::object text_property(const Operator& self) {
  return text_of(call(Get, self));
}

template <std::vector<std::string> (Operator::*Get)() const>
nb::list value_names(const Operator& self) {
  nb::list names;
  for (const std::string& name : call(Get, self)) names.append(name.empty() ? nb::none() : text_of(name));
  return names;
}

template <std::vector<PortInfo> (Operator::*Get)() const>
nb::dict port_kinds(const Operator& self) {
  constexpr std::array kinds = {"required", "optional", "dynamic"};
  nb::dict ports;
  for (const auto& [name, kind] : call(Get, self)) ports[text_of(name)] = kinds[static_cast<int>(kind)];
  return ports;
}

template <TensorDesc (Operator::*Get)(std::string_view, std::size_t) const>
TensorDesc dynamic_desc(const Operator& self, nb::handle port, nb::handle index) {
  return call(Get, self, as_text(port, "port"), as_index(index));
}

template <typename Map, typename Convert>
nb::dict to_dict(const Map& map, Convert convert) {
  nb::dict result;
  for (const auto& [name, value] : map) result[text_of(name)] = convert(value);
  return result;
}

template <std::vector<std::string> (Graph::*Get)() const>
nb::dict descs(const Graph& self) {
  nb::dict result;
  for (const std::string& name : call(Get, self))
    result[text_of(name)] = call(GraphAccess::try_desc, self, name);
  return result;
}

std::filesystem::path as_path(nb::handle object) {
  try {
    const auto bytes = nb::borrow<nb::bytes>(nb::module_::import_("os").attr("fsencode")(object));
    return std::string_view(bytes.c_str(), bytes.size());
  } catch (nb::python_error& error) {
    rethrow_as_ours(error, "path");
  }
}

Graph from_onnx(nb::handle source) {
  const nb::object model =
      nb::module_::import_("tensorkiln._compile").attr("path_or_bytes")(source, "from_onnx");
  if (!nb::isinstance<nb::bytes>(model)) {
    return call([](const std::filesystem::path& path) { return Graph::from_onnx(path); }, as_path(model));
  }
  const auto bytes = nb::borrow<nb::bytes>(model);
  return call([](std::span<const std::byte> data) { return Graph::from_onnx(data); },
              std::as_bytes(std::span(bytes.c_str(), bytes.size())));
}

/// A TensorDesc, or a name and the other arguments of one.
TensorDesc as_desc(nb::handle first, const nb::args& args, const nb::kwargs& kwargs) {
  if (nb::isinstance<TensorDesc>(first) && args.empty() && kwargs.empty()) return nb::cast<TensorDesc>(first);
  const std::string name = as_string(first, "the input's name");
  try {
    auto desc = nb::cast<TensorDesc>(nb::type<TensorDesc>()(*args, **kwargs));
    desc.name = name;
    return desc;
  } catch (nb::python_error& error) {
    rethrow_as_ours(error, fmt::format("the input '{}'", name));
  }
}

Operator add_operator(Graph& self, nb::handle type, nb::handle inputs, nb::handle attributes, nb::handle name,
                      nb::handle domain, nb::handle version, nb::handle outputs) {
  OperatorOptions options{.name = name.is_none() ? "" : as_string(name, "name"),
                          .domain = as_string(domain, "domain")};
  if (!version.is_none()) {
    options.version = static_cast<int>(std::clamp<std::int64_t>(as_integer(version, "version"), -1, INT_MAX));
  }
  if (!attributes.is_none()) options.attributes = as_attributes(attributes);
  if (is_list(outputs) || nb::isinstance<nb::str>(outputs)) {
    options.outputs = as_values(self, outputs);
  } else if (!outputs.is_none()) {
    const std::int64_t count = as_integer(outputs, "outputs");
    if (count < 1) fail(ErrorKind::value, "outputs is {}, expected a positive count or names", count);
    options.output_count = count;
  }
  std::vector<std::string> positional;
  if (!nb::hasattr(inputs, "keys")) {
    positional = as_values(self, inputs);
  } else {
    for (const auto [key, given] : as_dict(inputs, "inputs")) {
      const std::string port = as_string(key, "a port's name");
      const std::vector<std::string> values = as_values(self, given);
      for (std::size_t i = 0; i < values.size(); ++i) {
        options.named_inputs[is_list(given) ? fmt::format("{}[{}]", port, i) : port] = values[i];
      }
    }
  }
  return call(&Graph::add_operator, self, as_string(type, "type"), positional, options);
}

void bind_operator(nb::module_& m) {
  nb::class_<Operator>(m, "Operator", "A node of a Graph. A port is given by its name or its index.",
                       nb::is_final())
      .def_prop_ro("name", text_property<&Operator::name>)
      .def_prop_ro("type", text_property<&Operator::type>)
      .def_prop_ro("domain", text_property<&Operator::domain>, "Empty for ONNX's own operators.")
      .def_prop_ro("version", [](const Operator& self) { return call(&Operator::version, self); })
      .def_prop_ro("attributes",
                   [](const Operator& self) {
                     return to_dict(call(&Operator::attributes, self),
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
            if (value.is_none()) return call(&Operator::remove_attribute, self, name);
            call(&Operator::set_attribute, self, name, as_attribute(value, name.c_str()));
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
      .def(
          "__repr__",
          [](const Operator& self) {
            return text_of(call([&] { return fmt::format("<Operator {} '{}'>", self.type(), self.name()); }));
          })
      .attr("__module__") = "tensorkiln";
}

void def_reading(nb::class_<Graph>& graph) {
  graph.def_prop_ro("name", [](const Graph& self) { return text_of(call(&Graph::name, self)); })
      .def_prop_ro("metadata",
                   [](const Graph& self) { return to_dict(call(&Graph::metadata, self), text_of); })
      .def_prop_ro("operators",
                   [](const Graph& self) {
                     nb::list handles;
                     for (const Operator& op : call(&Graph::operators, self))
                       handles.append(nb::cast(op, nb::rv_policy::copy));
                     return handles;
                   })
      .def_prop_ro("inputs", descs<&Graph::inputs>, "The TensorDesc of each, or None if its rank is unknown.")
      .def_prop_ro("outputs", descs<&Graph::outputs>,
                   "The TensorDesc of each, or None where `desc` would raise.")
      .def_prop_ro(
          "constants",
          [](const Graph& self) {
            return to_dict(call(&Graph::constants, self), [](const Tensor& t) { return to_python(t); });
          },
          "Read-only tensors, by name.")
      .def(
          "find",
          [](const Graph& self, nb::handle name) { return call(&Graph::find, self, as_text(name, "name")); },
          "name"_a.none(), "The first operator of that name.")
      .def(
          "desc",
          [](const Graph& self, nb::handle value) { return call(&Graph::desc, self, as_value(self, value)); },
          "value"_a.none(), "The type of any value, inferred for the graph as it is now.")
      .def(
          "check", [](const Graph& self) { call(&Graph::check, self); },
          "Raises the first error that inference finds anywhere.")
      .def(
          "to_dot", [](const Graph& self) { return text_of(call(&Graph::to_dot, self)); },
          "A drawing, in Graphviz's language.")
      .def("__repr__", [](const Graph& self) {
        return text_of(call([&] {
          return fmt::format("<Graph '{}' ({}) -> ({}), {} operators>", self.name(), join(self.inputs()),
                             join(self.outputs()), self.operators().size());
        }));
      });
}

void def_editing(nb::class_<Graph>& graph) {
  graph
      .def(
          "add_input",
          [](Graph& self, nb::handle first, const nb::args& args, const nb::kwargs& kwargs) {
            return text_of(call(&Graph::add_input, self, as_desc(first, args, kwargs)));
          },
          "Takes a TensorDesc with a name, or a name and the arguments of a TensorDesc. Returns the name.")
      .def(
          "set_input_desc",
          [](Graph& self, nb::handle first, const nb::args& args, const nb::kwargs& kwargs) {
            call(&Graph::set_input_desc, self, as_desc(first, args, kwargs));
          },
          "Describes an input anew. Takes what `add_input` does.")
      .def(
          "add_constant",
          [](Graph& self, nb::handle name, nb::handle value) {
            const Tensor tensor = is_array(value) ? as_tensor(value) : from_nested(value, std::nullopt);
            return text_of(call(&Graph::add_constant, self, as_string(name, "name"), tensor));
          },
          "name"_a.none(), "value"_a.none(), "Copies an array, a number or nested lists. Returns the name.")
      .def("add_operator", add_operator, "type"_a.none(), "inputs"_a = nb::tuple(),
           "attributes"_a = nb::none(), nb::kw_only(), "name"_a = nb::none(), "domain"_a = "",
           "version"_a = nb::none(), "outputs"_a = nb::none(),
           "Adds a node, and raises if its inputs do not suit it.\n\n"
           "`inputs` is a list of values, or a dict by port name with a list for a dynamic port. A value is "
           "its "
           "name, or an Operator with one output. `outputs` is a count, or their names.")
      .def(
          "set_outputs",
          [](Graph& self, nb::handle values) { call(&Graph::set_outputs, self, as_values(self, values)); },
          "values"_a.none())
      .def(
          "set_metadata",
          [](Graph& self, nb::handle key, nb::handle value) {
            call(&Graph::set_metadata, self, as_string(key, "key"), as_string(value, "value"));
          },
          "key"_a.none(), "value"_a.none())
      .def(
          "replace_uses",
          [](Graph& self, nb::handle value, nb::handle replacement) {
            call(&Graph::replace_uses, self, as_value(self, value), as_value(self, replacement));
          },
          "value"_a.none(), "replacement"_a.none(),
          "Whatever reads `value`, the graph's outputs included, reads `replacement` instead; but not the "
          "operators that `replacement` is computed from.")
      .def(
          "remove",
          [](Graph& self, nb::handle part) {
            const auto remove = [&](const auto& what) { self.remove(what); };
            if (nb::isinstance<Operator>(part)) return call(remove, nb::cast<Operator>(part));
            call(remove, as_value(part));
          },
          "part"_a.none(), "Removes an Operator, or an input or a constant by name. It must not be in use.");
}

}  // namespace

void bind_graph(nb::module_& m) {
  bind_operator(m);
  const auto clone = [](const Graph& self) { return call(&Graph::clone, self); };
  nb::class_<Graph> graph(m, "Graph",
                          "A list of operators, joined by the names of values. tk.compile takes one.",
                          nb::is_final(), nb::is_weak_referenceable());
  graph
      .def(
          "__init__", [](Graph* self, nb::handle name) { new (self) Graph(as_string(name, "name")); },
          "name"_a = "")
      .def_static("from_onnx", from_onnx, "source"_a.none(),
                  "From a path, bytes or an onnx.ModelProto, which is not needed afterwards.")
      .def_static(
          "load", [](nb::handle path) { return call(Graph::load, as_path(path)); }, "path"_a.none(),
          "From a .kiln file.")
      .def(
          "save", [](const Graph& self, nb::handle path) { call(&Graph::save, self, as_path(path)); },
          "path"_a.none(), "Writes a .kiln file.")
      .def("clone", clone, "A graph that can be edited separately.")
      .def("__copy__", clone)
      .def("__deepcopy__", [clone](const Graph& self, nb::handle /*memo*/) { return clone(self); })
      .attr("__module__") = "tensorkiln";
  def_reading(graph);
  def_editing(graph);
  m.def("_compile_graph", [](const Graph& source, const nb::kwargs& given) {
    return compile_source(call(GraphAccess::snapshot, source), as_options(given));
  });
}

}  // namespace tensorkiln::python
