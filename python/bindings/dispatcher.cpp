// Calling a jitted function again. The type is written against the C API, so that no Python code runs.
#include <unordered_map>

#include "array_bindings.h"
#include "frontends/array/signature.h"
#include "runtime/program_state.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

/// The program for positional arguments that are all arrays, which gives one tensor or a tuple of them.
struct Route {
  std::vector<std::int64_t> signature;
  nb::object object;
  const Program* program;
  bool gives_tuple;
  std::optional<runtime::Replay> replay;
};

struct State {
  /// Shared, since another thread may drop one while its program runs.
  std::unordered_map<std::uint64_t, std::shared_ptr<const Route>> routes;
  nb::object latest = nb::none();
};

struct Dispatcher {
  PyObject base;
  State state;
};

/// Arguments with other strides share a program, but not a route.
constexpr std::size_t most_routes = 256;

State& state_of(nb::handle self) { return reinterpret_cast<Dispatcher*>(self.ptr())->state; }

struct Arguments {
  explicit Arguments(const nb::tuple& objects) : list(objects.size()) {
    for (std::size_t i = 0; i < objects.size() && signature.is_valid(); ++i) {
      const nb::handle object = NB_TUPLE_GET_ITEM(objects.ptr(), i);
      if (held_tensor(object) == nullptr && !is_plain_array(object)) {
        signature.invalidate();
      } else {
        signature.add(impl_of(list.span()[i] = as_tensor(object)));
      }
    }
  }

  detail::TensorList list;
  array::Signature signature;
};

nb::object results_of(const Route& route, std::span<Tensor> outputs) {
  if (!route.gives_tuple) return to_python(std::move(outputs[0]));
  return nb::tuple(to_list(outputs, [](const Tensor& output) { return to_python(output); }));
}

nb::object follow(const Route& route, std::span<const Tensor> inputs) {
  const std::vector<TensorDesc>& ports = route.program->outputs();
  detail::TensorList list(ports.size());
  const std::span<Tensor> outputs = list.span();
  if (route.replay) {
    std::array<const void*, runtime::Replay::most_ports> data;
    std::ranges::transform(inputs, data.begin(), [](const Tensor& input) { return impl_of(input).data; });
    for (std::size_t i = 0; i < ports.size(); ++i) outputs[i] = empty(route.replay->shape(i), ports[i].dtype);
    if (route.replay->run(std::span(data).first(inputs.size()), outputs)) return results_of(route, outputs);
  }
  const Outputs results = without_gil([&] { return (*route.program)(inputs); });
  for (std::size_t i = 0; i < ports.size(); ++i) outputs[i] = results[i];
  return results_of(route, outputs);
}

PyObject* call(PyObject* self, PyObject* args, PyObject* kwargs) noexcept {
  try {
    State& state = state_of(self);
    if ((kwargs == nullptr || PyDict_Size(kwargs) == 0) && !state.routes.empty() && !is_tracing()) {
      Arguments given(nb::borrow<nb::tuple>(args));
      const auto found = state.routes.find(given.signature.hash());
      if (given.signature.is_valid() && found != state.routes.end() &&
          given.signature.matches(found->second->signature)) {
        const std::shared_ptr<const Route> route = found->second;
        state.latest = route->object;
        return follow(*route, given.list.span()).release().ptr();
      }
    }
    return PyObject_Call(nb::getattr(self, "_call_in_full").ptr(), args, kwargs);
  } catch (...) {
    set_python_error();
    return nullptr;
  }
}

void add_route(nb::handle self, const nb::tuple& objects, const nb::object& object, bool gives_tuple) {
  Arguments given(objects);
  if (!given.signature.is_valid()) return;
  const auto& program = nb::cast<const Program&>(object);
  const std::span<const Tensor> inputs = given.list.span();
  const std::span words = given.signature.words();
  auto route = std::make_shared<const Route>(Route{
      {words.begin(), words.end()},
      object,
      &program,
      gives_tuple,
      std::ranges::all_of(inputs, &Tensor::is_contiguous) ? detail::record(program, inputs) : std::nullopt});
  auto& routes = state_of(self).routes;
  if (routes.size() >= most_routes) routes.clear();
  routes[given.signature.hash()] = std::move(route);
}

PyObject* create(PyTypeObject* type, PyObject* /*args*/, PyObject* /*kwargs*/) noexcept {
  PyObject* const self = PyType_GenericAlloc(type, 0);
  if (self != nullptr) new (&state_of(self)) State;
  return self;
}

void destroy(PyObject* self) noexcept {
  PyTypeObject* const type = Py_TYPE(self);
  state_of(self).~State();
  reinterpret_cast<freefunc>(PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

}  // namespace

void bind_dispatcher(nb::module_& m) {
  PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(create)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                         {Py_tp_call, reinterpret_cast<void*>(call)},
                         {}};
  PyType_Spec spec = {"tensorkiln._core._Dispatcher", sizeof(Dispatcher), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  const nb::object type = m.attr("_Dispatcher") = checked(PyType_FromSpec(&spec));
  type.attr("_add_route") = nb::cpp_function(add_route, nb::is_method());
  type.attr("_drop_routes") =
      nb::cpp_function([](nb::handle self) { std::exchange(state_of(self).routes, {}); }, nb::is_method());
  type.attr("_latest") =
      nb::module_::import_("builtins")
          .attr("property")(
              nb::cpp_function([](nb::handle self) { return state_of(self).latest; }),
              nb::cpp_function(
                  [](nb::handle self, nb::object program) { state_of(self).latest = std::move(program); },
                  nb::arg(), nb::arg().none()));
}

}  // namespace tensorkiln::python
