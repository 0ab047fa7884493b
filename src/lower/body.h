// The body of a branch or a loop, while it is built.
#pragma once

#include "expr/conditional.h"
#include "expr/operation.h"
#include "lower/flattened_type.h"

namespace tensorkiln::graph {

class Body {
 public:
  explicit Body(ShapeEnv& outer);
  ~Body();
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;

  bool has(const expr::Tensor& tensor) const { return start_.precedes(tensor); }
  /// Whether a size means something outside the body.
  bool is_outer(const Dim& size) const;
  /// The value's carrier, with no size that does not.
  FlattenedType flattened_type_of(const expr::Tensor& value) const;
  void add_output(const expr::Tensor& tensor) { function.outputs.push_back({tensor->name, tensor}); }
  /// The function, after adding what it reads from outside to `operands`.
  expr::Function finish(Tensors& operands);

  expr::Function function;
  ShapeEnv shape_env;

 private:
  expr::BodyStart start_;
  expr::ConditionalScope conditional_;
  std::uint64_t time_;
};

/// The outputs of the operation, whose symbols are listed in `sizes`. It may have none.
Tensors perform(expr::Operation operation, ShapeEnv& shape_env);

}  // namespace tensorkiln::graph
