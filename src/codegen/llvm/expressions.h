// Expressions of the loop IR as LLVM values.
#pragma once

#include <unordered_set>

#include "codegen/llvm/memory.h"
#include "codegen/llvm/scopes.h"

namespace tensorkiln::codegen {

/// An expression is written for one lane. What does not depend on the lane comes out as a scalar, and the
/// rest as vectors: a read is a broadcast, a plain vector load or a gather, according to its stride.
class Expressions {
 public:
  /// `context` is the kernel's first argument.
  Expressions(Ir& ir, Scopes& scopes, const schedule::LoopNest& kernel, Value context, const Target& target);

  /// The value of `e` as memory stands now.
  Value value(const expr::PrimExpr& e);
  /// Whether the condition holds in some active lane.
  Value in_any_lane(const expr::PrimExpr& condition);
  /// The address of the element that a read, the same in all lanes, names.
  Value address(const expr::PrimExpr& read);
  void store(const expr::PrimExpr& element, const expr::PrimExpr& value);
  /// See `schedule::Stores`.
  void store_together(const expr::Exprs& elements, const expr::Exprs& values);

  /// Runs `body` with the variable as the lane, and those below `active` on.
  void in_lanes(const Dim& lane, const Dim& active, FunctionRef<void()> body);
  /// Emits `if (condition) if_true() else if_false()`, for a scalar condition. Returns the value of the
  /// branch taken, or null if the branches do.
  Value branch(Value condition, FunctionRef<Value()> if_true, FunctionRef<Value()> if_false);

  RegisterFile& registers() { return registers_; }
  /// Promises that the kernel never writes the buffer.
  void mark_constant(const expr::Tensor& buffer) { constant_buffers_.insert(buffer.get()); }
  void mark_volatile(const expr::Tensor& buffer) { volatile_buffers_.insert(buffer.get()); }
  bool is_constant(const expr::Tensor& buffer) const {
    return constant_buffers_.contains((buffer->is_view() ? buffer->memory_of() : buffer).get());
  }

 private:
  Value emit(const expr::PrimExpr& e);
  void emit_in_step(const expr::Exprs& values);
  void write(const expr::PrimExpr& element, Value value);
  Value compute(const expr::PrimExpr& e);
  Value compare_indices(const expr::PrimExpr& e);
  Value check_index(const expr::PrimExpr& e);
  Value check_divisor(const expr::PrimExpr& e);
  void fail_where(Value bad, const expr::PrimExpr& e, Value index, Value extent);
  Value choose(const expr::PrimExpr& e);
  Value under_mask(const expr::PrimExpr& e, Value condition);
  Value load(const expr::PrimExpr& read);
  bool is_run(const expr::PrimExpr& index) const;
  Access locate(const expr::PrimExpr& read);
  bool varies(const Dim& x) const { return lanes_ != 0 && depends_on(x, lane_); }
  /// For a read at a Dim: its stride along the lanes, if even.
  std::optional<Dim> lane_stride(const expr::PrimExpr& read) const;
  /// Runs `body`, and forgets the values that it computes.
  void scoped(FunctionRef<void()> body);

  Ir& ir_;
  Scopes& scopes_;
  const schedule::LoopNest& kernel_;
  Value context_;
  const Target& target_;
  RegisterFile registers_;
  std::unordered_set<const expr::TensorNode*> constant_buffers_, volatile_buffers_;

  Dim lane_;
  int lanes_ = 0;         ///< 0 outside `Lanes`.
  Value mask_ = nullptr;  ///< Null while all lanes are on. At least one always is.

  /// Values that depend on writable buffers, which hold for the current statement only.
  std::unordered_map<const expr::ExprNode*, std::pair<expr::PrimExpr, Value>> transient_;
  bool read_writable_ = false;  ///< Whether the expression being computed is such a value.
};

}  // namespace tensorkiln::codegen
