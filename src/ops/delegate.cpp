#include "ops/delegate.h"

#include <limits>

#include "ops/registry.h"

namespace tensorkiln::ops {

Tensors delegate_all(Call& call, const std::string& type, Tensors inputs, Attributes attributes) {
  constexpr int newest = std::numeric_limits<int>::max();
  graph::Operator op{.definition = registry().find("", type, newest),
                     .version = newest,
                     .attributes = std::move(attributes)};
  TK_ASSERT(op.definition->compute != nullptr);
  for (const graph::Port& port : op.definition->outputs) op.outputs.push_back({.name = port.name});
  Call inner(op, std::move(inputs), call.shape_env, call.scope);
  return op.definition->compute(inner);
}

Tensors inputs_at(const Call& call, std::initializer_list<std::size_t> positions) {
  Tensors inputs;
  for (const std::size_t i : positions) inputs.push_back(call.optional_input(i));
  return inputs;
}

}  // namespace tensorkiln::ops
