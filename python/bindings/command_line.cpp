// The private calls behind the `tensorkiln` command. A path is bytes.
#include "base/edge.h"
#include "inspect/model_file.h"
#include "os/atomic_file.h"
#include "program_bindings.h"

namespace tensorkiln::python {
namespace {

using inspect::ModelFile;

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes to_bytes(const std::string& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

nb::object copy_of(const TensorDesc* desc) {
  return desc == nullptr ? nb::none() : nb::cast(*desc, nb::rv_policy::copy);
}

nb::list inputs(const ModelFile& model) {
  return to_list(model.graph().inputs, [](const graph::Input& input) {
    return nb::make_tuple(copy_of(&input.desc), input.has_shape, input.default_value.defined());
  });
}

nb::list outputs(const ModelFile& model) {
  return to_list(model.outputs(), [](const auto& output) {
    const auto& [name, desc] = output;
    return nb::make_tuple(text_of(name), copy_of(desc ? &*desc : nullptr));
  });
}

nb::list metadata(const ModelFile& model) {
  auto entries = model.graph().metadata;
  entries.erase(Edge::metadata_key);
  return to_list(
      entries, [](const auto& entry) { return nb::make_tuple(text_of(entry.first), text_of(entry.second)); });
}

/// For the values that are not plain: "string", or "maps" for a sequence of those.
nb::dict special_types(const ModelFile& model) {
  auto entries = model.graph().metadata;
  nb::dict types;
  for (const auto& [name, type] : Edge::take_from(entries).types) {
    if (type.kind == Edge::Kind::rows) types[text_of(name)] = "maps";
    if (type.kind == Edge::Kind::tensor) types[text_of(name)] = "string";
  }
  return types;
}

nb::list operators(const ModelFile& model) {
  return to_list(model.operators(), [](const ModelFile::OperatorCount& count) {
    return nb::make_tuple(text_of(count.domain), text_of(count.type), count.version, count.nodes,
                          count.is_defined);
  });
}

nb::list weights(const ModelFile& model) {
  return to_list(model.weights(), [](const ModelFile::Weight& weight) {
    return nb::make_tuple(copy_of(&weight.desc), weight.bytes);
  });
}

nb::list values(const ModelFile& model) {
  return to_list(model.values(), [](const ModelFile::Value& value) {
    return nb::make_tuple(text_of(value.name), text_of(value.node), text_of(value.type), value.needed_until);
  });
}

void bind_model_file(nb::module_& m) {
  nb::class_<ModelFile>(m, "_ModelFile")
      .def("__init__",
           [](ModelFile* self, const nb::bytes& path, const nb::kwargs& options) {
             new (self) ModelFile(view_of(path), as_options(options).shapes);
           })
      .def("is_kiln", &ModelFile::is_kiln)
      .def("files", [](const ModelFile& self) { return to_list(self.files(), to_bytes); })
      .def("inputs", inputs)
      .def("outputs", outputs)
      .def("metadata", metadata)
      .def("special_types", special_types)
      .def("operators", operators)
      .def("weights", weights)
      .def("values", values)
      .def("problem", [](const ModelFile& self) { return text_of(self.problem()); })
      .def("draw_operators", [](const ModelFile& self) { return text_of(self.draw_operators()); })
      .def("draw_kernels", [](const ModelFile& self, nb::handle device) {
        return text_of(self.draw_kernels(as_device(device)));
      });
}

}  // namespace

void bind_command_line(nb::module_& m) {
  bind_model_file(m);
  m.def("_read_onnx_tensor", [](const nb::bytes& path) {
    auto [name, tensor] = inspect::read_onnx_tensor(view_of(path));
    return nb::make_tuple(text_of(name), to_python(std::move(tensor)));
  });
  m.def("_expose_onnx_values",
        [](const nb::bytes& path) { return to_bytes(inspect::expose_onnx_values(view_of(path))); });
  nb::class_<AtomicFile>(m, "_AtomicFile")
      .def("__init__", [](AtomicFile* self, const nb::bytes& path) { new (self) AtomicFile(view_of(path)); })
      .def("write_at", [](AtomicFile& self, std::uint64_t offset,
                          const nb::bytes& bytes) { self.write_at(offset, view_of(bytes)); })
      .def("commit", &AtomicFile::commit);
}

}  // namespace tensorkiln::python
