// ONNX's ValueInfoProto: the name and the type of a value.
#pragma once

#include <optional>

#include "formats/onnx/signature.h"
#include "graph/graph.h"

namespace tensorkiln::onnx {

/// Word for word.
struct ValueInfo {
  std::string name;
  bool is_tensor = false;
  std::int32_t element_type = 0;
  std::optional<std::vector<Signature::Size>> shape;
};

ValueInfo read_value_info(std::string_view message);

/// The name in a ValueInfoProto.
std::string_view read_value_name(std::string_view message);

/// The inputs that these ValueInfoProtos describe. Each size that has no name is given one of its own.
std::vector<graph::Input> read_inputs(std::span<const std::string_view> messages);

/// What a ValueInfoProto says of a value whose type is only a hint. Empty unless it is a tensor's.
std::optional<TensorDesc> read_hint(std::string_view message);

}  // namespace tensorkiln::onnx
