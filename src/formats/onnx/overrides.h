// What a session's options change in a model as it is read.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "tensorkiln/tensor.h"

namespace tensorkiln::onnx {

struct Overrides {
  /// Each takes the place of the initializer of that name, whose type it must have and whose data is not
  /// read.
  std::map<std::string, Tensor> initializers;
  /// Random operators that have no seed get seeds that count up from this.
  std::optional<std::int64_t> seed;
};

}  // namespace tensorkiln::onnx
