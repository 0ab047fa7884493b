#include "frontends/array/operands.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "frontends/te/handles.h"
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

Device device_of(std::span<const Operand> operands) {
  std::optional<Device> common;
  for (const Operand& operand : operands) {
    if (!operand.tensor().defined()) continue;
    const Device device = operand.tensor().device();
    if (device.is_cpu() && (operand.is_weak() || operand.tensor().ndim() == 0)) continue;
    if (common.value_or(device) != device && !any_traced(operands)) {
      fail(ErrorKind::value, "the operands are on different devices, {} and {}; move one with .to(\"{}\")",
           common->str(), device.str(), (device.is_cpu() ? *common : device).str());
    }
    common = device;
  }
  return common.value_or(Device());
}

Operand cast(const Operand& operand, DType dtype) {
  if (!operand.is_traced()) return operand.tensor().to(dtype);
  return trace(std::span(&operand, 1), [&](const graph::Tensors& x, graph::ShapeEnv&) {
    return graph::Tensors{ops::cast_to(dtype, x[0])};
  })[0];
}

Operand relying_on(const Operand& result, Operands sizes) {
  if (!result.is_traced() || sizes.empty()) return result;
  sizes.insert(sizes.begin(), result);
  return trace(sizes, [](const graph::Tensors& x, graph::ShapeEnv&) { return graph::Tensors{x[0]}; })[0];
}

Operands trace(std::span<const Operand> operands,
               FunctionRef<graph::Tensors(const graph::Tensors&, graph::ShapeEnv&)> lower) {
  te::Tensors inputs;
  for (const Operand& operand : operands)
    inputs.push_back(operand.tensor().defined() ? te::constant(operand.tensor()) : operand.traced());
  const te::Tensors results = api::lower_with(inputs, lower);
  return {results.begin(), results.end()};
}

}  // namespace tensorkiln::array
