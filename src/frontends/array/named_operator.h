// The steps of `tk::op`, for callers whose keywords may be traced tensors or who hold a definition already.
#pragma once

#include "frontends/array/operands.h"
#include "graph/graph.h"
#include "tensorkiln/ops.h"

namespace tensorkiln::array {

/// A use of the named operator, with no attributes yet.
TENSORKILN_API graph::Operator find_operator(std::string_view name, const OpOptions& options);

/// The position of the input port with that name.
TENSORKILN_API std::optional<std::size_t> input_port(const graph::Operator& op, std::string_view name);
/// Puts `value` at that position, which must be free.
TENSORKILN_API void feed(const graph::Operator& op, Operands& inputs, std::size_t port, Operand value);

/// `evaluate`, after attributes that name input ports have become inputs and weak inputs have been given
/// dtypes. With 0 `outputs` it gives those that are not optional.
TENSORKILN_API Operands call_operator(graph::Operator op, Operands inputs, int outputs, bool traced = false);

}  // namespace tensorkiln::array
