// The table of operators.
#pragma once

#include "graph/definition.h"

namespace tensorkiln::ops {

/// The newest version of ONNX's default domain whose meaning the definitions follow.
inline constexpr int newest_opset = 29;

/// The process's registry, which starts with the built-in operators.
graph::Registry& registry();

}  // namespace tensorkiln::ops
