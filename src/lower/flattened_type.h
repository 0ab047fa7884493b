// Passing any value out of a branch or around a loop, where only tensors of fixed ranks can go.
#pragma once

#include "lower/aggregate.h"

namespace tensorkiln::graph {

/// A way to hold a value in some tensors.
struct FlattenedType {
  enum class Kind { nothing, tensor, list, stack, ragged };

  explicit FlattenedType(const expr::Tensor& value);

  /// One that holds the values of both. Empty if their ranks do not allow it, and an Error if their types do
  /// not.
  std::optional<FlattenedType> joined(const FlattenedType& other) const;
  bool same_as(const FlattenedType& other) const;

  Tensors pack(const expr::Tensor& value, ShapeEnv& shape_env) const;
  /// Takes the value's tensors off the front of `parts`.
  expr::Tensor unpack(std::span<const expr::Tensor>& parts) const;

  bool is_optional = false;
  Kind kind = Kind::nothing;
  DType dtype = DType::float32;
  /// Of the tensor, of each item of a list, or of an item of another sequence. Their ranks are binding. Their
  /// sizes are given to what stands in for an empty optional or sequence.
  std::vector<Shape> shapes;
  bool has_one_shape = true;
};

}  // namespace tensorkiln::graph
