// Operators that extensions define in C++.
#pragma once

#include "graph/definition.h"
#include "kernels/custom_operator.h"

namespace tensorkiln::ops {

graph::Definition definition_of(const CustomOperator& op);
/// The extension's operator behind a definition, or null.
const CustomOperator* custom_operator_of(const graph::Definition& definition);

}  // namespace tensorkiln::ops
