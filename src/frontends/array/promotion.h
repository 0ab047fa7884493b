// Which dtype an operation on mixed operands works in.
//
// The array API standard decides where it speaks, and NumPy 2 elsewhere.
#pragma once

#include "frontends/array/operands.h"

namespace tensorkiln::array {

/// The promoted dtype of those that are defined. Weak ones count only if they are of a higher kind.
TENSORKILN_API DType promote(std::span<const Operand> operands);
DType promote(const graph::Tensors& tensors);

constexpr DType unchanged(DType dtype) { return dtype; }
/// For `exp` and the like: the narrowest float that holds an integer dtype.
DType for_functions(DType dtype);
/// For quotients and means: float64 for every integer dtype.
DType for_quotients(DType dtype);
/// For sums and products: an integer dtype widens to 64 bits.
DType for_sums(DType dtype);

/// NumPy's "same_kind" rule.
bool keeps_kind(DType from, DType to);

/// Whether a weak integer is a value of `dtype`. True for every other operand or kind of dtype.
bool fits(const Operand& operand, DType dtype);
/// Gives each weak operand that dtype. An integer that does not fit is an overflow Error.
void settle(std::span<Operand> operands, DType dtype);
/// The same with their promoted dtype, but an integer outside its range stays as it is: it is still greater
/// or less than any element.
void settle_for_comparison(std::span<Operand> operands);

}  // namespace tensorkiln::array
