#pragma once

#include "ir/module.h"
#include "target/target.h"

namespace tensorkiln::passes {

/// Adds stages that rearrange operands into the order that the templates read them in:
/// - the column operand of each contraction into panels (see `schedule::Panels`);
/// - its row operand, if that is not already contiguous along the reduction, and of the product's dtype;
/// - any other constant that is strided along the axis that its reader's vectors will lie along.
///
/// Packing a weight is a stage with constant inputs, so folding does it once. Run it after `choose_layouts`.
void pack_operands(Module& module, const Target& target);

/// `e` with each index that is in panels, as `width*(n // width) + n % width` is, put together again.
PrimExpr rejoin_indices(const PrimExpr& e);

/// What a read of a packing stage's tensor stands for, with the column put together again from its panel.
PrimExpr unpack(const schedule::Stage& packing, const PrimExpr& read);

}  // namespace tensorkiln::passes
