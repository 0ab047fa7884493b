// Restating a model's strings, and the sequences and maps at its edge, as tensors of numbers.
#pragma once

#include <unordered_map>

#include "base/edge.h"
#include "formats/onnx/signature.h"
#include "graph/graph.h"

namespace tensorkiln::onnx {

/// One for each model. An operator that would do more with a string or a map than move, compare or look it up
/// becomes one that nothing defines, whose name says so.
class Flattening {
 public:
  /// The constant for a tensor of strings.
  Tensor codes_of(const std::vector<std::string>& strings, IntList shape);

  /// Adds to the main graph what stands for an input that is not a tensor of numbers.
  void add_input(const ValueInfo& declared, graph::Input input, graph::Graph& graph);
  /// Rewrites the main graph, once it is complete.
  void finish(graph::Graph& graph, std::span<const ValueInfo> outputs);

 private:
  using Types = decltype(Edge::types);

  std::int64_t code_of(const std::string& string);
  bool has_codes(const Tensor& tensor) const;
  bool has_codes(const graph::Operator& op, std::string_view attribute) const;
  /// Replaces an attribute of strings by one of their codes. False if there is none.
  bool encode(graph::Operator& op, std::string_view from, const char* to);

  void rewrite(graph::Graph& graph, Types& types);
  void rewrite(graph::Operator& op, Types& types);
  /// These give false if the operator cannot be restated.
  bool rewrite_standard(graph::Operator& op, Types& types);
  bool rewrite_bodies(graph::Operator& op, Types& types);
  bool rewrite_ml(graph::Operator& op, Types& types);
  bool rewrite_encoder(graph::Operator& op, bool takes_strings, Edge::Type& result);

  Edge edge_;
  std::unordered_map<std::string, std::int64_t> codes_;
  std::map<const void*, Tensor> string_tensors_;
};

}  // namespace tensorkiln::onnx
