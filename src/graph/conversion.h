// Graph Engine's TransData, the layout conversion (such as NCHW to NC1HWC0). It is the only operator whose
// result has a Format.
#pragma once

#include "graph/graph.h"

namespace tensorkiln::graph {

/// The domain of the operators that have Graph Engine's names, ports and attributes.
inline constexpr const char* ge_domain = "ge";

bool is_conversion(const Operator& op);

/// `source`, with the format and the original (unblocked) shape that the attributes declare for it.
TensorDesc conversion_source(const Attributes& attributes, TensorDesc source);
TensorDesc conversion_result(const Attributes& attributes, const TensorDesc& source);
/// Fills in `src_format` and `origin_shape` from `source`, where they are missing.
void complete_conversion(Attributes& attributes, const TensorDesc& source);

}  // namespace tensorkiln::graph
