#include "frontends/array/evaluate.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "lower/lower.h"
#include "ops/custom.h"

namespace tensorkiln::array {
namespace {

/// Enough for the pads of a tensor of the highest rank.
constexpr std::int64_t most_parameters = 64;

/// What to fix of an input that may be a list of parameters, such as axes, and of any other.
struct Specialisation {
  Fixed parameters, data;
};

/// From the most general kernel to the least.
constexpr auto specialisations = std::to_array<Specialisation>({{Fixed::nothing, Fixed::nothing},
                                                                {Fixed::shape, Fixed::nothing},
                                                                {Fixed::values, Fixed::nothing},
                                                                {Fixed::shape, Fixed::shape},
                                                                {Fixed::values, Fixed::shape}});

std::vector<Fixed> fixed_by(Specialisation level, const graph::Operator& op,
                            std::span<const Operand> inputs) {
  // Only a built-in operator asks for its inputs' values.
  const bool has_parameters = op.definition->source == graph::Definition::Source::built_in;
  std::vector<Fixed> fixed;
  for (const Operand& input : inputs) {
    const bool small = has_parameters && input.defined() && input.tensor().ndim() <= 1 &&
                       input.tensor().numel() <= most_parameters;
    fixed.push_back(small && input.is_weak()                          ? Fixed::values
                    : small && (!fixed.empty() || inputs.size() == 1) ? level.parameters
                                                                      : level.data);
  }
  return fixed;
}

std::vector<Tensor> compute(const graph::Operator& op, std::span<const Operand> operands,
                            std::size_t outputs) {
  std::vector<Tensor> inputs;
  for (const Operand& operand : operands) inputs.push_back(operand.tensor());
  if (const CustomOperator* custom = ops::custom_operator_of(*op.definition)) {
    std::vector<Tensor> results = custom->call(inputs, op.attributes);
    if (results.size() < outputs)
      fail(ErrorKind::value, "{}: it gives {} outputs, not {}", custom->type, results.size(), outputs);
    if (outputs != 0) results.resize(outputs);
    for (Tensor& result : results) result = result.to(device_of(operands));
    return results;
  }
  bool misfits = false;
  for (const Specialisation level : std::span(specialisations).first(specialisations.size() - 1)) {
    if (misfits && level.data == Fixed::nothing) continue;
    try {
      if (auto results = try_kernel({op, inputs, fixed_by(level, op, operands), outputs})) return *results;
    } catch (const Error& error) {
      // A general kernel may have assumed that a rare size does not occur.
      if (error.kind() != ErrorKind::value && error.kind() != ErrorKind::unsupported) throw;
      misfits = true;
    }
  }
  return run_kernel({op, inputs, fixed_by(specialisations.back(), op, operands), outputs});
}

}  // namespace

Operands evaluate(const graph::Operator& op, std::span<const Operand> inputs, std::size_t outputs,
                  bool traced) {
  if (traced || any_traced(inputs)) {
    return trace(inputs, [&](const graph::Tensors& tensors, graph::ShapeEnv& sizes) {
      return graph::apply_operator(op, tensors, outputs, sizes);
    });
  }
  const std::vector<Tensor> results = compute(op, inputs, outputs);
  return {results.begin(), results.end()};
}

}  // namespace tensorkiln::array
