// The domains of operators.
#pragma once

#include <string>
#include <string_view>

namespace tensorkiln {

/// ONNX's own domain has two names. The library uses the empty one.
inline std::string canonical_domain(std::string_view domain) {
  return std::string(domain == "ai.onnx" ? "" : domain);
}

}  // namespace tensorkiln
