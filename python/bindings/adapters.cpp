// What tensorkiln.ort needs beyond the public interface.
#include "adapters.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "formats/onnx/signature.h"
#include "ops/dtype_codes.h"

namespace tensorkiln::python {
namespace {

nb::list to_tuples(const std::vector<onnx::Signature::Port>& ports) {
  nb::list tuples;
  for (const auto& [name, dtype, shape, type] : ports)
    tuples.append(nb::make_tuple(name, type.empty() ? nb::cast(dtype) : nb::cast(type), shape));
  return tuples;
}

nb::object onnx_signature(const nb::bytes& source, bool is_path) {
  const std::string_view bytes(source.c_str(), source.size());
  const auto signature =
      is_path ? onnx::read_signature_of_file(std::string(bytes)) : onnx::read_signature(bytes);
  if (!signature) return nb::none();
  nb::dict header;
  header["producer_name"] = signature->producer;
  header["domain"] = signature->domain;
  header["description"] = signature->description;
  header["graph_name"] = signature->graph_name;
  header["graph_description"] = signature->graph_description;
  if (signature->version) header["version"] = *signature->version;
  return nb::make_tuple(to_tuples(signature->inputs), to_tuples(signature->defaults),
                        to_tuples(signature->outputs), header);
}

}  // namespace

void bind_adapters(nb::module_& m) {
  m.def("_onnx_signature", onnx_signature, nb::arg("source"), nb::arg("is_path"));
  m.def("_onnx_code_of", [](nb::handle dtype) { return ops::onnx_code_of(as_dtype(dtype)); });
  m.def("_dtype_from_onnx", ops::dtype_from_onnx);
  bind_pytorch(m);
}

}  // namespace tensorkiln::python
