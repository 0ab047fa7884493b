#include "onnx/signature.h"

#include <unordered_set>

#include "core/error.h"
#include "core/mapped_files.h"
#include "core/protobuf.h"
#include "core/utf8.h"
#include "ops/onnx_dtype.h"

namespace tensorkiln::onnx {
namespace {

/// The last string or message with that tag, or else an empty one.
std::string_view field_of(std::string_view message, std::uint32_t tag) {
  std::string_view value;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == tag) value = fields.bytes();
  }
  return value;
}

Signature::Size read_size(std::string_view dimension) {
  for (Fields fields(dimension); fields.next();) {
    if (fields.tag() != 1) continue;
    if (const std::int64_t size = fields.integer(); size >= 0) return size;
  }
  const std::string_view name = field_of(dimension, 2);
  return name.empty() ? Signature::Size() : valid_utf8(name);
}

Signature::Port read_port(std::string_view value_info) {
  Signature::Port port{.name = valid_utf8(field_of(value_info, 1))};
  for (Fields fields(field_of(field_of(value_info, 2), 1)); fields.next();) {
    if (fields.tag() == 1) {
      if (const std::int64_t code = fields.integer(); code != 0) port.dtype = ops::dtype_from_onnx(code);
    } else if (fields.tag() == 2) {
      auto& shape = port.shape.emplace();
      for (Fields axes(fields.bytes()); axes.next();) {
        if (axes.tag() == 1) shape.push_back(read_size(axes.bytes()));
      }
    }
  }
  return port;
}

void read_ports(std::string_view graph, std::int64_t ir_version, Signature& signature) {
  std::vector<Signature::Port> inputs;
  std::unordered_set<std::string> initializers;
  for (Fields fields(graph); fields.next();) {
    switch (fields.tag()) {
      case 2: signature.graph_name = valid_utf8(fields.bytes()); break;
      case 5: initializers.insert(valid_utf8(field_of(fields.bytes(), 8))); break;
      case 10: signature.graph_description = valid_utf8(fields.bytes()); break;
      case 11: inputs.push_back(read_port(fields.bytes())); break;
      case 12: signature.outputs.push_back(read_port(fields.bytes())); break;
      case 15: initializers.insert(valid_utf8(field_of(field_of(fields.bytes(), 1), 8))); break;
      default: break;
    }
  }
  for (Signature::Port& input : inputs) {
    if (!initializers.contains(input.name)) {
      signature.inputs.push_back(std::move(input));
    } else if (ir_version >= 4) {  // Before that, every initializer had to be listed.
      signature.defaults.push_back(std::move(input));
    }
  }
}

}  // namespace

std::optional<Signature> read_signature(std::string_view model) {
  Signature signature;
  std::int64_t ir_version = 0;
  std::string_view graph;
  try {
    for (Fields fields(model); fields.next();) {
      switch (fields.tag()) {
        case 1: ir_version = fields.integer(); break;
        case 2: signature.producer = valid_utf8(fields.bytes()); break;
        case 4: signature.domain = valid_utf8(fields.bytes()); break;
        case 5: signature.version = fields.integer(); break;
        case 6: signature.description = valid_utf8(fields.bytes()); break;
        case 7: graph = fields.bytes(); break;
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
  return read_signature(map_file(path, "an ONNX model file").view);
}

}  // namespace tensorkiln::onnx
