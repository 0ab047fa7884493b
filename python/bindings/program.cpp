// tk.Program.
#include <nanobind/stl/string.h>

#include "array_bindings.h"
#include "base/text.h"
#include "inspect/machine_limits.h"
#include "program_bindings.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

using NamedTensors = std::map<std::string, Tensor>;

enum class Port { input, output };

Tensor as_port_tensor(nb::handle object, Port port, std::string_view name) {
  const char* const role = port == Port::input ? "input" : "the buffer for output";
  try {
    return port == Port::input ? as_tensor(object) : as_destination(object);
  } catch (const Error& error) {
    fail(error.kind(), "{} '{}': {}", role, name, error.what());
  } catch (nb::python_error& error) {
    rethrow_as_ours(error, fmt::format("{} '{}'", role, name));
  }
}

NamedTensors as_named_tensors(nb::handle mapping, Port port) {
  NamedTensors tensors;
  for (const auto [key, value] : as_dict(mapping, port == Port::input ? "inputs" : "out")) {
    const std::string_view name = as_text(key, "a tensor's name");
    tensors.emplace(name, as_port_tensor(value, port, name));
  }
  return tensors;
}

/// A run whose arguments have been converted, and are held.
struct BoundRun {
  BoundRun(Program self, nb::handle given, nb::handle out)
      : program(std::move(self)), inputs(as_named_tensors(given, Port::input)) {
    if (!out.is_none()) options.out = as_named_tensors(out, Port::output);
  }

  nb::dict operator()() const {
    nb::dict results;
    for (const auto [name, tensor] : without_gil([&] { return program.run(inputs, options); })) {
      results[text_of(name)] = to_python(tensor);
    }
    return results;
  }

  Program program;
  NamedTensors inputs;
  RunOptions options;
};

nb::dict run(const Program& self, nb::handle given, nb::handle out) {
  const nb::dict inputs = as_dict(given, "inputs");
  const auto traced = call_if_traced(self, nb::tuple(), inputs);
  if (!traced) return BoundRun(self, inputs, out)();
  if (!out.is_none())
    fail(ErrorKind::type, "run: the inputs are traced, so there is nothing to write to out=");
  nb::dict results;
  for (std::size_t i = 0; i < traced->size(); ++i)
    results[text_of(self.outputs()[i].name)] = to_python((*traced)[i]);
  return results;
}

nb::object submit(const Program& self, nb::handle inputs, nb::handle out) {
  return nb::module_::import_("tensorkiln._submit")
      .attr("submit")(nb::cpp_function(BoundRun(self, inputs, out)));
}

nb::list profile(const Program& self, nb::handle inputs, nb::handle out) {
  const BoundRun bound(self, inputs, out);
  return to_python(without_gil([&] { return self.profile(bound.inputs, bound.options); }));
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

nb::object call(const Program& self, const nb::args& args, const nb::kwargs& kwargs) {
  if (const auto traced = call_if_traced(self, args, kwargs)) return to_python_results(*traced);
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
  nb::class_<Program> program(m, "Program",
                              "A compiled model, from tk.compile. Many threads may run it at once.",
                              nb::is_final(), nb::is_weak_referenceable());
  program
      .def("run", run, nb::arg("inputs").none(), nb::arg("out").none() = nb::none(),
           "Runs it on a dict of arrays, and returns a dict of tensors in the graph's output order.\n\n"
           "`out` gives the caller's memory for some of the outputs, by name.")
      .def("submit", submit, nb::arg("inputs").none(), nb::arg("out").none() = nb::none(),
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
  m.def("_measure_fma_peak", [] { return without_gil(measure_fma_peak); });
  m.def("_measure_integer_peak", [] { return without_gil(measure_integer_peak); });
  m.def("_measure_read_bandwidth", [] { return without_gil(measure_read_bandwidth); });
  bind_compile(m);
  bind_reports(m);
  bind_saving(m, program);
}

}  // namespace tensorkiln::python
