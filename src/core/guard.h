// Conditions on symbolic sizes that compiled code relies on, and that each run checks.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "core/symbolic.h"

namespace tensorkiln {

/// Text with holes: each Dim is printed as its value in the run that fails.
using Message = std::vector<std::variant<std::string, Dim>>;

struct Guard {
  Dim condition;  ///< Must not be 0.
  Message message;
};

}  // namespace tensorkiln
