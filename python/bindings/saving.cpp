// Program.save, tk.load and pickling.
#include "program_bindings.h"

namespace tensorkiln::python {
namespace {

void save(const Program& self, nb::handle path, nb::handle target) {
  SaveOptions options;
  if (!target.is_none()) options.target = as_text(target, "target");
  options.warn = [](const std::string& message) {
    with_gil([&] {
      if (PyErr_WarnFormat(PyExc_UserWarning, 1, "%U", text_of(message).ptr()) != 0) throw nb::python_error();
    });
  };
  without_gil(&Program::save, self, as_path(path), options);
}

Program load_program(const nb::bytes& source, bool is_path, const nb::kwargs& given) {
  const CompileOptions asked = as_options(given);
  LoadOptions options{.threads = asked.threads, .cache = asked.cache};
  if (!given["device"].is_none()) options.device = asked.device;
  const std::string_view bytes(source.c_str(), source.size());
  const ReleaseGil released;
  return is_path ? load(std::filesystem::path(bytes), options)
                 : load(std::as_bytes(std::span(bytes)), options);
}

nb::tuple reduce(const Program& self) {
  nb::object file;
  const auto allocate = [&](std::size_t size) {
    with_gil([&] { file = checked(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size))); });
    return PyBytes_AsString(file.ptr());
  };
  const LoadOptions options = without_gil(program::pickle, self, allocate);
  return nb::make_tuple(nb::module_::import_("tensorkiln._load").attr("unpickle"),
                        nb::make_tuple(file, options.threads, options.cache));
}

}  // namespace

void bind_saving(nb::module_& m, nb::class_<Program>& program) {
  program
      .def("save", save, nb::arg("path").none(), nb::kw_only(), nb::arg("target").none() = nb::none(),
           "Writes a .kiln file of the graph, the weights and the code, for tk.load.\n\n"
           "`target` names another CPU, such as 'x86-64', 'avx2' or 'neon'. A warning says if the file will "
           "need the compiler to load. After any failure, what was at `path` is still whole.")
      .def("__reduce__", reduce)
      // A program cannot change, so it is its own copy.
      .def("__copy__", [](nb::object self) { return self; })
      .def("__deepcopy__", [](nb::object self, nb::handle /*memo*/) { return self; });
  m.def("_load", load_program, nb::arg("source"), nb::arg("is_path"), nb::arg("options"));
}

}  // namespace tensorkiln::python
