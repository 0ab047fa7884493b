// One use of an operator's definition: computed now, or traced.
#pragma once

#include "frontends/array/kernel_cache.h"
#include "frontends/array/operands.h"

namespace tensorkiln::array {

/// The first `outputs` outputs of `op`, whose own ports are ignored, or with 0 all that it gives. They are
/// traced if any input is, or if `traced`. An undefined input is left out, and a weak one is a constant.
///
/// Otherwise the kernel is compiled for any sizes, unless the definition needs to know them, or the values of
/// its small inputs. Kernels are cached by the definition's identity.
TENSORKILN_API Operands evaluate(const graph::Operator& op, std::span<const Operand> inputs,
                                 std::size_t outputs, bool traced = false);

}  // namespace tensorkiln::array
