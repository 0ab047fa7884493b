// The arithmetic operations as LLVM instructions, with the meanings of expr/scalar.h: none traps or gives
// poison.
#pragma once

#include "codegen/llvm/ir.h"
#include "expr/dot.h"

namespace tensorkiln::codegen {

/// An operation from `Op::neg` on, over operands of `dtype`, which may mix scalars and vectors.
Value emit_arithmetic(const Ir& ir, expr::Op op, DType dtype, std::vector<Value> operands);

/// The target's instruction for a whole vector of such dot products, or null.
const Dot* instruction_for(const Target& target, const expr::DotType& type);
/// The operands are those of `Op::dot`, and the target has an instruction for it.
Value emit_dot(const Ir& ir, const Target& target, const expr::DotType& type, std::vector<Value> operands);

/// Neither type is a narrow float.
Value emit_cast(const Ir& ir, DType from, DType to, Value value);

constexpr bool is_half_conversion(DType from, DType to) {
  return (from == DType::float16 && to == DType::float32) || (from == DType::float32 && to == DType::float16);
}
/// Such a cast, for a target that has an instruction for it.
Value emit_half_conversion(const Ir& ir, DType to, Value value);

}  // namespace tensorkiln::codegen
