// Tensors that no formula defines: the outputs of precompiled kernels, branches and loops.
#pragma once

#include <variant>

#include "expr/function.h"
#include "kernels/host_kernel.h"

namespace tensorkiln::expr {

using Tensors = std::vector<Tensor>;

struct TensorType {
  DType dtype;
  Shape shape;
};

struct HostCall {
  std::string name;
  Attributes attributes{};
  /// If empty, it is the one that has `name` when the program is compiled.
  kernels::HostKernel kernel{};
  /// Whether equal operands may give different outputs, so that it must be called in every run.
  bool is_random = false;
};

// A body is a function that also sees the constants, its operation's operands, and the symbols around it. Its
// own symbols and guards apply only when it runs.

/// Gives the outputs of one body. Where they differ in a size, the operation has a symbol for it.
struct Branch {
  Dim condition;
  Function if_true, if_false;
};

/// The body's inputs are the states, which start as the first operands. Its outputs are the next states, and
/// then slices. The operation gives the last states, and then each slice stacked along a new first axis.
///
/// A state's size that changes is one of the operation's symbols. So is a slice's size that the body works
/// out, which must be the same each time, and is 0 if the body never runs.
struct Loop {
  /// 0, 1, ... in the body. Where the conditions may stop the loop, it is one of the operation's symbols, and
  /// afterwards is the number of iterations.
  Dim counter;
  Dim limit;
  Dim starts = 1;     ///< Whether there is a first iteration.
  Dim continues = 1;  ///< Whether there is another, in the body's symbols.
  Function body{};
};

struct Operation {
  std::variant<HostCall, Branch, Loop> action;
  Tensors operands{};
  std::vector<TensorType> outputs{};
  /// The sizes in `outputs` that it binds as it runs. The function lists them among its symbols too.
  std::vector<Dim> symbols{};
  std::string origin{};

  bool binds(const Dim& size) const;
  std::vector<const Function*> bodies() const;
  /// The kernel's name, "if" or "loop".
  std::string name() const;
};

/// The operation's outputs, of which there is at least one.
Tensors make_operation(Operation operation);

/// Another output of the operation that gives `output`. Inlining makes it the same tensor as any other handle
/// to it.
Tensor sibling_of(const Tensor& output, std::size_t position);

/// The outputs of a precompiled kernel. Where a size depends on data, an earlier call counts it: see
/// `graph::ShapeEnv::read`.
Tensors host_call(HostCall call, Tensors operands, std::vector<TensorType> outputs);

/// Made just before a body is built, it tells the body's own tensors from those around it.
class BodyStart {
 public:
  BodyStart();

  bool precedes(const Tensor& tensor) const { return tensor->serial >= serial_; }
  /// Appends to `operands` the earlier tensors that the body reads, other than constants.
  void capture(const Function& body, Tensors& operands) const;

 private:
  std::uint64_t serial_;
};

/// Calls `step` once, with the counter and a placeholder for each state. It gives the next states, in the
/// same types, and then any slices, whose shapes do not depend on the counter. The result is as for `Loop`,
/// after `count` iterations. What `step` builds is the loop's body, which may read any tensor made before.
Tensors counted_loop(const Dim& count, const Tensors& initial,
                     FunctionRef<Tensors(const Dim& counter, const Tensors& states)> step);

/// The tensors that a function needs: its symbols' sources, in order, and then its outputs.
Tensors roots_of(const Function& function);

}  // namespace tensorkiln::expr
