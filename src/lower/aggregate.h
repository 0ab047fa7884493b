// Aggregates: ONNX's sequences and optionals. Lowering replaces each by the plain tensors that hold its
// parts, so no later stage sees one.
#pragma once

#include <variant>

#include "expr/operation.h"
#include "graph/definition.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {

struct Optional {
  expr::Tensor is_present;  ///< One bool.
  expr::Tensor value;       ///< A tensor or a sequence. Undefined if it is never present.
};

// The representations of a sequence, from the one with the most static information to the one with the least.

/// A sequence whose length is known at compile time.
struct List {
  DType dtype;
  Tensors items;
};

/// A sequence of items with the same shape, stacked along the first axis.
struct Stack {
  expr::Tensor whole;
  /// Set if it was made by appending to another Stack: that one's `whole`, and the new item.
  expr::Tensor before{}, appended{};
};

/// A tensor cut along an axis into pieces of `size`, of which the last may be shorter.
struct Chunks {
  expr::Tensor whole;
  int axis;
  Dim size;
};

/// A sequence of items with the same rank but any sizes.
struct Ragged {
  expr::Tensor elements;  ///< Of all the items, end to end.
  expr::Tensor shapes;    ///< int64[length, rank].
};

struct Aggregate {
  std::variant<Optional, List, Stack, Chunks, Ragged> form;
};

/// Wraps an aggregate in an `expr::Tensor`, so that it can pass between operators like any other value.
expr::Tensor as_value(Aggregate aggregate);

/// Null if the value is a plain tensor, or has another representation.
template <typename Form>
const Form* form_if(const expr::Tensor& value) {
  return value->aggregate() ? std::get_if<Form>(&value->aggregate()->form) : nullptr;
}

/// "a tensor", "a sequence" or "an optional".
std::string_view kind_of(const expr::Tensor& value);

/// The content of an optional, with a guard that it is present. Any other value is returned as it is.
expr::Tensor unwrap(const expr::Tensor& value, ShapeEnv& shape_env);

// Operations on a sequence in any representation.

Dim length_of(const expr::Tensor& sequence);

// The caller checks that `position` is in range.

expr::Tensor item_at(const expr::Tensor& sequence, const Dim& position, ShapeEnv& shape_env);
expr::Tensor with_item(const expr::Tensor& sequence, const Dim& position, const expr::Tensor& item,
                       ShapeEnv& shape_env);
expr::Tensor without_item(const expr::Tensor& sequence, const Dim& position, ShapeEnv& shape_env);

/// Whether all its items are known to have one shape.
bool is_uniform(const expr::Tensor& sequence);

// Changes of representation. `example` gives the dtype and shape of an item, in case the sequence is empty.

/// For a uniform sequence.
expr::Tensor as_stack(const expr::Tensor& sequence, const expr::TensorType& example);
/// For a sequence whose items have the same rank.
Ragged as_ragged(const expr::Tensor& sequence, const expr::TensorType& example, ShapeEnv& shape_env);

/// How a value (a tensor or an aggregate) is flattened into tensors of fixed ranks, which are all that a
/// branch can return or a loop can carry.
struct FlattenedType {
  enum class Kind { nothing, tensor, list, stack, ragged };

  explicit FlattenedType(const expr::Tensor& value);

  /// The least type that can represent the values of both. Empty if their ranks conflict; an Error if their
  /// kinds or dtypes do.
  std::optional<FlattenedType> joined(const FlattenedType& other) const;
  bool same_as(const FlattenedType& other) const;

  Tensors pack(const expr::Tensor& value, ShapeEnv& shape_env) const;
  /// Rebuilds the value from the tensors at the front of `parts`, and advances `parts` past them.
  expr::Tensor unpack(std::span<const expr::Tensor>& parts) const;

  bool is_optional = false;
  Kind kind = Kind::nothing;
  DType dtype = DType::float32;
  /// The shape of the tensor, of each item of a list, or of one item of another sequence. Only the ranks are
  /// part of the type. The sizes shape the dummy tensors that represent an empty optional or sequence.
  std::vector<Shape> shapes;
  bool has_one_shape = true;
};

}  // namespace tensorkiln::graph
