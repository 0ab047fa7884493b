// Having another runtime show the values inside a model.
#pragma once

#include <string>

namespace tensorkiln::onnx {

/// The bytes of a model's file, in which every result of a node of the main graph is also an output.
/// External weights stay where they are.
std::string with_every_value_exposed(const std::string& path);

}  // namespace tensorkiln::onnx
