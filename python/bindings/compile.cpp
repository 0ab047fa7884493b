// What tk.compile calls: its options from Python objects, and progress reports back.
#include <nanobind/stl/string.h>

#include <chrono>

#include "program_bindings.h"

namespace tensorkiln::python {
namespace {

/// From one name or a sequence of them.
std::vector<std::string> as_names(nb::handle object, const char* what) {
  if (nb::isinstance<nb::str>(object) || !nb::hasattr(object, "__iter__")) {
    return {as_string(object, what)};
  }
  std::vector<std::string> names;
  for (const nb::handle item : object) names.emplace_back(as_text(item, what));
  return names;
}

/// Calls `convert(value, what)` on each entry of a mapping from names.
template <typename F>
auto as_map(nb::handle object, const char* option, F convert) {
  std::map<std::string, decltype(convert(object, option))> result;
  for (const auto [key, value] : as_dict(object, option)) {
    const std::string_view name = as_text(key, option);
    result.emplace(name, convert(value, fmt::format("{}['{}']", option, name).c_str()));
  }
  return result;
}

/// From an iterable of mappings, which is read while the program compiles.
Calibration as_calibration(nb::handle object) {
  if (nb::hasattr(object, "keys") || !nb::hasattr(object, "__iter__")) {
    fail(ErrorKind::type,
         "calibration: expected an iterable of dicts of inputs, such as a list of them, got {}",
         nb::inst_name(object).c_str());
  }
  const std::shared_ptr<void> iterator(nb::iter(object).release().ptr(), drop_reference);
  return Calibration([iterator] {
    std::optional<Calibration::Inputs> inputs;
    with_gil([&] {
      const nb::object item = nb::steal(PyIter_Next(static_cast<PyObject*>(iterator.get())));
      if (item.is_valid()) inputs = as_inputs(as_dict(item, "an item of calibration"));
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
    });
    return inputs;
  });
}

/// Calls `callback` now and then.
class Reporter {
 public:
  explicit Reporter(nb::handle callback) : callback_(callback) {}

  void operator()(std::string_view phase, std::int64_t done, std::int64_t total) {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_) return;
    next_ = now + std::chrono::milliseconds(50);
    with_gil([&] { callback_(nb::str(phase.data(), phase.size()), done, total); });
  }

 private:
  nb::handle callback_;
  std::chrono::steady_clock::time_point next_;
};

Program compile_model(const nb::bytes& source, bool is_path, nb::handle progress, nb::handle initializers,
                      nb::handle seed, const nb::kwargs& given) {
  const std::string_view bytes(source.c_str(), source.size());
  onnx::Overrides overrides;
  if (!initializers.is_none()) overrides.initializers = as_inputs(initializers);
  if (!seed.is_none()) overrides.seed = as_integer(seed, "seed");
  const CompileOptions options = as_options(given);
  const ReleaseGil released;
  return program::compile(
      is_path ? program::Source(std::filesystem::path(bytes)) : std::as_bytes(std::span(bytes)), options,
      as_progress(progress), overrides);
}

}  // namespace

CompileOptions as_options(const nb::dict& given) {
  CompileOptions options;
  for (const auto [key, value] : given) {
    const std::string_view name = as_text(key, "option");
    if (value.is_none()) continue;
    if (name == "device") {
      options.device = as_device(value);
    } else if (name == "threads") {
      options.threads = as_clamped_int(value, "threads");
    } else if (name == "cache") {
      options.cache = static_cast<bool>(nb::bool_(value));
    } else if (name == "shapes") {
      options.shapes = as_map(value, "shapes", as_integers);
    } else if (name == "dims") {
      options.dims = as_map(value, "dims", as_range);
    } else if (name == "outputs") {
      options.outputs = as_names(value, "outputs");
    } else if (name == "disable") {
      options.disable = as_names(value, "disable");
    } else if (name == "precision") {
      options.precision = as_string(value, "precision");
    } else if (name == "calibration") {
      options.calibration = as_calibration(value);
    } else {
      fail(ErrorKind::type, "compile: unknown option '{}'", name);
    }
  }
  return options;
}

program::Progress as_progress(nb::handle callback) {
  return callback.is_none() ? program::Progress() : Reporter(callback);
}

Program compile_source(const program::Source& source, const CompileOptions& options, nb::handle progress) {
  const ReleaseGil released;
  return program::compile(source, options, as_progress(progress));
}

void bind_compile(nb::module_& m) {
  m.def("_compile", compile_model, nb::arg("source"), nb::arg("is_path"), nb::arg("progress").none(),
        nb::arg("initializers").none() = nb::none(), nb::arg("seed").none() = nb::none(), nb::arg("options"));
}

}  // namespace tensorkiln::python
