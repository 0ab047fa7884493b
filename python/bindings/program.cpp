// tk.Program.
#include <nanobind/stl/string.h>

#include "array_bindings.h"
#include "base/text.h"
#include "edge.h"
#include "inspect/machine_limits.h"
#include "program_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

using NamedTensors = std::map<std::string, Tensor>;

enum class Port { input, output };

/// Names the port in any error.
template <typename Convert>
auto for_port(Port port, std::string_view name, Convert convert) {
  const char* const role = port == Port::input ? "input" : "the buffer for output";
  try {
    return convert();
  } catch (const Error& error) {
    fail(error.kind(), "{} '{}': {}", role, name, error.what());
  } catch (nb::python_error& error) {
    rethrow_as_ours(error, fmt::format("{} '{}'", role, name));
  }
}

Tensor as_port_tensor(nb::handle object, Port port, std::string_view name) {
  return for_port(port, name,
                  [&] { return port == Port::input ? as_tensor(object) : as_destination(object); });
}

NamedTensors as_named_tensors(nb::handle mapping, Port port, EdgeValues* edge = nullptr) {
  NamedTensors tensors;
  for (const auto [key, value] : as_dict(mapping, port == Port::input ? "inputs" : "out")) {
    const std::string_view name = as_text(key, "a tensor's name");
    if (edge == nullptr || !for_port(port, name, [&] { return edge->flatten(name, value, tensors); }))
      tensors.emplace(name, as_port_tensor(value, port, name));
  }
  return tensors;
}

struct CancelToken {
  std::stop_source source;
};

/// A run whose arguments have been converted, and are held.
struct BoundRun {
  BoundRun(Program self, nb::handle given, nb::handle out, nb::handle cancel = nb::none())
      : program(std::move(self)), edge(program), inputs(as_named_tensors(given, Port::input, &edge)) {
    if (!out.is_none()) options.out = as_named_tensors(out, Port::output);
    if (cancel.is_none()) return;
    if (!nb::isinstance<CancelToken>(cancel))
      fail(ErrorKind::type, "cancel: expected a tk.CancelToken, got {}", class_of(cancel));
    options.stop = nb::cast<const CancelToken&>(cancel).source.get_token();
  }

  nb::dict operator()() const {
    return edge.restore(without_gil([&] { return program.run(inputs, options); }));
  }

  Program program;
  mutable EdgeValues edge;
  NamedTensors inputs;
  RunOptions options;
};

nb::dict run(const Program& self, nb::handle given, nb::handle out, nb::handle cancel) {
  const nb::dict inputs = as_dict(given, "inputs");
  const auto traced = call_if_traced(self, nb::tuple(), inputs);
  if (!traced) return BoundRun(self, inputs, out, cancel)();
  if (!out.is_none())
    fail(ErrorKind::type, "run: the inputs are traced, so there is nothing to write to out=");
  nb::dict results;
  for (std::size_t i = 0; i < traced->size(); ++i)
    results[text_of(self.outputs()[i].name)] = to_python((*traced)[i]);
  return results;
}

nb::object submit(const Program& self, nb::handle inputs, nb::handle out, nb::handle cancel) {
  return nb::module_::import_("tensorkiln._submit")
      .attr("submit")(nb::cpp_function(BoundRun(self, inputs, out, cancel)));
}

nb::list profile(const Program& self, nb::handle inputs, nb::handle out) {
  const BoundRun bound(self, inputs, out);
  return to_python(without_gil([&] { return self.profile(bound.inputs, bound.options); }));
}

/// The results of one run, and its records.
nb::tuple run_with_profile(const Program& self, nb::handle inputs, nb::handle out, nb::handle cancel) {
  BoundRun bound(self, inputs, out, cancel);
  std::vector<KernelProfile> records;
  bound.options.profile = &records;
  const nb::dict results = bound();
  return nb::make_tuple(results, to_python(records));
}

Outputs run_with_arguments(const Program& self, const nb::args& args, const nb::kwargs& kwargs) {
  const std::vector<TensorDesc>& ports = self.inputs();
  detail::TensorList list(args.size());
  const std::span<Tensor> positional = list.span();
  for (std::size_t i = 0; i < std::min(args.size(), ports.size()); ++i) {
    positional[i] = as_port_tensor(args[i], Port::input, ports[i].name);
  }
  if (kwargs.empty() || args.size() > ports.size()) return without_gil([&] { return self(positional); });

  NamedTensors tensors = as_named_tensors(kwargs, Port::input);
  for (std::size_t i = 0; i < positional.size(); ++i) {
    if (!tensors.emplace(ports[i].name, positional[i]).second) {
      fail(ErrorKind::type, "input '{}' is given twice, by position and by name", ports[i].name);
    }
  }
  return without_gil([&] { return self.run(tensors); });
}

