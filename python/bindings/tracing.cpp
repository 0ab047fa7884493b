// What tk.jit calls.
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "array_bindings.h"
#include "frontends/array/programs.h"
#include "frontends/te/handles.h"
#include "program_bindings.h"
#include "te_bindings.h"

namespace tensorkiln::python {
namespace {

/// The traced tensors that Python has been given during one trace.
class Trace {
 public:
  Trace() : outer_(std::exchange(current, this)) {}
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  /// Invalidates the traced tensors, so that one which escaped from the function cannot be used later.
  ~Trace() {
    current = outer_;
    for (const nb::object& tensor : tensors) *nb::inst_ptr<te::Tensor>(tensor) = {};
  }

  static inline thread_local Trace* current = nullptr;
  std::vector<nb::object> tensors;
  std::vector<array::Update> updates;

 private:
  Trace* outer_;
};

/// `function` gives a list of placeholders and a list of results. With no results there is no program.
nb::object compile_trace(nb::handle function, const nb::dict& options) {
  std::shared_ptr<const graph::Graph> graph;
  {
    Trace trace;
    const nb::object ports = function();
    const te::Tensors outputs = as_te_tensors(ports[1], "jit");
    array::check_updates(trace.updates, outputs);
    if (outputs.empty()) return nb::none();
    graph = array::graph_of_trace(as_te_tensors(ports[0], "jit"), outputs);
  }
  return nb::cast(compile_source(graph, as_options(options)));
}

/// The name of the device that a call with these tensors runs on, or None for the CPU.
nb::object device_of_arguments(const nb::list& tensors) {
  const auto is_remote = [](nb::handle item) {
    return held_tensor(item) != nullptr && !held_tensor(item)->device().is_cpu();
  };
  if (std::none_of(tensors.begin(), tensors.end(), is_remote)) return nb::none();
  array::Operands operands;
  for (const nb::handle item : tensors) {
    if (const Tensor* tensor = held_tensor(item)) operands.emplace_back(*tensor);
  }
  try {
    return text_of(array::device_of(operands).str());
  } catch (const Error& error) {
    fail(error.kind(), "jit: {}", error.what());
  }
}

}  // namespace

bool is_tracing() { return Trace::current != nullptr; }

void belongs_to_trace(nb::handle tensor) {
  if (is_tracing() && !api::unwrap(nb::cast<const te::Tensor&>(tensor))->is_constant)
    Trace::current->tensors.push_back(nb::borrow(tensor));
}

void note_update(const Operand& target, const te::Tensor& result) {
  if (is_tracing()) Trace::current->updates.push_back({target, result});
}

std::optional<array::Operands> call_if_traced(const Program& program, const nb::tuple& args,
                                              const nb::dict& kwargs) {
  const auto is_traced = [](nb::handle value) { return held_tensor(value) == nullptr && is_symbolic(value); };
  bool any_traced = false;
  for (const nb::handle arg : args) any_traced = any_traced || is_traced(arg);
  for (const auto [name, value] : kwargs) any_traced = any_traced || is_traced(value);
  if (!any_traced) return std::nullopt;

  const std::vector<TensorDesc>& ports = program.inputs();
  if (args.size() > ports.size())
    fail(ErrorKind::type, "the program takes {} inputs, but got {}", ports.size(), args.size());
  std::map<std::string, Operand> inputs;
  const auto add = [&](std::string_view name, nb::handle value) {
    if (!inputs.emplace(name, as_operand(value, fmt::format("input '{}'", name))).second)
      fail(ErrorKind::type, "input '{}' is given twice, by position and by name", name);
  };
  for (std::size_t i = 0; i < args.size(); ++i) add(ports[i].name, args[i]);
  for (const auto [name, value] : kwargs) add(as_text(name, "a tensor's name"), value);
  return array::inline_program(program, std::move(inputs));
}

void bind_tracing(nb::module_& m) {
  bind_dispatcher(m);
  m.def("_compile_trace", compile_trace);
  m.def("_is_tracing", is_tracing);
  m.def("_belongs_to_trace", belongs_to_trace);
  m.def("_device_of", device_of_arguments);
  m.def(
      "_find_tensor",
      [](nb::handle object) {
        return held_tensor(object) != nullptr ? nb::borrow(object)
               : is_array(object)             ? to_python(as_tensor(object))
                                              : nb::none();
      },
      nb::arg().none());
}

}  // namespace tensorkiln::python
