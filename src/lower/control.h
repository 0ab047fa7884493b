// Lowering control flow. A value may change size between branches or iterations, and may be an aggregate.
#pragma once

#include "expr/compute.h"
#include "expr/operation.h"
#include "graph/definition.h"
#include "lower/aggregate.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {

// A callback builds each body, in a nested shape environment. It may be called several times, and may capture
// any value made earlier.

/// The outputs of `body(true, ...)` if the condition is not 0, and otherwise of `body(false, ...)`. If one
/// side fails to lower because of its shapes, that is an error only for a run that takes it.
Tensors make_branch(ShapeEnv& shape_env, const Dim& condition,
                    FunctionRef<Tensors(bool holds, ShapeEnv& inner)> body);

struct Iteration {
  Tensors states;    ///< The loop-carried values, for the next iteration.
  Tensors slices{};  ///< ONNX's scan outputs, to be stacked along a new first axis.
  Dim continues = 1;
};

/// The final loop-carried values and then the stacked slices, after at most `limit` iterations. None runs if
/// `starts` is 0.
Tensors make_loop(ShapeEnv& shape_env, const Dim& limit, const Dim& starts, const Tensors& initial,
                  FunctionRef<Iteration(const Dim& counter, const Tensors& states, ShapeEnv& inner)> body);

/// The region of a branch or a loop, while it is being built.
class Body {
 public:
  explicit Body(ShapeEnv& outer);
  ~Body();
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;

  /// Whether the tensor was made inside the body.
  bool has(const expr::Tensor& tensor) const { return start_.precedes(tensor); }
  /// Whether `size` is valid outside the body: it uses no symbol that the body binds.
  bool is_outer(const Dim& size) const;
  /// The value's flattened type as seen from outside the body. A size that is local to the body, or may be
  /// negative, becomes 0.
  FlattenedType flattened_type_of(const expr::Tensor& value) const;
  void add_output(const expr::Tensor& tensor) { function.outputs.push_back({tensor->name, tensor}); }
  /// Returns the function, and appends to `operands` the tensors that it captures from outside.
  expr::Function finish(Tensors& operands);

  expr::Function function;
  ShapeEnv shape_env;

 private:
  expr::BodyStart start_;
  expr::ConditionalScope conditional_;
  std::uint64_t time_;
};

/// Creates the operation, declares the symbols that it binds in `shape_env`, and returns its outputs, if it
/// has any.
Tensors perform(expr::Operation operation, ShapeEnv& shape_env);

}  // namespace tensorkiln::graph
