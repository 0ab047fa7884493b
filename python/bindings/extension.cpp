// The host's side of <tensorkiln/extension.h>: an extension's functions as Python functions.
#include <exception>
#include <memory>

#include "base/dtype.h"
#include "kernels/extensions.h"
#include "os/cache_folder.h"
#include "os/cpu.h"
#include "tensor/scalar_cast.h"
#include "tensor_bindings.h"

namespace tensorkiln::python {
namespace {

/// `translating_exceptions`, but one from Python stays as it is.
void translating_all_but_python(FunctionRef<void()> body) {
  std::exception_ptr from_python;
  translating_exceptions([&] {
    try {
      body();
    } catch (const nb::python_error&) {
      from_python = std::current_exception();
    }
  });
  if (from_python) std::rethrow_exception(from_python);
}

void read_number_from(nb::handle object, DType dtype, void* value) {
  const bool is_scalar = is_array(object) && as_tensor(object).ndim() == 0;
  const nb::object plain = is_scalar ? item(as_tensor(object)) : nb::borrow(object);
  const std::optional<Number> number = find_number(plain, dtype);
  if (dtype == DType::bool_ && !PyBool_Check(plain.ptr())) {
    fail(ErrorKind::type, "expected a bool, got {}", class_of(object));
  }
  if (!number || (is_integer(dtype) && !PyLong_Check(plain.ptr()))) {
    fail(ErrorKind::type, "expected {}, got {}", is_integer(dtype) ? "an integer" : "a number",
         class_of(object));
  }
  cast_element_checked(number->dtype, number->bytes, dtype, value);
}

class PythonCall final : public detail::Call {
 public:
  PythonCall(const std::string& name, const nb::args& args) : name_(name), levels_{{args, 0}} {}

  nb::object result() { return std::move(results_.back()); }

  Tensor read_tensor() override { return read(as_tensor); }
  DType read_dtype() override { return read(as_dtype); }
  void read_number(DType dtype, void* value) override {
    read([&](nb::handle object) { read_number_from(object, dtype, value); });
  }
  std::string_view read_text() override {
    return read([](nb::handle object) { return as_text(object, "text"); });
  }
  bool read_none() override {
    const bool is_none = peek().is_none();
    levels_.back().read += is_none ? 1 : 0;
    return is_none;
  }

  std::int64_t enter(std::int64_t length) override {
    const nb::tuple items = read([&](nb::handle object) {
      if (PySequence_Check(object.ptr()) == 0 || PyUnicode_Check(object.ptr())) {
        fail(ErrorKind::type, "expected a list or a tuple, got {}", class_of(object));
      }
      nb::tuple copy(object);
      if (length >= 0 && static_cast<std::int64_t>(copy.size()) != length) {
        fail(ErrorKind::type, "expected {} items, got {}", length, copy.size());
      }
      return copy;
    });
    kept_.push_back(items);
    levels_.push_back({items, 0});
    return static_cast<std::int64_t>(items.size());
  }
  void leave() override { levels_.pop_back(); }

  void run(void (*body)(void*), void* context) override {
    const ReleaseGil release;
    body(context);
  }

  void write_tensor(const Tensor& value) override { results_.push_back(to_python(value)); }
  void write_dtype(DType value) override { results_.push_back(to_python(value)); }
  void write_number(DType dtype, const void* value) override { results_.push_back(number_at(dtype, value)); }
  void write_text(std::string_view value) override {
    results_.push_back(checked(
        PyUnicode_DecodeUTF8(value.data(), static_cast<Py_ssize_t>(value.size()), "surrogateescape")));
  }
  void pack(std::int64_t length, bool as_tuple) override {
    nb::list items;
    for (const nb::object& value : std::span(results_).last(length)) items.append(value);
    results_.resize(results_.size() - length);
    results_.push_back(as_tuple ? nb::object(nb::tuple(items)) : nb::object(items));
  }

 private:
  struct Level {
    nb::handle items;  ///< A tuple.
    Py_ssize_t read;
  };

  nb::handle peek() const { return NB_TUPLE_GET_ITEM(levels_.back().items.ptr(), levels_.back().read); }

  /// Converts the next value. An error gains its place, as in "f(): argument 2[0]".
  template <typename F>
  std::invoke_result_t<F, nb::handle> read(F convert) {
    const nb::handle object = peek();
    ++levels_.back().read;
    try {
      return convert(object);
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", place(), error.what());
    } catch (nb::python_error& error) {
      rethrow_as_ours(error, place());
    }
  }

  std::string place() const {
    std::string text = fmt::format("{}(): argument {}", name_, levels_[0].read);
    for (const Level& level : std::span(levels_).subspan(1)) text += fmt::format("[{}]", level.read - 1);
    return text;
  }

  const std::string& name_;
  std::vector<Level> levels_;
  std::vector<nb::object> kept_;  ///< Copies of the sequences, which another thread could change meanwhile.
  std::vector<nb::object> results_;
};

class PythonModule final : public Module {
 public:
  explicit PythonModule(nb::handle module) : module_(module) {}

 private:
  void add(const char* name, const char* doc, int arity, detail::Function* function) override {
    const auto call = [owner = std::shared_ptr<detail::Function>(function), name = std::string(name), arity](
                          const nb::args& args, const nb::kwargs& kwargs) {
      if (!kwargs.empty()) fail(ErrorKind::type, "{}() takes no keyword arguments", name);
      if (static_cast<int>(args.size()) != arity) {
        fail(ErrorKind::type, "{}() takes {} argument{}, got {}", name, arity, arity == 1 ? "" : "s",
             args.size());
      }
      PythonCall state(name, args);
      translating_all_but_python([&] { (*owner)(state); });
      return state.result();
    };
    if (nb::hasattr(module_, name)) fail(ErrorKind::value, "the extension defines '{}' twice", name);
    nb::cpp_function_def(call, nb::scope(module_), nb::name(name), doc);
  }

  nb::handle module_;
};

/// What `cpp_extension` keeps its builds with. A path is bytes.
void bind_cache(nb::module_& m) {
  m.def("_cache_root", [] {
    const auto root = cache_root();
    if (!root) fail(ErrorKind::io, "this user has no home folder to build in; set TENSORKILN_CACHE_DIR");
    return nb::bytes(root->c_str());
  });
  m.def("_cpu_identity", [] { return nb::bytes(cpu_identity().c_str()); });
  nb::class_<PrivateFolder>(m, "_PrivateFolder")
      .def("__init__", [](PrivateFolder* self, const nb::bytes& parent,
                          const char* name) { new (self) PrivateFolder(parent.c_str(), name); })
      .def(nb::init<const PrivateFolder&, const char*>())
      .def_prop_ro("descriptor", &PrivateFolder::descriptor)
      .def_prop_ro("was_exposed", &PrivateFolder::was_exposed)
      .def("read",
           [](const PrivateFolder& self, const char* name) -> nb::object {
             const auto bytes = self.read(name);
             if (!bytes) return nb::none();
             return nb::bytes(bytes->data(), bytes->size());
           })
      .def("write", [](const PrivateFolder& self, const char* name,
                       const nb::bytes& bytes) { self.write(name, {bytes.c_str(), bytes.size()}); })
      .def("trim", &PrivateFolder::trim);
}

}  // namespace

void bind_extension(nb::module_& m) {
  bind_cache(m);
  m.def("_open_extension", [](const nb::bytes& path, nb::handle module) {
    PythonModule host(module);
    const nb::object name = module.attr("__name__");
    translating_all_but_python([&] { open_extension(path.c_str(), as_text(name, "name"), host); });
  });
}

}  // namespace tensorkiln::python
