// Scalar expressions and the tensors that they define.
//
// Expressions are immutable and interned: two that have the same structure are the same node, so comparing
// and hashing are by address, and a common subexpression is shared wherever it arises. The functions that
// build them, in expr/build.h, simplify as they go.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "expr/scalar.h"
#include "symbolic/symbolic.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln::graph {
struct Aggregate;
}  // namespace tensorkiln::graph

namespace tensorkiln::expr {

struct ExprNode;
struct Operation;
struct TensorNode;

/// Deeper expressions are refused, which bounds the stack of everything that walks one.
inline constexpr int max_expression_depth = 1000;

class PrimExpr {
 public:
  PrimExpr() = default;
  explicit PrimExpr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}
  PrimExpr(const Dim& index);
  /// A number is an int64 or a float64, and takes the dtype of the other operand of an operation.
  template <std::integral T>
  PrimExpr(T value) : PrimExpr(Dim(value)) {}
  PrimExpr(double value);

  bool defined() const { return node_ != nullptr; }
  const ExprNode* get() const { return node_.get(); }
  const ExprNode* operator->() const { return node_.get(); }
  bool same_as(const PrimExpr& other) const { return node_ == other.node_; }

  Op op() const;
  DType dtype() const;
  const PrimExpr& arg(std::size_t i) const;

 private:
  std::shared_ptr<const ExprNode> node_;
};

using Exprs = std::vector<PrimExpr>;

/// A placeholder, a constant, a computed tensor or the output of an operation. Copies are the same tensor.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(std::shared_ptr<const TensorNode> node) : node_(std::move(node)) {}

  bool defined() const { return node_ != nullptr; }
  const TensorNode* get() const { return node_.get(); }
  const TensorNode* operator->() const { return node_.get(); }
  bool operator==(const Tensor&) const = default;

  const Shape& shape() const;
  DType dtype() const;
  int rank() const { return static_cast<int>(shape().size()); }
  /// Dtype and shape, as in "f32[batch, 64]".
  std::string type_str() const;

  /// Reads an element. An index that depends on data is checked at run time. Keeping any other index in
  /// range, with `if_then_else` if need be, is the caller's duty.
  PrimExpr operator()(std::span<const PrimExpr> indices) const;
  PrimExpr operator()(std::span<const Dim> indices) const;
  template <std::convertible_to<PrimExpr>... Index>
  PrimExpr operator()(const Index&... indices) const {
    return (*this)(Exprs{PrimExpr(indices)...});
  }

 private:
  std::shared_ptr<const TensorNode> node_;
};

struct ExprNode {
  Op op;
  DType dtype;
  Exprs args;
  /// `constant`: the bits. `parameter`: its position. `reduce`: which of the results this node is.
  std::uint64_t bits = 0;
  Dim index;              ///< `index`.
  Tensor tensor;          ///< `read`.
  std::vector<Dim> axes;  ///< `reduce`.
  std::string label;      ///< A check: what is being indexed, or the divisor, for the error.

  // Derived from the above.
  std::uint64_t hash = 0;
  std::uint64_t leaves = 0;  ///< The union of `leaf_filter` over the Dims below.
  int depth = 1;
  bool has_read = false;
  bool has_reduce = false;
};

struct TensorNode {
  std::string name;
  /// The graph node that made it; see `OriginScope`.
  std::string origin;
  DType dtype;
  Shape shape;

  tensorkiln::Tensor data;  ///< A constant's elements, contiguous.
  std::vector<Dim> axes;    ///< A computed tensor has one variable for each axis,
  PrimExpr body;            ///< and this element at those indices.

  std::shared_ptr<const Operation> operation;  ///< If it is the output of one,
  std::size_t output = 0;                      ///< which output.
  /// If it stands for a sequence or an optional while a graph is lowered. It has no elements then.
  std::shared_ptr<const graph::Aggregate> aggregate;

  /// Greater than that of every tensor made before it.
  std::uint64_t serial = 0;
  /// Whether it depends on no placeholder and no symbol, so that it can be computed once.
  bool is_constant = false;
  /// For a small computed tensor whose elements are formulas of symbols alone, those formulas.
  Exprs elements;

  /// For a tensor that a pass makes to see the bytes of another as a different dtype, that other.
  Tensor memory_of;

  bool is_computed() const { return body.defined(); }
  bool is_placeholder() const { return !body.defined() && !data.defined() && !operation; }
};

inline Op PrimExpr::op() const { return node_->op; }
inline DType PrimExpr::dtype() const { return node_->dtype; }
inline const PrimExpr& PrimExpr::arg(std::size_t i) const { return node_->args[i]; }
inline const Shape& Tensor::shape() const { return node_->shape; }
inline DType Tensor::dtype() const { return node_->dtype; }

/// The parts of a `reduce` node, which folds a tuple of n values over its axes in an unspecified order.
struct Reduction {
  explicit Reduction(const PrimExpr& node);

  std::span<const Dim> axes;
  std::span<const PrimExpr> sources;
  std::span<const PrimExpr> identities;
  /// The folded tuple, from parameters 0 to n - 1 (the tuple so far) and n to 2n - 1 (the next one).
  std::span<const PrimExpr> combined;

  /// Whether it is one value folded with `op`.
  bool is_fold(Op op) const;
  /// `combined`, applied.
  Exprs combine(std::span<const PrimExpr> so_far, std::span<const PrimExpr> next) const;
};

/// The node with these fields, not checked and not simplified.
PrimExpr intern(ExprNode node);
Tensor make_tensor(TensorNode node);

std::optional<Scalar> as_constant(const PrimExpr& e);
/// The Dim of an `index` node, or null.
const Dim* as_index(const PrimExpr& e);

}  // namespace tensorkiln::expr
