// Translating tensors, operators and whole graphs between Graph Engine's classes and Tensorkiln's.
#pragma once

#include <optional>
#include <string>

#include "frontends/ge/node.h"
#include "tensorkiln/ge/tensor.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln::ge::detail {

/// "NCHW". For a format that has no name here, its number.
std::string name_of(Format format);
/// ND for an unknown name.
Format format_named(std::string_view name);

bool has_rank(const TensorDesc& desc);
/// Each unknown size is named after its axis, as in "x.0". A format that does not suit the shape becomes ND:
/// code for Graph Engine often calls a matrix NCHW.
tk::TensorDesc from_ge(const TensorDesc& desc, const std::string& name);
TensorDesc to_ge(const tk::TensorDesc& desc);

/// These share the bytes. Throws if there are not as many as the description says.
tk::Tensor from_ge(const Tensor& tensor);
Tensor to_ge(const tk::Tensor& tensor);

struct TranslatedNode {
  graph::Operator op;  ///< Its inputs and outputs are not filled in.
  Format format;       ///< Of its outputs.
};

/// `source_formats` has the format of each input's source, by index.
///
/// A type is looked up among those of <tensorkiln/ge.h>, then among custom operators, then in the rest of the
/// domain "ge". An unknown one gets no definition, so it can be saved but not run.
TranslatedNode translate(const Node& node, std::span<const Format> source_formats);

/// The format that the user gave a port, or else `otherwise`.
Format given_format(const Slot& slot, Format otherwise);

/// Wraps the graph, and fills in the attributes of its TransData operators that come from shape inference.
tk::Graph finish(graph::Graph graph);

struct Model {
  struct Value {
    std::string name;
    Format format;
  };

  /// It shares no memory with the operators. An input has no shape if its Data has none, or no description.
  graph::Graph graph;
  std::vector<Format> input_formats;
  /// One may be listed twice.
  std::vector<Value> outputs;
};

/// Throws for what is wrong with the structure: a cycle, an input left unconnected, a name used twice.
Model to_model(Access::GraphState& state);
Access::GraphState from_graph(const tk::Graph& graph);

// What a `graph::Graph` cannot express about a node is saved in its metadata, under these keys.

/// For each port: its side, kind and name, and the format that the user gave each of its values, or -1.
std::string ports_key(const std::string& node);
/// The positions of the outputs, where one is listed twice.
inline constexpr const char* outputs_key = "ge.outputs";

}  // namespace tensorkiln::ge::detail
