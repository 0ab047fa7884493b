// What a node computes, as one of our operators.
#pragma once

#include "frontends/ge/node.h"

namespace tensorkiln::ge::detail {

struct Meaning {
  graph::Operator op;  ///< With no ports yet.
  Format format;       ///< Of its outputs.
};

/// `arriving` has the format of each input's source, by index.
///
/// The types of <tensorkiln/ge.h> come first, then custom operators, then the rest of the domain "ge". One
/// that is nowhere gets no definition, so it can be saved but not run.
Meaning meaning_of(const Node& node, std::span<const Format> arriving);

/// The format that the user gave a port, or else `otherwise`.
Format given_format(const Slot& slot, Format otherwise);

/// The graph, with the attributes that its TransData operators leave to inference.
tk::Graph finish(graph::Graph graph);

}  // namespace tensorkiln::ge::detail
