// tk.Graph.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "frontends/graph/state.h"
#include "graph_bindings.h"
#include "program_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

using detail::GraphAccess;
using namespace nb::literals;

std::string value_of(const Graph& graph, nb::handle object) {
  return as_value_in(GraphAccess::state_of(graph), object);
}

/// From a sequence of values, the keys of a dict, or one value.
std::vector<std::string> as_values(const Graph& graph, nb::handle object) {
  if (!is_list(object) && !PyDict_Check(object.ptr())) return {value_of(graph, object)};
  std::vector<std::string> names;
  for (const nb::handle item : object) names.push_back(value_of(graph, item));
  return names;
}

template <std::vector<std::string> (Graph::*Get)() const>
nb::dict descs(const Graph& self) {
  nb::dict result;
  for (const std::string& name : without_gil(Get, self))
    result[text_of(name)] = without_gil(GraphAccess::try_desc, self, name);
  return result;
}

Graph from_onnx(nb::handle source) {
  const nb::object model =
      nb::module_::import_("tensorkiln._compile").attr("path_or_bytes")(source, "from_onnx");
  if (!nb::isinstance<nb::bytes>(model)) {
    return without_gil([](const std::filesystem::path& path) { return Graph::from_onnx(path); },
                       as_path(model));
  }
  const auto bytes = nb::borrow<nb::bytes>(model);
  return without_gil([](std::span<const std::byte> data) { return Graph::from_onnx(data); },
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
  if (!version.is_none()) options.version = as_clamped_int(version, "version");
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
  return without_gil(&Graph::add_operator, self, as_string(type, "type"), positional, options);
}

void def_reading(nb::class_<Graph>& graph) {
  graph.def_prop_ro("name", [](const Graph& self) { return text_of(without_gil(&Graph::name, self)); })
      .def_prop_ro("metadata",
                   [](const Graph& self) { return to_dict(without_gil(&Graph::metadata, self), text_of); })
      .def_prop_ro("operators",
                   [](const Graph& self) {
                     return to_list(without_gil(&Graph::operators, self),
                                    [](const Operator& op) { return nb::cast(op, nb::rv_policy::copy); });
                   })
      .def_prop_ro("inputs", descs<&Graph::inputs>, "The TensorDesc of each, or None if its rank is unknown.")
      .def_prop_ro("outputs", descs<&Graph::outputs>,
                   "The TensorDesc of each, or None where `desc` would raise.")
      .def_prop_ro(
          "constants",
          [](const Graph& self) {
            return to_dict(without_gil(&Graph::constants, self),
                           [](const Tensor& t) { return to_python(t); });
          },
          "Read-only tensors, by name.")
      .def(
          "find",
          [](const Graph& self, nb::handle name) {
            return without_gil(&Graph::find, self, as_text(name, "name"));
          },
          "name"_a.none(), "The first operator of that name.")
      .def(
          "desc",
          [](const Graph& self, nb::handle value) {
            return without_gil(&Graph::desc, self, value_of(self, value));
          },
          "value"_a.none(), "The type of any value, inferred for the graph as it is now.")
      .def(
          "check", [](const Graph& self) { without_gil(&Graph::check, self); },
          "Raises the first error that inference finds anywhere.")
      .def(
          "to_dot", [](const Graph& self) { return text_of(without_gil(&Graph::to_dot, self)); },
          "A drawing, in Graphviz's language.")
      .def("__repr__", [](const Graph& self) {
        return text_of(without_gil([&] {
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
            return text_of(without_gil(&Graph::add_input, self, as_desc(first, args, kwargs)));
          },
          "Takes a TensorDesc with a name, or a name and the arguments of a TensorDesc. Returns the name.")
      .def(
          "set_input_desc",
          [](Graph& self, nb::handle first, const nb::args& args, const nb::kwargs& kwargs) {
            without_gil(&Graph::set_input_desc, self, as_desc(first, args, kwargs));
          },
          "Describes an input anew. Takes what `add_input` does.")
      .def(
          "add_constant",
          [](Graph& self, nb::handle name, nb::handle value) {
            const Tensor tensor = is_array(value) ? as_tensor(value) : from_nested(value, std::nullopt);
            return text_of(without_gil(&Graph::add_constant, self, as_string(name, "name"), tensor));
          },
          "name"_a.none(), "value"_a.none(), "Copies an array, a number or nested lists. Returns the name.")
      .def("add_operator", add_operator, "type"_a.none(), "inputs"_a = nb::tuple(),
           "attributes"_a = nb::none(), nb::kw_only(), "name"_a = nb::none(), "domain"_a = "",
           "version"_a = nb::none(), "outputs"_a = nb::none(),
           "Adds a node, and raises if its inputs do not suit it.\n\n"
           "`inputs` is a list of values, or a dict by port name with a list for a dynamic port. A value is "
           "its name, or an Operator with one output. `outputs` is a count, or their names.")
      .def(
          "set_outputs",
          [](Graph& self, nb::handle values) {
            without_gil(&Graph::set_outputs, self, as_values(self, values));
          },
          "values"_a.none())
      .def(
          "set_metadata",
          [](Graph& self, nb::handle key, nb::handle value) {
            without_gil(&Graph::set_metadata, self, as_string(key, "key"), as_string(value, "value"));
          },
          "key"_a.none(), "value"_a.none())
      .def(
          "replace_uses",
          [](Graph& self, nb::handle value, nb::handle replacement) {
            without_gil(&Graph::replace_uses, self, value_of(self, value), value_of(self, replacement));
          },
          "value"_a.none(), "replacement"_a.none(),
          "Whatever reads `value`, the graph's outputs included, reads `replacement` instead; but not the "
          "operators that `replacement` is computed from.")
      .def(
          "remove",
          [](Graph& self, nb::handle part) {
            const auto remove = [&](const auto& what) { self.remove(what); };
            if (nb::isinstance<Operator>(part)) return without_gil(remove, nb::cast<Operator>(part));
            without_gil(remove, as_value(part));
          },
          "part"_a.none(), "Removes an Operator, or an input or a constant by name. It must not be in use.");
}

}  // namespace

void bind_graph(nb::module_& m) {
  const auto clone = [](const Graph& self) { return without_gil(&Graph::clone, self); };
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
          "load", [](nb::handle path) { return without_gil(Graph::load, as_path(path)); }, "path"_a.none(),
          "From a .kiln file.")
      .def(
          "save", [](const Graph& self, nb::handle path) { without_gil(&Graph::save, self, as_path(path)); },
          "path"_a.none(), "Writes a .kiln file.")
      .def("clone", clone, "A graph that can be edited separately.")
      .def("__copy__", clone)
      .def("__deepcopy__", [clone](const Graph& self, nb::handle /*memo*/) { return clone(self); })
      .attr("__module__") = "tensorkiln";
  def_reading(graph);
  def_editing(graph);
  m.def("_compile_graph", [](const Graph& source, const nb::kwargs& given) {
    return compile_source(without_gil(GraphAccess::snapshot, source), as_options(given));
  });
}

}  // namespace tensorkiln::python
