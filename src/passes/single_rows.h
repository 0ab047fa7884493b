// Products that turn out to have one row, as attention has when a model decodes token by token.
#pragma once

#include "passes/row_groups.h"

namespace tensorkiln::passes {

/// Packing an operand at run time costs several times a product with one row. Where the number of rows is a
/// symbol, this gives the product's group a shortcut for when it is 1, which reads the operand where it is,
/// and the packing a shortcut that does nothing.
void add_single_row_shortcuts(std::span<Unit> units);

}  // namespace tensorkiln::passes
