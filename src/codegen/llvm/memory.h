// Loads and stores, scalar or vector, that touch no element of an inactive lane.
#pragma once

#include "codegen/llvm/ir.h"

namespace tensorkiln::codegen {

/// Where a vector's elements are.
struct Access {
  DType dtype;
  Value address;  ///< Of the first of consecutive elements; or a vector, with one address for each lane.
  int lanes = 0;  ///< 0 for a single element.
  Value mask = nullptr;   ///< Null if every lane is active.
  bool constant = false;  ///< Whether the memory stays the same throughout the kernel.
};

/// Inactive lanes read as zero. No alignment is assumed.
Value emit_load(const Ir& ir, const Access& access);
void emit_store(const Ir& ir, const Access& access, Value value);

}  // namespace tensorkiln::codegen
