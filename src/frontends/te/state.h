// What the handles of tensorkiln/te.h hold.
#pragma once

#include "frontends/te/handles.h"
#include "frontends/te/needs.h"

namespace tensorkiln::te::detail {

/// An operand's priority in type promotion, from weak to strong.
enum class Typing : std::uint8_t {
  number,  ///< A literal, or a float made of literals and sizes. Held as an int64, a float64 or a complex128.
  index,   ///< Arithmetic on sizes and indices. It is held as an int64, but mixes as TVM's int32 does.
  fixed,
};

/// The range of a reduction. Its index is an offset plus `variable`.
struct Axis {
  Dim variable;
  /// Which values of `variable` count, where the bounds depend on another index.
  expr::PrimExpr condition;
};

struct ExprState {
  expr::PrimExpr value;
  Typing typing = Typing::fixed;
  api::Needs needs;
  /// For the result of `reduce_axis`.
  std::optional<Axis> axis;
  /// For a read that still lacks some indices, and so has no value.
  Tensor tensor;
  Exprs indices;
};

struct TensorState {
  expr::Tensor value;
  api::Needs needs;
  /// For the result of an operator, the name of a tensor that went into it and that the user will know.
  std::string made_from;
};

struct Access {
  static PrimExpr make(ExprState state);
  static Tensor make(TensorState state);
  /// Null for an undefined handle.
  static const ExprState* get(const PrimExpr& e) { return e.state_.get(); }
  static const TensorState* get(const Tensor& tensor) { return tensor.state_.get(); }
};

/// Both throw unless the handle has a value.
const ExprState& state_of(const PrimExpr& e);
const TensorState& state_of(const Tensor& tensor);

api::Needs needs_of(std::span<const PrimExpr> operands);
/// An expression made from `operands`.
PrimExpr derive(expr::PrimExpr value, std::span<const PrimExpr> operands, Typing typing = Typing::fixed);
/// The value of `e`, with a weak number in its default dtype: int32, float32 or complex64.
expr::PrimExpr settled(const PrimExpr& e);

/// The origin of a tensor with this name: the operator being lowered, or else the tensor itself.
std::string origin_for(const std::string& name);

/// The function from `inputs` to `outputs` as they stand, with no name changed.
expr::Function collect(std::span<const Tensor> inputs, std::span<const Tensor> outputs);

/// A graph with one operator, which computes such a function. Its ports and symbols have distinct names, each
/// dimension of an input is an integer or one name, and large constants are the graph's.
graph::Graph graph_of(expr::Function given);

}  // namespace tensorkiln::te::detail
