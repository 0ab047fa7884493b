// What the files of this folder share.
#pragma once

#include "autodiff/gradient.h"
#include "expr/compute.h"
#include "expr/products.h"

namespace tensorkiln::autodiff {

using expr::Exprs;
using expr::Indices;
using expr::Op;
using expr::over;
using expr::PrimExpr;
using Axes = std::vector<Dim>;

/// Whether a tensor depends on one that is being differentiated by.
using IsActive = FunctionRef<bool(const expr::Tensor&)>;

/// The adjoint of a scalar. It is 0 unless `guard` holds, and only then may `value` be computed.
struct Guarded {
  PrimExpr value, guard;

  PrimExpr or_zero() const;
};

/// The adjoint of one `read` node, at each value of some variables.
struct ReadAdjoint {
  PrimExpr read;
  Guarded adjoint;
  /// If defined, an equal value for a later gradient to differentiate.
  PrimExpr stand_in{};
};

PrimExpr always();
/// `second` is computed only if `first` holds, where that matters.
PrimExpr and_then(const PrimExpr& first, const PrimExpr& second);
expr::Tensor zeros_like(const expr::Tensor& tensor);
/// Throws. It names the current origin too.
[[noreturn]] void refuse(std::string_view what);

// derivatives.cpp

/// Whether a small change in an active tensor may change the formula.
bool varies(const PrimExpr& formula, IsActive is_active);
/// The chain rule, from formulas that have no reduction to their reads of active tensors.
std::vector<ReadAdjoint> to_reads(const Exprs& formulas, std::span<const Guarded> adjoints,
                                  IsActive is_active);
/// The derivative of a function of one operand, from that operand and the function's value.
PrimExpr derivative(Op op, const PrimExpr& x, const PrimExpr& y);

// reductions.cpp

/// `formula` with each reduction inside it read from a new tensor, which is appended to `made`.
PrimExpr isolate_reductions(const PrimExpr& formula, const Axes& in_scope, Tensors& made);
/// Whether a term is the first extreme of a minimum or a maximum, among those for which `counts` holds.
PrimExpr is_first_extreme(const Axes& outer, const PrimExpr& reduce, const PrimExpr& counts);
/// For a tensor that is a reduction, with none inside it: the adjoints of the reads in its sources. They are
/// over the tensor's axes and the reduction's.
std::vector<ReadAdjoint> through_reduction(const expr::Tensor& result, const PrimExpr& reduce,
                                           const PrimExpr& adjoint, IsActive is_active);

// products.cpp

/// `g` times the derivative, by one factor, of the product of `source` over the `reduced` variables. `g` is
/// real, and a formula of the `outer` ones. The first way is quick, and the second can be differentiated.
PrimExpr others_by_quotient(const PrimExpr& source, const PrimExpr& g, const Axes& outer,
                            const Axes& reduced);
PrimExpr others_by_kernel(const PrimExpr& source, const PrimExpr& g, const Axes& outer, const Axes& reduced);
Adjoints through_running_products(const expr::RunningProducts& products, const expr::Tensor& adjoint);
/// `targets` has, for each update, the row-major position in `data` that it multiplies.
Adjoints through_scattered_product(const expr::Tensor& data, const expr::Tensor& updates,
                                   const expr::Tensor& targets, const expr::Tensor& adjoint);

// ragged.cpp

/// If the length of a reduction is data: an equal tensor over `outer`, whose gradient costs only each row's
/// own terms. Otherwise it is undefined.
expr::Tensor without_padding(const Axes& outer, const PrimExpr& reduce, IsActive is_active,
                             const SizeOf& size_of);

// transpose.cpp

/// The adjoint of the tensor that is read: each element has the sum over the `variables` that read it.
expr::Tensor transpose(const ReadAdjoint& term, const Axes& variables);

// operations.cpp

/// `adjoints` has one for each of the `outputs` of a precompiled kernel, or an undefined tensor.
Adjoints through_call(const Tensors& outputs, const Tensors& adjoints);

// loops.cpp

/// The same for a loop.
Adjoints through_loop(const Tensors& outputs, const Tensors& adjoints, IsActive is_active);

}  // namespace tensorkiln::autodiff
