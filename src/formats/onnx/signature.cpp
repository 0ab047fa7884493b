#include "formats/onnx/signature.h"

#include <unordered_map>

#include "base/error.h"
#include "base/protobuf.h"
#include "base/utf8.h"
#include "formats/onnx/tensor_proto.h"
#include "formats/onnx/value_info.h"
#include "ops/onnx_dtype.h"
#include "os/mapped_files.h"

namespace tensorkiln::onnx {
namespace {

Signature::Port read_port(std::string_view message) {
  ValueInfo info = read_value_info(message);
  Signature::Port port{.name = std::move(info.name), .shape = std::move(info.shape)};
  if (info.element_type != 0) port.dtype = ops::dtype_from_onnx(info.element_type);
  return port;
}

void read_ports(const MessageParts& graph, std::int64_t ir_version, Signature& signature) {
  std::vector<std::string_view> inputs;
  std::unordered_map<std::string_view, MessageParts> initializers;
  const auto add_initializer = [&](const MessageParts& tensor) {
    initializers[tensor_name(tensor)] = tensor;
  };
  for (Fields fields(graph); fields.next();) {
    switch (fields.key()) {
      case wire::bytes(2): signature.graph_name = valid_utf8(fields.bytes()); break;
      case wire::bytes(5): add_initializer({fields.bytes()}); break;
      case wire::bytes(10): signature.graph_description = valid_utf8(fields.bytes()); break;
      case wire::bytes(11): inputs.push_back(fields.bytes()); break;
      case wire::bytes(12): signature.outputs.push_back(read_port(fields.bytes())); break;
      case wire::bytes(15): add_initializer(fields_with_tag({fields.bytes()}, 1)); break;
      default: break;
    }
  }
  for (const std::string_view input : inputs) {
    const auto initializer = initializers.find(read_value_name(input));
    if (initializer == initializers.end()) {
      signature.inputs.push_back(read_port(input));
    } else if (ir_version >= 4 && !read_strings(initializer->second)) {
      // Before that version every initializer had to be listed, and no run can give strings.
      signature.defaults.push_back(read_port(input));
    }
  }
}

}  // namespace

std::optional<Signature> read_signature(std::string_view model) {
  Signature signature;
  std::int64_t ir_version = 0;
  MessageParts graph;
  try {
    for (Fields fields(model); fields.next();) {
      switch (fields.key()) {
        case wire::varint(1): ir_version = fields.integer(); break;
        case wire::bytes(2): signature.producer = valid_utf8(fields.bytes()); break;
        case wire::bytes(4): signature.domain = valid_utf8(fields.bytes()); break;
        case wire::varint(5): signature.version = fields.integer(); break;
        case wire::bytes(6): signature.description = valid_utf8(fields.bytes()); break;
        case wire::bytes(7): graph.push_back(fields.bytes()); break;
        default: break;
      }
    }
    read_ports(graph, ir_version, signature);
  } catch (const protozero::exception&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
  if (graph.empty()) return std::nullopt;
  return signature;
}

std::optional<Signature> read_signature_of_file(const std::string& path) {
  return FileWatch().during([&] { return read_signature(map_file(path, "an ONNX model file").view); });
}

}  // namespace tensorkiln::onnx
