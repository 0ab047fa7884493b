// ONNX's TensorProto and ValueInfoProto.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "onnx/files.h"

namespace tensorkiln::onnx {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Shares the elements with the message, which `owner` keeps alive, or with a weight file, where it can.
NamedTensor read_tensor(std::string_view message, const std::shared_ptr<const void>& owner,
                        WeightFiles& files);

/// The name in a ValueInfoProto.
std::string_view read_value_name(std::string_view message);

/// The inputs that these ValueInfoProtos describe. Each size that has no name is given one of its own.
std::vector<graph::Input> read_inputs(std::span<const std::string_view> messages);

/// What a ValueInfoProto says of a value whose type is only a hint. Empty unless it is a tensor's.
std::optional<TensorDesc> read_hint(std::string_view message);

}  // namespace tensorkiln::onnx
