#include "formats/onnx/signature.h"

#include <array>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/protobuf.h"
#include "base/text.h"
#include "expr/compute.h"
#include "formats/onnx/tensor_proto.h"
#include "ops/dtype_codes.h"
#include "os/mapped_files.h"

namespace tensorkiln::onnx {
namespace {

/// What tools write for a size that they do not know. It does not say that two sizes are equal.
bool is_anonymous(std::string_view name) {
  return name == "?" || name == "*" || name == "-1" || name == "None";
}

Signature::Size read_dimension(std::string_view message) {
  // The number and the name are a oneof.
  Signature::Size size;
  for (Fields fields(message); fields.next();) {
    if (fields.key() == wire::varint(1)) size = fields.integer() < 0 ? Signature::Size() : fields.integer();
    if (fields.key() == wire::bytes(2))
      size = fields.is_zero() ? Signature::Size() : valid_utf8(fields.bytes());
  }
  return size;
}

/// The field of a TypeProto that says what it is, and its name. They are a oneof, so another kind of type
/// replaces what came before.
std::pair<std::string_view, MessageParts> kind_in(const MessageParts& type) {
  constexpr auto names = std::to_array<std::string_view>(
      {"", "tensor", "", "", "seq", "map", "", "opaque", "sparse_tensor", "optional"});
  std::pair<std::string_view, MessageParts> kind;
  for (Fields fields(type); fields.next();) {
    if (fields.tag() >= names.size() || names[fields.tag()].empty() ||
        fields.key() != wire::bytes(fields.tag()))
      continue;
    if (kind.first != names[fields.tag()]) kind = {names[fields.tag()], {}};
    kind.second.push_back(fields.bytes());
  }
  return kind;
}

std::string_view element_name(std::int32_t code) {
  return code == string_type ? "string" : code == 0 ? "undefined" : dtype_name(ops::dtype_from_onnx(code));
}

/// A size that is not known is -1.
Dim to_dim(const Signature::Size& size) {
  if (const auto* number = std::get_if<std::int64_t>(&size)) return *number;
  const auto* name = std::get_if<std::string>(&size);
  return name == nullptr || is_anonymous(*name) ? Dim(-1) : Dim(*name);
}

graph::Input read_input(std::string_view message) {
  const ValueInfo info = read_value_info(message);
  graph::Input input{.desc = {.name = info.name}, .has_shape = info.shape.has_value()};
  try {
    if (info.structure.empty()) fail(ErrorKind::value, "it has no type");
    if (info.structure.find("tensor") == std::string::npos) return input;
    input.desc.dtype =
        info.element_type == string_type ? DType::int64 : ops::dtype_from_onnx(info.element_type);
    if (!info.shape) return input;
    if (info.shape->size() > expr::max_rank)
      fail(ErrorKind::value, "it has more than {} axes", expr::max_rank);
    for (const Signature::Size& size : *info.shape) input.desc.shape.push_back(to_dim(size));
  } catch (const Error& error) {
    fail(error.kind(), "input '{}': {}", input.desc.name, error.what());
  }
  return input;
}

Signature::Port read_port(std::string_view message) {
  ValueInfo info = read_value_info(message);
  Signature::Port port{.name = info.name};
  if (info.structure == "tensor") port.shape = info.shape;
  if (!is_plain(info)) {
    port.type = type_text(info);
  } else if (info.element_type != 0) {
    port.dtype = ops::dtype_from_onnx(info.element_type);
  }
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
    } else if (ir_version >= 4) {
      // Before that version every initializer had to be listed.
      signature.defaults.push_back(read_port(input));
    }
  }
}

}  // namespace

ValueInfo read_value_info(std::string_view message) {
  constexpr int deepest = 8;
  ValueInfo info{.name = valid_utf8(read_value_name(message))};
  auto [kind, parts] = kind_in(fields_with_tag({message}, 2));
  int depth = 0;
  for (; (kind == "seq" || kind == "map" || kind == "optional") && depth < deepest; ++depth) {
    info.structure += std::string(kind) + '(';
    for (Fields fields(parts); kind == "map" && fields.next();) {
      if (fields.key() == wire::varint(1)) info.key_type = fields.integer32();
    }
    std::tie(kind, parts) = kind_in(fields_with_tag(parts, kind == "map" ? 2 : 1));
  }
  info.structure += std::string(kind) + std::string(depth, ')');
  for (Fields fields(parts); kind.ends_with("tensor") && fields.next();) {
    if (fields.key() == wire::varint(1)) info.element_type = fields.integer32();
    if (fields.key() != wire::bytes(2)) continue;
    auto& shape = info.shape ? *info.shape : info.shape.emplace();
    for (const std::string_view dimension : fields_with_tag({fields.bytes()}, 1))
      shape.push_back(read_dimension(dimension));
  }
  return info;
}

bool is_plain(const ValueInfo& info) {
  return info.structure.empty() || (info.structure == "tensor" && info.element_type != string_type);
}

std::string type_text(const ValueInfo& info) {
  std::string text = info.structure;
  if (const std::size_t tensor = text.rfind("tensor"); tensor != text.npos)
    text.insert(tensor + std::strlen("tensor"), fmt::format("({})", element_name(info.element_type)));
  if (const std::size_t map = text.rfind("map("); map != text.npos)
    text.insert(map + std::strlen("map("), fmt::format("{},", element_name(info.key_type)));
  return text;
}

std::string_view read_value_name(std::string_view message) { return string_field({message}, 1); }

std::vector<graph::Input> read_inputs(std::span<const std::string_view> messages) {
  std::vector<graph::Input> inputs;
  std::unordered_set<std::string> taken;
  for (const std::string_view message : messages) {
    inputs.push_back(read_input(message));
    for (const Dim& size : inputs.back().desc.shape) {
      if (const Atom* symbol = as_atom(size)) taken.insert(symbol->name);
    }
  }
  for (graph::Input& input : inputs) {
    for (std::size_t axis = 0; axis < input.desc.shape.size(); ++axis) {
      if (input.desc.shape[axis] != -1) continue;
      std::string name = fmt::format("{}.{}", input.desc.name, axis);
      while (!taken.insert(name).second) name += '\'';
      input.desc.shape[axis] = Dim(name);
    }
  }
  return inputs;
}

std::optional<TensorDesc> read_hint(std::string_view message) {
  try {
    if (read_value_info(message).structure != "tensor") return std::nullopt;
    return read_inputs({&message, 1})[0].desc;
  } catch (const Error&) {
    return std::nullopt;
  }
}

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
