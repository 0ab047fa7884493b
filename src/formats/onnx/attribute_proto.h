// ONNX's AttributeProto.
#pragma once

#include "base/protobuf.h"

namespace tensorkiln::onnx {

/// It has a field for each type of value, and `type` says which of them counts.
struct AttributeProto {
  /// The numbers are those in the file.
  enum class Type {
    undefined,
    real,
    integer,
    text,
    tensor,
    graph,
    reals,
    integers,
    texts,
    tensors,
    graphs,
    sparse_tensor,
    sparse_tensors,
    type,
    types,
  };

  std::string name;
  /// `ref_attr_name`: the attribute of the enclosing function that supplies the value, if any.
  std::string reference;
  Type type = Type::undefined;

  double real = 0;
  std::int64_t integer = 0;
  std::string text;
  std::vector<double> reals;
  std::vector<std::int64_t> integers;
  std::vector<std::string> texts;
  MessageParts tensor, graph, sparse_tensor;
};

/// Early files have no `type`, which is then inferred from the one field that has a value. A reference is
/// valid only `in_function`.
AttributeProto read_attribute(std::string_view message, bool in_function);

}  // namespace tensorkiln::onnx
