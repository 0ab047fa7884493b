// Operators that extensions define in C++.
#pragma once

#include "core/custom_operator.h"
#include "graph/definition.h"

namespace tensorkiln::ops {

graph::Definition definition_of(const CustomOperator& op);
/// What a definition was made from, or null.
const CustomOperator* custom_operator_of(const graph::Definition& definition);
/// How many outputs the shape function gives for such inputs.
std::size_t count_outputs(const CustomOperator& op, const std::vector<TensorDesc>& inputs,
                          const Attributes& attributes);

}  // namespace tensorkiln::ops
