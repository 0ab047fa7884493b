// Writing loop nests from the outside in.
#pragma once

#include <map>

#include "expr/compute.h"
#include "expr/traverse.h"
#include "schedule/loop_ir.h"
#include "target/target.h"

namespace tensorkiln::schedule {

/// The kernel's own tensors, by those of the IR that they stand for.
using Storage = expr::TensorMap<expr::Tensor>;

/// Appends statements to a kernel. Each template is a function of one of these, and so nests in any other.
class Builder {
 public:
  using Body = FunctionRef<void()>;
  using IndexedBody = FunctionRef<void(const Dim&)>;

  Builder(const Target& target, LoopNest& kernel, Economy economy = Economy::none)
      : target_(target), kernel_(kernel), block_(&kernel.body), economy_(economy) {}

  const Target& target() const { return target_; }
  Economy economy() const { return economy_; }
  /// Whether `parallel` would still bind to threads.
  bool at_top() const { return block_ == &kernel_.body && kernel_.body.empty(); }
  /// Adds to the kernel's summary.
  void note(TemplateUse use);
  /// Records why a stage that looks like a contraction gets a slower template, if there is a reason.
  void note_declined(std::string_view reason);

  void loop(std::string_view name, const Dim& extent, IndexedBody body);
  /// A loop of independent iterations: bound to threads at the top of a kernel, and serial elsewhere.
  void parallel(const Dim& extent, IndexedBody body);
  /// The whole of a device's kernel: what each of `size` threads does in each of `count` workgroups.
  void workgroups(const Dim& count, int size, FunctionRef<void(const Dim& group, const Dim& thread)> body);
  void unrolled(std::int64_t extent, IndexedBody body);
  void barrier();
  /// The scratch that the body declares is free again after it.
  void scope(Body body);
  void lanes(int width, const Dim& active, IndexedBody body);
  void branch(const PrimExpr& condition, Body if_true);
  void branch(const PrimExpr& condition, Body if_true, Body if_false);
  /// Names a value that lies in [0, extent), so that it is computed once and its uses stay simple.
  Dim let(std::string_view name, const Dim& value, const Dim& extent);
  /// The same for an int64 that is in memory, as it stands now.
  Dim load(std::string_view name, const PrimExpr& value, const Dim& extent);
  /// The same for each index of the element at a row-major offset.
  std::vector<Dim> let_indices(std::string_view name, const Dim& offset, std::span<const Dim> extents);

  /// Gives the kernel its parameters, and returns the tensor that stands for each of its arguments.
  Storage declare(const Kernel& kernel);
  /// Gives a routine one more parameter.
  expr::Tensor argument(std::string name, DType dtype, Shape shape);
  /// Its shape has no variables. The space is free again after the current block.
  expr::Tensor scratch(std::string name, DType dtype, Shape shape, bool is_volatile = false);
  expr::Tensor registers(std::string name, DType dtype, std::int64_t count, int lanes);
  expr::Tensor window(const PrimExpr& first, const PrimExpr& condition, std::int64_t size,
                      const PrimExpr& other);
  /// A read-only buffer that is one of two, each of one dimension.
  expr::Tensor either(const PrimExpr& condition, const expr::Tensor& if_true, const expr::Tensor& if_false);

  /// The wider integer that starts at an element of a one-dimensional buffer, at a multiple of its own size.
  PrimExpr word_at(const PrimExpr& first, DType dtype);

  /// Turns each read of an argument or a scratch tensor into a read of its one-dimensional buffer.
  PrimExpr flatten(const PrimExpr& e) const;
  void store(const PrimExpr& element, const PrimExpr& value);
  void store_together(Exprs elements, Exprs values);
  void prefetch(const PrimExpr& element);
  void call(LoopNest routine, Exprs elements, std::vector<Dim> integers);

 private:
  Block collect(Body body);
  void bound_loop(std::string_view name, const Dim& extent, Loop::Binding binding, IndexedBody body);
  expr::Tensor add_buffer(const expr::Tensor& shaped);

  const Target& target_;
  LoopNest& kernel_;
  Block* block_;
  Economy economy_;
  Dim scratch_top_ = 0;
  /// Tensors that are not one-dimensional, kept alive, and their buffers.
  expr::TensorMap<std::pair<expr::Tensor, expr::Tensor>> buffers_;
  std::map<std::pair<const expr::TensorNode*, DType>, expr::Tensor> words_;  ///< Views of buffers.
};

}  // namespace tensorkiln::schedule
