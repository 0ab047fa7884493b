// Operands of array functions, which have data or are traced.
#pragma once

#include "graph/definition.h"
#include "lower/shape_env.h"
#include "tensorkiln/operand.h"

namespace tensorkiln::array {

using Operands = std::vector<Operand>;

TENSORKILN_API DType dtype_of_operand(const Operand& operand);
Shape shape_of(const Operand& operand);
int rank_of(const Operand& operand);
TENSORKILN_API bool any_traced(std::span<const Operand> operands);

/// Where an operation on these operands runs. Numbers and scalars on the CPU go wherever the others are; for
/// any other mixture, the ValueError says which to move.
TENSORKILN_API Device device_of(std::span<const Operand> operands);

/// As `Tensor::to` casts. The result is not weak.
TENSORKILN_API Operand cast(const Operand& operand, DType dtype);

/// `result`, which if it is traced then also relies on all that `sizes` do. A bare `Dim` does not say where
/// its symbols come from, and some are read from data.
TENSORKILN_API Operand relying_on(const Operand& result, Operands sizes);

/// The traced tensors that `lower` makes from the operands. Those with data are copied into constants.
Operands trace(std::span<const Operand> operands,
               FunctionRef<graph::Tensors(const graph::Tensors&, graph::ShapeEnv&)> lower);

}  // namespace tensorkiln::array
