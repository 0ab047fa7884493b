// ONNX's GraphProto, with the model's own functions inlined.
#pragma once

#include "base/protobuf.h"
#include "formats/onnx/overrides.h"
#include "formats/onnx/tensor_proto.h"
#include "graph/graph.h"

namespace tensorkiln::onnx {

/// The version of each domain that is in use. ONNX's own domain is "".
using Opsets = std::map<std::string, int, std::less<>>;

/// Adds an OperatorSetIdProto, which replaces any earlier one for its domain.
void read_opset(std::string_view message, Opsets& opsets);

/// The parts of a ModelProto, as messages not yet read.
struct Model {
  std::int64_t ir_version = 0;
  Opsets opsets;
  MessageParts graph;
  std::vector<std::string_view> functions;
  std::shared_ptr<const void> owner;
  Overrides overrides;
};

graph::Graph read_graph(const Model& model, WeightFiles& files);

}  // namespace tensorkiln::onnx
