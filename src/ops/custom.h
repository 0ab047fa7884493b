// Operators that extensions define in C++.
#pragma once

#include "core/custom_operator.h"
#include "graph/definition.h"

namespace tensorkiln::ops {

graph::Definition definition_of(const CustomOperator& op);

}  // namespace tensorkiln::ops
