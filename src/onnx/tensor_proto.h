// ONNX's TensorProto.
#pragma once

#include "onnx/files.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln::onnx {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Shares the elements with the message, which `owner` keeps alive, or with a weight file, where it can.
NamedTensor read_tensor(std::string_view message, const std::shared_ptr<const void>& owner,
                        WeightFiles& files);

}  // namespace tensorkiln::onnx
