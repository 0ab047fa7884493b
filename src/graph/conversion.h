// TransData, the one operator whose result has a format: what its attributes mean.
#pragma once

#include "graph/graph.h"

namespace tensorkiln::graph {

/// Of the operators that have Graph Engine's names, ports and attributes.
inline constexpr const char* ge_domain = "ge";

bool is_conversion(const Operator& op);

/// `source`, with the format and the origin that the attributes give it.
TensorDesc conversion_source(const Attributes& attributes, TensorDesc source);
TensorDesc conversion_result(const Attributes& attributes, const TensorDesc& source);
/// Adds the attributes that say what `source` does, where they are missing.
void complete_conversion(Attributes& attributes, const TensorDesc& source);

}  // namespace tensorkiln::graph
