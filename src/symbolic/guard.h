// Conditions on symbolic sizes that compiled code relies on, and that each run checks.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "symbolic/symbolic.h"
#include "tensorkiln/error.h"

namespace tensorkiln {

/// Text with holes: each Dim is printed as its value in the run that fails.
using Message = std::vector<std::variant<std::string, Dim>>;

struct Guard {
  Dim condition;  ///< Must not be 0.
  Message message;
  ErrorKind kind = ErrorKind::value;
};

/// The message with each Dim as its formula.
inline std::string to_text(const Message& message) {
  std::string text;
  for (const auto& part : message) {
    text += std::holds_alternative<Dim>(part) ? std::get<Dim>(part).str() : std::get<std::string>(part);
  }
  return text;
}

}  // namespace tensorkiln
