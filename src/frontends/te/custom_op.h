// `custom_op`, with what the Python package needs beyond the public interface.
#pragma once

#include "tensorkiln/te.h"

namespace tensorkiln::api {

/// The name of the node whose formula this thread is building.
TENSORKILN_API std::string current_node();

}  // namespace tensorkiln::api
