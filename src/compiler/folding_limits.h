// A few bytes of a model can describe constants of any size, and compiling it computes them.
#pragma once

#include "compiler/pipeline.h"

namespace tensorkiln::compiler {

/// Throws if computing the constant block would take memory or time out of all proportion to the
/// `weight_bytes` that it starts from.
void check_folding_limits(const ir::Module& folded, std::int64_t weight_bytes);

}  // namespace tensorkiln::compiler
