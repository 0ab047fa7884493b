// The scalar operations as C expressions, with the meanings that expr/scalar.h gives them.
//
// Operands are names, literals or in parentheses, and cost nothing to repeat. A result is to be assigned to a
// variable of its type.
#pragma once

#include <span>

#include "codegen/source/writer.h"
#include "expr/scalar.h"

namespace tensorkiln::codegen::source {

/// It can be an operand.
std::string spell_constant(Writer& w, expr::Scalar value);
/// An operation from `Op::neg` on, of operands that have `dtype`.
std::string spell_arithmetic(Writer& w, expr::Op op, DType dtype, std::span<const std::string> x);
/// Neither type is narrow, unless `converts_half` holds for them.
std::string spell_cast(Writer& w, DType from, DType to, const std::string& x);
std::string spell_bitcast(Writer& w, DType from, DType to, const std::string& x);

/// Whether the dialect has an instruction for this cast to or from float16.
bool converts_half(const Dialect& dialect, DType from, DType to);

}  // namespace tensorkiln::codegen::source
