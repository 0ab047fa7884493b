// The order in which a graph's operators can run.
#pragma once

#include <span>

#include "graph/graph.h"

namespace tensorkiln::graph {

/// The operators that the `wanted` values need, each after those whose outputs it reads, and otherwise in
/// the graph's order. A name that no operator gives is left to the caller. A cycle, or a value that is
/// defined twice, is an Error.
std::vector<const Operator*> operators_for(const Graph& graph, std::span<const std::string> wanted);

/// The values that an operator reads: its inputs, and those that the graphs among its attributes take from
/// outside.
std::vector<std::string_view> values_read(const Operator& op);

}  // namespace tensorkiln::graph
