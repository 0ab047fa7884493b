// A graph of operators, joined by the names of the values that they take and give.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkiln/attribute.h"
#include "tensorkiln/tensor_desc.h"

namespace tensorkiln::graph {

struct Definition;

/// One use of a definition.
struct Operator {
  std::string name;
  std::shared_ptr<const Definition> definition;
  /// The version of the definition's domain, which says what the operator means: ONNX's opset.
  int version = 0;
  /// One for each port, in the definition's order, and as many as there are for a dynamic port. `name` is the
  /// value's, and is empty for an optional port that is left out. Only a saved graph has the rest.
  std::vector<TensorDesc> inputs, outputs;
  Attributes attributes;
};

struct Input {
  /// Each dimension is an integer or one named size.
  TensorDesc desc;
  /// If false, the shape is not known at all, and `LowerOptions::shapes` must give it.
  bool has_shape = true;
  /// If defined, the value when a run feeds none.
  Tensor default_value;
};

struct Graph {
  std::string name;
  std::vector<Input> inputs;
  /// They may be unaligned, and may keep a mapped file open.
  std::map<std::string, Tensor, std::less<>> constants;
  /// In any order. A graph that is an attribute may also read the values of the graphs around it.
  std::vector<Operator> operators;
  /// The names of values.
  std::vector<std::string> outputs;
  std::map<std::string, std::string> metadata;
};

}  // namespace tensorkiln::graph
