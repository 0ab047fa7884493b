#pragma once

#include <string>

#include "tensorkiln/export.h"

namespace tensorkiln {

/// Text that is the same on two CPUs only if `-march=native` means the same on them: the model and its
/// features, as this process sees them.
TENSORKILN_API std::string cpu_identity();

}  // namespace tensorkiln
