// What is known at a point of a kernel: its variables, and the indices and values computed so far.
#pragma once

#include <deque>
#include <unordered_map>

#include "codegen/llvm/ir.h"
#include "expr/expr.h"

namespace tensorkiln::codegen {

/// Index arithmetic is emitted once, outside every loop that it does not vary in. Doing that here, on
/// polynomials, is cheaper than having LLVM rediscover it, and covers divisions, which it will not speculate.
class Scopes {
 public:
  explicit Scopes(Ir& ir) : ir_(ir), scopes_(1) {}

  /// Runs `body` in a scope of its own. For a loop's body, `preheader` is the block that enters the loop.
  void nested(FunctionRef<void()> body, LLVMBasicBlockRef preheader = nullptr);

  void bind(const Dim& leaf, Value value);
  void bind(const expr::Tensor& buffer, Value address);

  /// An i64, or a vector of them where `x` depends on the lane.
  Value index(const Dim& x);
  /// The address of an element, at an offset that does not depend on the lane.
  Value address(const expr::Tensor& buffer, const Dim& offset);

  /// Values that no store can change, by expression. Null if it has not been computed in a live scope.
  Value recall(const expr::PrimExpr& e) const;
  void remember(const expr::PrimExpr& e, Value value);

 private:
  struct Binding {
    Value value;
    std::size_t depth;
  };
  struct Scope {
    LLVMBasicBlockRef preheader = nullptr;
    std::unordered_map<Dim, Value, DimHash> indices;
    std::unordered_map<const expr::TensorNode*, std::unordered_map<Dim, Value, DimHash>> addresses;
    std::unordered_map<const expr::ExprNode*, std::pair<expr::PrimExpr, Value>> values;
  };

  std::size_t depth_of(const Dim& x) const;
  /// `x` as the terms that vary only in outer scopes, and the rest.
  std::pair<Dim, Dim> split_by_depth(const Dim& x) const;
  /// Runs `emit` outside the loops deeper than `depth`, and gives it the scope that its result belongs to.
  Value hoisted(std::size_t depth, FunctionRef<Value(Scope&)> emit);
  Value compute(const Dim& x);
  Value compute(const Atom& atom);

  Ir& ir_;
  std::deque<Scope> scopes_;
  std::unordered_map<Dim, Binding, DimHash> leaves_;
  std::unordered_map<const expr::TensorNode*, Binding> buffers_;
};

}  // namespace tensorkiln::codegen
