// The `Attribute` message of proto/kiln.proto.
#pragma once

#include "formats/kiln/values.h"

namespace tensorkiln::graph::manifest {

std::string write_attribute(const std::string& name, const Attribute& attribute, ConstantWriter& constants,
                            FunctionRef<std::string(const Graph&)> write_graph);

/// Adds it to `attributes`.
void read_attribute(std::string_view message, ConstantReader& constants,
                    FunctionRef<Graph(std::string_view)> read_graph, Attributes& attributes);

}  // namespace tensorkiln::graph::manifest
