// Whether operators fit their definitions.
#pragma once

#include <span>

#include "graph/graph.h"

namespace tensorkiln::graph {

/// As in ONNX, an attribute whose name starts so is a note, which any operator may have and none reads.
inline constexpr std::string_view note_prefix = "__";

/// Among a definition's attributes, it stands for all: the definition is a user's, which does not list them.
inline constexpr std::string_view any_attribute = "*";

/// Throws one Error that lists every operator with no definition, and every attribute that is not handled.
void check_supported(std::span<const Operator* const> operators);

/// Throws unless the operator has a value on each required port, and no more values than ports.
void check_ports(const Operator& op);

}  // namespace tensorkiln::graph
