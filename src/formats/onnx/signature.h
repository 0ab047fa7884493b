// What an ONNX model declares of itself, word for word. A graph keeps only the part that compiling uses.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tensorkiln/dtype.h"

namespace tensorkiln::onnx {

struct Signature {
  /// Unknown, a number or a name.
  using Size = std::variant<std::monostate, std::int64_t, std::string>;

  struct Port {
    std::string name;
    std::optional<DType> dtype;
    std::optional<std::vector<Size>> shape;
  };

  /// `inputs` have no initializer, and `defaults` have one that a run may override.
  std::vector<Port> inputs, defaults, outputs;
  std::string producer, domain, description, graph_name, graph_description;
  std::optional<std::int64_t> version;
};

/// Reads no weights. Empty for what is not an ONNX model, or has ports of unsupported types: importing it
/// says why.
TENSORKILN_API std::optional<Signature> read_signature(std::string_view model);
TENSORKILN_API std::optional<Signature> read_signature_of_file(const std::string& path);

}  // namespace tensorkiln::onnx
