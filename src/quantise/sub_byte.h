// Weights of the 2- and 4-bit dtypes. A `Tensor` spends a byte on each of their elements.
#pragma once

#include "lower/lower.h"

namespace tensorkiln::quantise {

/// Replaces each large one that is multiplied by or looked up with a `PackedWeights` operator. The elements
/// that share a byte are neighbours in a product's sum, so its panels are as narrow.
void pack_sub_byte_weights(graph::Graph& graph, const graph::LowerOptions& lowering);

}  // namespace tensorkiln::quantise
