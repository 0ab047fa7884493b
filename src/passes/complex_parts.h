// Complex tensors as real ones.
#pragma once

#include "ir/module.h"

namespace tensorkiln::passes {

/// Leaves no complex expression. Each complex tensor becomes two stages, one for each part, so that a complex
/// matrix product is four real ones. Inputs, constants and results keep their parts interleaved.
void split_complex(Module& module);

}  // namespace tensorkiln::passes
