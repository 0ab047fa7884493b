// A TensorProto in a file of its own, as in ONNX's test data.
#pragma once

#include "formats/onnx/tensor_proto.h"

namespace tensorkiln::onnx {

/// The tensor has memory of its own. Its name may be empty.
NamedTensor read_tensor_file(const std::string& path);

}  // namespace tensorkiln::onnx
