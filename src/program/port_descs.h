// What a program's ports say beyond their dtypes and shapes.
#pragma once

#include "lower/inputs.h"
#include "runtime/plan.h"

namespace tensorkiln::program {

/// Gives the plan's ports their ranges, from the graph's inputs and from `dims`, and their formats.
void describe_ports(const graph::Graph& graph, const graph::Ranges& dims, runtime::Plan& plan);

}  // namespace tensorkiln::program
