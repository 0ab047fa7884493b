#pragma once

#include "ir/module.h"

namespace tensorkiln::passes {

/// Chooses the order in which each stage's axes are stored, and drops axes of extent 1.
///
/// A contraction puts its columns innermost, which for a convolution is channels-last. Every other stage
/// follows its largest operand, so a layout carries through a network. Inputs, constants and results keep
/// their order; a result that a reduction would rather write in another gets a transposing copy.
void choose_layouts(Module& module);

}  // namespace tensorkiln::passes
