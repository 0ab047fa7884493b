// Mixed precision. A model's float16 and bfloat16 are storage types: between its operators, values stay in
// float32.
//
// A definition first runs on the declared types, which checks them and gives the results' types. If that
// would round a result, it runs again on float32 operands, for the values.
#pragma once

#include "graph/definition.h"
#include "graph/graph.h"

namespace tensorkiln::graph {

/// A value of a graph.
struct Value {
  expr::Tensor declared;   ///< With the dtype that the graph declares.
  expr::Tensor unrounded;  ///< The float32 value, if `declared` is that rounded to half precision.
};

std::vector<Value> as_values(const Tensors& declared);

/// The results of `op`, recomputed in float32 where that avoids rounding. `declared` is what `compute` gave
/// for the declared operands, and `graph` holds `op`.
std::vector<Value> without_rounding(const Graph& graph, const Operator& op, std::span<const Value> operands,
                                    const Tensors& declared, FunctionRef<Tensors(const Tensors&)> compute);

}  // namespace tensorkiln::graph
