// Sequences and optionals. They exist only while a graph is lowered, as the tensors that hold their parts.
#pragma once

#include <variant>

#include "graph/definition.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {

struct Optional {
  expr::Tensor is_present;  ///< One bool.
  expr::Tensor value;       ///< A tensor or a sequence. Undefined if it is never present.
};

// The forms of a sequence, from the one that says most.

/// Its length is known.
struct List {
  DType dtype;
  Tensors items;
};

/// Its items have one shape, and lie along the first axis.
struct Stack {
  expr::Tensor whole;
  /// If it was made by appending to a stack: that stack's `whole`, and the item.
  expr::Tensor before{}, appended{};
};

/// A tensor cut along an axis into pieces of `size`, of which the last may be shorter.
struct Chunks {
  expr::Tensor whole;
  int axis;
  Dim size;
};

/// Its items have one rank.
struct Ragged {
  expr::Tensor elements;  ///< Of all the items, end to end.
  expr::Tensor shapes;    ///< int64[length, rank].
};

struct Aggregate {
  std::variant<Optional, List, Stack, Chunks, Ragged> form;
};

/// The tensor that stands for it among a graph's values.
expr::Tensor as_value(Aggregate aggregate);

/// Null if the value has another form.
template <typename Form>
const Form* form_if(const expr::Tensor& value) {
  return value->aggregate ? std::get_if<Form>(&value->aggregate->form) : nullptr;
}

/// "a tensor", "a sequence" or "an optional".
std::string_view kind_of(const expr::Tensor& value);

/// The content of an optional, which is required to be there. Any other value is given as it is.
expr::Tensor unwrap(const expr::Tensor& value, ShapeEnv& shape_env);

}  // namespace tensorkiln::graph
