#include "api/array/operands.h"

#include <algorithm>

#include "api/te/handles.h"
#include "ops/common.h"

namespace tensorkiln::array {

DType dtype_of_operand(const Operand& operand) {
  return operand.is_traced() ? operand.traced().dtype() : operand.tensor().dtype();
}

Shape shape_of(const Operand& operand) {
  if (operand.is_traced()) return api::unwrap(operand.traced()).shape();
  return {operand.tensor().shape().begin(), operand.tensor().shape().end()};
}

int rank_of(const Operand& operand) {
  return operand.is_traced() ? operand.traced().ndim() : operand.tensor().ndim();
}

bool any_traced(std::span<const Operand> operands) {
  return std::ranges::any_of(operands, &Operand::is_traced);
}

Operand cast(const Operand& operand, DType dtype) {
  if (!operand.is_traced()) return operand.tensor().to(dtype);
  return trace(std::span(&operand, 1), [&](const graph::Tensors& x, graph::Sizes&) {
    return graph::Tensors{ops::cast_to(dtype, x[0])};
  })[0];
}

Operands trace(std::span<const Operand> operands,
               FunctionRef<graph::Tensors(const graph::Tensors&, graph::Sizes&)> lower) {
  te::Tensors inputs;
  for (const Operand& operand : operands)
    inputs.push_back(operand.tensor().defined() ? te::constant(operand.tensor()) : operand.traced());
  const te::Tensors results = api::lower_with(inputs, lower);
  return {results.begin(), results.end()};
}

}  // namespace tensorkiln::array
