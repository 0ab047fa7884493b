// A whole Graph as one of ours, and back.
#pragma once

#include "frontends/ge/node.h"

namespace tensorkiln::ge::detail {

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

// What a graph of ours does not say about a node goes in its metadata, under these keys.

/// For each port: its side, kind and name, and the format that the user gave each of its values, or -1.
std::string ports_key(const std::string& node);
/// The positions of the outputs, where one is listed twice.
inline constexpr const char* outputs_key = "ge.outputs";

}  // namespace tensorkiln::ge::detail
