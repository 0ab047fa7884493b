// What an ONNX model declares of itself and of its values (ValueInfoProto), exactly as the file has it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/graph.h"
#include "tensorkiln/dtype.h"

namespace tensorkiln::onnx {

struct Signature {
  /// Unknown, a number or a name.
  using Size = std::variant<std::monostate, std::int64_t, std::string>;

  struct Port {
    std::string name;
    std::optional<DType> dtype;
    std::optional<std::vector<Size>> shape;
    /// Only of a port that is not a tensor of numbers, as `type_text` gives it.
    std::string type{};
  };

  /// `inputs` have no initializer, and `defaults` have one that a run may override.
  std::vector<Port> inputs, defaults, outputs;
  std::string producer, domain, description, graph_name, graph_description;
  std::optional<std::int64_t> version;
};

/// Reads no weights. Empty if the bytes are not an ONNX model, or a port has an unsupported type; importing
/// the model gives the error.
TENSORKILN_API std::optional<Signature> read_signature(std::string_view model);
TENSORKILN_API std::optional<Signature> read_signature_of_file(const std::string& path);

/// A ValueInfoProto, uninterpreted.
struct ValueInfo {
  std::string name;
  /// How its types nest, as in "tensor" or "seq(map(tensor))". It is empty if there is no type.
  std::string structure;
  /// Of the innermost map, and then of the innermost tensor.
  std::int32_t key_type = 0;
  std::int32_t element_type = 0;
  std::optional<std::vector<Signature::Size>> shape;
};

ValueInfo read_value_info(std::string_view message);
/// Whether it is a tensor of numbers, for all that it says.
bool is_plain(const ValueInfo& info);
/// As in "seq(map(int64,tensor(float32)))".
std::string type_text(const ValueInfo& info);

/// The name in a ValueInfoProto.
std::string_view read_value_name(std::string_view message);

/// The inputs that these ValueInfoProtos describe. Each size that has no name is given one of its own.
/// For a sequence or a map they describe an item, and strings are int64.
std::vector<graph::Input> read_inputs(std::span<const std::string_view> messages);

/// The declared type of a value, to be taken as a hint. Empty unless it is a supported tensor type.
std::optional<TensorDesc> read_hint(std::string_view message);

}  // namespace tensorkiln::onnx
