// A kernel's loop nest as an LLVM function.
#pragma once

#include "codegen/llvm/ir.h"
#include "schedule/loop_ir.h"
#include "target/target.h"

namespace tensorkiln::codegen {

/// Adds the module's one function, which has the signature of runtime::Kernel.
Value emit_kernel(Ir& ir, const schedule::LoopNest& kernel, const Target& target);

}  // namespace tensorkiln::codegen
