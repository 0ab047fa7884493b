// A graph as the `Graph` message of proto/kiln.proto, with the elements of its constants kept apart.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "lower/inference.h"
#include "os/mapped_files.h"

namespace tensorkiln::graph::manifest {

/// Adds a constant's elements to the weights, and gives their offset there.
using Store = FunctionRef<std::uint64_t(Bytes)>;
/// The definition of an operator that was saved by name.
using Find = FunctionRef<std::shared_ptr<const Definition>(const std::string& domain, const std::string& type,
                                                           int version)>;

/// An operator that a user wrote as an expression is written as that expression. For one that is a formula
/// only once its inputs' types are known, that takes shape inference as far as its node.
std::string write(const Graph& graph, const ValueDescs& descs, Store store);

/// Nothing in the bytes is trusted: whatever is wrong with them is an Error.
Graph read(std::string_view message, const Bytes& weights, Find find);

}  // namespace tensorkiln::graph::manifest
