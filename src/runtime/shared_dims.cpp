#include "runtime/shared_dims.h"

#include <optional>
#include <unordered_map>

#include "runtime/ports.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::runtime {

std::vector<SharedDim> ties_of(const Plan& plan) {
  std::vector<SharedDim> ties;
  std::unordered_map<Dim, SharedDim::Axis, DimHash> first_uses;
  for (std::size_t port = 0; port < plan.inputs.size(); ++port) {
    const Shape& shape = plan.inputs[port].desc.shape;
    for (std::size_t index = 0; index < shape.size(); ++index) {
      if (shape[index].is_constant()) continue;
      const auto [first, is_new] = first_uses.emplace(shape[index], SharedDim::Axis{port, index});
      if (!is_new) ties.push_back({first->second, {port, index}});
    }
  }
  return ties;
}

const SharedDim* find_broken(std::span<const SharedDim> ties, const Plan& plan,
                             std::span<const Tensor> inputs) {
  const auto size_at = [&](SharedDim::Axis axis) -> std::optional<std::int64_t> {
    const Tensor& input = chosen_input(plan, inputs, axis.port);
    if (input.shape().size() != plan.inputs[axis.port].desc.shape.size()) return std::nullopt;
    return input.shape()[axis.index];
  };
  for (const SharedDim& tie : ties) {
    const auto first = size_at(tie.first), later = size_at(tie.later);
    if (first && later && first != later) return &tie;
  }
  return nullptr;
}

}  // namespace tensorkiln::runtime
