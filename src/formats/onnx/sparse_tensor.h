// ONNX's SparseTensorProto, which stands for a dense tensor.
#pragma once

#include "formats/onnx/tensor_proto.h"

namespace tensorkiln::onnx {

/// Reads the sparse tensors of one model.
class SparseReader {
 public:
  /// The dense tensor. The other arguments are those of `read_tensor`.
  NamedTensor read(const MessageParts& message, const std::shared_ptr<const void>& owner, WeightFiles& files);

 private:
  std::int64_t bytes_made_ = 0;
};

}  // namespace tensorkiln::onnx
