// ONNX's TensorProto.
#pragma once

#include <optional>

#include "base/protobuf.h"
#include "formats/onnx/files.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln::onnx {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Shares the elements with the message, which `owner` keeps alive, or with a weight file, where it can.
NamedTensor read_tensor(const MessageParts& message, const std::shared_ptr<const void>& owner,
                        WeightFiles& files);

std::string_view tensor_name(const MessageParts& message);
/// 0 if it has none.
std::int32_t element_type(const MessageParts& message);

/// The elements, if it is a tensor of strings. `read_tensor` refuses those.
std::optional<std::vector<std::string>> read_strings(const MessageParts& message);

}  // namespace tensorkiln::onnx