/// For a program with strings, sequences or maps.
nb::object call_by_names(const Program& self, const nb::args& args, const nb::kwargs& kwargs) {
  const std::vector<std::string> names = EdgeValues(self).names_of(self.inputs());
  if (args.size() > names.size())
    fail(ErrorKind::type, "the program takes {} inputs, but got {}", names.size(), args.size());
  nb::dict inputs;
  inputs.update(kwargs);
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (inputs.contains(text_of(names[i])))
      fail(ErrorKind::type, "input '{}' is given twice, by position and by name", names[i]);
    inputs[text_of(names[i])] = args[i];
  }
  const nb::list results = BoundRun(self, inputs, nb::none())().values();
  return results.size() == 1 ? nb::object(results[0]) : nb::tuple(results);
}

nb::object call(const Program& self, const nb::args& args, const nb::kwargs& kwargs) {
  if (const auto traced = call_if_traced(self, args, kwargs)) return to_python_results(*traced);
  if (!EdgeValues(self).is_plain()) return call_by_names(self, args, kwargs);
  const Outputs outputs = run_with_arguments(self, args, kwargs);
  if (outputs.size() == 1) return to_python(outputs[0]);
  nb::list tensors;
  for (const auto [name, tensor] : outputs) tensors.append(to_python(tensor));
  return nb::tuple(tensors);
}

nb::dict by_name(const std::vector<TensorDesc>& ports) {
  nb::dict result;
  for (const TensorDesc& port : ports) result[text_of(port.name)] = nb::cast(port, nb::rv_policy::copy);
  return result;
}

nb::dict metadata(const Program& self) { return to_dict(self.metadata(), text_of); }

nb::object repr(const Program& self) {
  const auto list = [](const std::vector<TensorDesc>& ports) {
    return join(ports, ", ", [](const TensorDesc& port) { return port.name + ": " + port.str(); });
  };
  return text_of(fmt::format("<Program ({}) -> ({})>", list(self.inputs()), list(self.outputs())));
}

}  // namespace

NamedTensors as_inputs(nb::handle mapping) { return as_named_tensors(mapping, Port::input); }

void bind_program(nb::module_& m) {
  nb::class_<CancelToken>(m, "CancelToken", "Lets any thread end the runs that were given it, now and later.",
                          nb::is_final())
      .def(nb::init<>())
      .def(
          "cancel", [](CancelToken& self) { self.source.request_stop(); },
          "Each such run raises CancelledError.")
      .def_prop_ro("cancelled", [](const CancelToken& self) { return self.source.stop_requested(); })
      .attr("__module__") = "tensorkiln";
  nb::class_<Program> program(m, "Program",
                              "A compiled model, from tk.compile. Many threads may run it at once.",
                              nb::is_final(), nb::is_weak_referenceable());
  program
      .def("run", run, nb::arg("inputs").none(), nb::arg("out").none() = nb::none(),
           nb::arg("cancel").none() = nb::none(),
           "Runs it on a dict of arrays, and returns a dict of tensors in the graph's output order.\n\n"
           "`out` gives the caller's memory for some of the outputs, by name, and `cancel` is a CancelToken.")
      .def("submit", submit, nb::arg("inputs").none(), nb::arg("out").none() = nb::none(),
           nb::arg("cancel").none() = nb::none(),
           "Starts `run` on another thread, and returns a concurrent.futures.Future of its result.\n\n"
           "It holds the arrays until it is done; do not write to them meanwhile.")
      .def("__call__", call, "Runs it on inputs by position or name. Returns one tensor, or a tuple of them.")
      .def_prop_ro(
          "inputs", [](const Program& self) { return by_name(self.inputs()); },
          "The inputs that a run must feed. One with a default is not listed, but may be fed by name.")
      .def_prop_ro("outputs", [](const Program& self) { return by_name(self.outputs()); })
      .def_prop_ro("metadata", metadata, "The model file's own key-value pairs.")
      .def(
          "explain", [](const Program& self) { return text_of(self.explain()); },
          "The kernels, what each fused, the arena's size, and what did not fuse and why.")
      .def("profile", profile, nb::arg("inputs").none(), nb::arg("out").none() = nb::none(),
           "Runs it once to warm up and once more, and returns a record of each kernel of that run, in "
           "order.\n\n"
           "A record has `name`, `nodes`, `calls`, `seconds`, `flops`, `integer_ops`, "
           "`precision`, `bytes` and `spans`.")
      .def("release_memory", &Program::release_memory, "Gives back the memory that is kept between runs.")
      .def("__repr__", repr)
      .attr("__module__") = "tensorkiln";
  m.def("_run_with_profile", run_with_profile, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
  m.def("_declared_ports", [](const Program& program) {
    const EdgeValues edge(program);
    return nb::make_tuple(edge.declared(program.inputs()), edge.declared(program.outputs()));
  });
  m.def("_measure_fma_peak", [] { return without_gil(measure_fma_peak); });
  m.def("_measure_integer_peak", [] { return without_gil(measure_integer_peak); });
  m.def("_measure_read_bandwidth", [] { return without_gil(measure_read_bandwidth); });
  bind_compile(m);
  bind_reports(m);
  bind_saving(m, program);
}

}  // namespace tensorkiln::python
