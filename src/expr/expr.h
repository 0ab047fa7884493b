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
#include <variant>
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

/// A handle to a `TensorNode`. Copies are the same tensor.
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
  /// `constant`: the bits. `parameter`: its position. `reduce`: which of the results this node is. `dot`: its
  /// type. A math function, within an expansion: whether it is left to the C library.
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

/// On a tensor of quantised weights: leave for a product with them to round its other operand, the
/// activations, to 8 bits.
struct ActivationRanges {
  enum class Kind : std::uint8_t {
    rows,    ///< Each run measures a range for each row or, under a sliding window, for each sample.
    blocks,  ///< The same for each block of terms: those that share the first two indices of the weights.
    fixed,   ///< From `low` to `high`.
  };
  Kind kind;
  float low = 0, high = 0;
};

struct TensorNode {
  /// Memory with no definition of its own, such as a stage's: the stage has the formula.
  struct Bare {};
  /// An input of a function, or a state of a loop.
  struct Placeholder {};
  struct Data {
    tensorkiln::Tensor value;  ///< Contiguous.
  };
  struct Computed {
    std::vector<Dim> axes;  ///< One variable for each axis,
    PrimExpr body;          ///< and the element at those indices.
    /// If it is small and its elements are formulas of symbols alone, those formulas.
    Exprs elements{};
    std::optional<ActivationRanges> activation_ranges{};
    PrimExpr stand_in{};  ///< See `differentiated_as`.
  };
  struct Output {
    std::shared_ptr<const Operation> operation;
    std::size_t position;
  };
  /// The bytes of another tensor, in a different dtype or shape. Only passes make these.
  struct View {
    Tensor memory_of;
  };
  /// A sequence or an optional, while a graph is lowered. It has no elements.
  using Aggregate = std::shared_ptr<const graph::Aggregate>;

  std::string name;
  /// The graph node that made it; see `OriginScope`.
  std::string origin;
  DType dtype;
  Shape shape;
  /// Whether it depends on no placeholder and no symbol, so that it can be computed once.
  bool is_constant = false;
  std::variant<Bare, Placeholder, Data, Computed, Output, View, Aggregate> kind{};
  /// Greater than that of every tensor made before it.
  std::uint64_t serial = 0;

  bool is_placeholder() const { return std::holds_alternative<Placeholder>(kind); }
  bool is_data() const { return std::holds_alternative<Data>(kind); }
  bool is_computed() const { return std::holds_alternative<Computed>(kind); }
  bool is_view() const { return std::holds_alternative<View>(kind); }

  // Each of these throws for another kind,
  const std::vector<Dim>& axes() const { return std::get<Computed>(kind).axes; }
  const PrimExpr& body() const { return std::get<Computed>(kind).body; }
  const PrimExpr& formula_to_differentiate() const {
    const PrimExpr& other = std::get<Computed>(kind).stand_in;
    return other.defined() ? other : body();
  }
  const Output& output() const { return std::get<Output>(kind); }

  // and these are undefined, null or empty.
  tensorkiln::Tensor data() const { return is_data() ? std::get<Data>(kind).value : tensorkiln::Tensor(); }
  Tensor memory_of() const { return is_view() ? std::get<View>(kind).memory_of : Tensor(); }
  const Operation* operation() const {
    return std::holds_alternative<Output>(kind) ? output().operation.get() : nullptr;
  }
  const graph::Aggregate* aggregate() const {
    return std::holds_alternative<Aggregate>(kind) ? std::get<Aggregate>(kind).get() : nullptr;
  }
  std::optional<ActivationRanges> activation_ranges() const {
    return is_computed() ? std::get<Computed>(kind).activation_ranges : std::nullopt;
  }
  PrimExpr stand_in() const { return is_computed() ? std::get<Computed>(kind).stand_in : PrimExpr(); }
  std::span<const PrimExpr> elements() const {
    return is_computed() ? std::get<Computed>(kind).elements : std::span<const PrimExpr>();
  }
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
/// It gets a new serial number, unless one is given.
Tensor make_tensor(TensorNode node, std::uint64_t serial = 0);

std::optional<Scalar> as_constant(const PrimExpr& e);
/// Whether it is the constant 0, of either sign.
bool is_zero(const PrimExpr& e);
/// The Dim of an `index` node, or null.
const Dim* as_index(const PrimExpr& e);

}  // namespace tensorkiln::expr
