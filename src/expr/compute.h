// Building tensors.
#pragma once

#include <string_view>

#include "expr/expr.h"
#include "symbolic/lists.h"

namespace tensorkiln::expr {

inline constexpr int max_rank = 32;

Tensor placeholder(Shape shape, DType dtype, std::string name);
/// Shares `data` if it is contiguous. It may be unaligned.
Tensor constant(const tensorkiln::Tensor& data, std::string name);

/// The indices of an element. An axis of extent 1 has the index 0.
using Indices = std::vector<Dim>;

/// The tensor whose element at each index is `element(index)`.
Tensor compute(Shape shape, FunctionRef<PrimExpr(const Indices&)> element, std::string name = "t");
/// The same from its parts: one variable for each axis, and the element in terms of them.
Tensor compute_over(std::vector<Dim> axes, const PrimExpr& body, std::string name);
/// The same, over new variables in the place of `axes`.
Tensor over(const std::vector<Dim>& axes, const PrimExpr& body, const std::string& name);
/// A copy of a computed tensor of weights, with that leave.
Tensor with_activation_ranges(const Tensor& weights, ActivationRanges ranges);
/// A copy of a computed tensor whose gradient is that of a *stand-in*: another formula of the same axes.
/// That may settle a kink, leave out a scaling, or be a constant where the results that matter do not depend
/// on the tensor.
Tensor differentiated_as(const Tensor& tensor, const PrimExpr& formula);
/// The same, with the formula of a computed tensor of the same shape.
Tensor differentiated_as(const Tensor& tensor, const Tensor& other);
/// `make` of a computed tensor's formula. If the tensor is differentiated as another, so is the result.
Tensor remade(const Tensor& tensor, FunctionRef<Tensor(const PrimExpr& formula)> make);
Tensor filled(Shape shape, const PrimExpr& value);
/// A tensor of the given shape that holds these values, in row-major order.
Tensor from_elements(Shape shape, const Exprs& values, DType dtype, std::string name = "t");

/// An element of a concatenation: `element(k)` for the piece k in which `position` falls, found by bisection.
/// `starts` has where each piece begins, and the first of them has the number `first`.
PrimExpr by_piece(const Dim& position, std::span<const Dim> starts,
                  FunctionRef<PrimExpr(std::size_t)> element, std::size_t first = 0);

/// `tensor(indices)` for int64 indices that are known to be in range, or to have been checked.
PrimExpr make_read(const Tensor& tensor, Exprs indices);

/// The elements of a constant, or of a small tensor computed from constants and symbols alone: such as what
/// `Shape`, `Gather` and `Concat` give. Empty if they depend on data, or if there are more than `limit`.
std::optional<Exprs> known_elements(const Tensor& tensor, std::int64_t limit = 4096);
/// An integer or bool expression as a Dim, if it is one. A bool is 0 or 1.
std::optional<Dim> try_dim(const PrimExpr& e);

/// While one lives, the tensors and index checks made on this thread are attributed to `origin`: the name of
/// a graph node, which errors, `explain` and profiles then show.
class OriginScope {
 public:
  explicit OriginScope(std::string origin);
  ~OriginScope();
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;

  static const std::string& current();

 private:
  std::string outer_;
};

/// While one lives, the tensors made on this thread belong to the body of a branch or a loop, which may never
/// run. One whose checks may fail then does not count as a constant, since folding it would raise its error
/// at compile time.
class ConditionalScope {
 public:
  ConditionalScope();
  ~ConditionalScope();
  ConditionalScope(const ConditionalScope&) = delete;
  ConditionalScope& operator=(const ConditionalScope&) = delete;

  static bool is_open();
};

/// Whether `e` has a check that is not known to pass.
bool may_fail(const PrimExpr& e);

}  // namespace tensorkiln::expr
