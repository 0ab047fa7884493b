// A plan as protobuf bytes. The encoding is internal, and may change from one release to the next.
#pragma once

#include <string>
#include <string_view>

#include "runtime/plan.h"

namespace tensorkiln::runtime {

std::string serialize(const Plan& plan);

/// Bytes that are not a plan are an Error. Those that are hold machine code, so running them takes the same
/// trust as loading a shared library.
Plan deserialize(std::string_view bytes);

}  // namespace tensorkiln::runtime
