// Walking and rewriting expressions. Each function meets a shared node once.
#pragma once

#include <unordered_map>
#include <utility>

#include "expr/expr.h"

namespace tensorkiln::expr {

/// Calls `visit` on each node, users before their arguments, and skips the arguments where it returns false.
void visit(const PrimExpr& e, FunctionRef<bool(const PrimExpr&)> visit);
/// The `read` nodes.
Exprs reads_of(const PrimExpr& e);
/// The `reduce` nodes that are inside no other.
Exprs reductions_of(const PrimExpr& e);
/// Calls `visit` on the Dim of each `index` node, and on the extent of each reduction axis.
void for_each_dim(const PrimExpr& e, FunctionRef<void(const Dim&)> visit);
/// Whether `e` mentions a variable or symbol.
bool uses(const PrimExpr& e, const Dim& leaf);
/// The variables in `e` that no reduction in it binds, in order of appearance.
std::vector<Dim> free_variables(const PrimExpr& e);
/// Whether the tensor with this definition involves no symbol, and reads constants only.
bool is_constant(std::span<const Dim> axes, const PrimExpr& body);

/// Rebuilds `e` from the leaves up. `rule` sees each node with its arguments already rewritten.
PrimExpr rewrite(const PrimExpr& e, FunctionRef<PrimExpr(const PrimExpr&)> rule);
/// Rebuilds `e` from the top. Where `rule` gives a defined expression, that stands for the whole subtree.
PrimExpr replace(const PrimExpr& e, FunctionRef<PrimExpr(const PrimExpr&)> rule);
/// `e` with `to` in place of the node `from`.
PrimExpr replace(const PrimExpr& e, const PrimExpr& from, const PrimExpr& to);

template <typename Value>
using TensorMap = std::unordered_map<const TensorNode*, Value>;

/// `e` with `rule(entry, read)` in place of each read of a tensor that has an entry.
template <typename Value, typename Rule>
PrimExpr redirect_reads(const PrimExpr& e, const TensorMap<Value>& entries, Rule rule) {
  return rewrite(e, [&](const PrimExpr& node) {
    const auto found = node.op() == Op::read ? entries.find(node->tensor.get()) : entries.end();
    return found == entries.end() ? node : rule(found->second, node);
  });
}

/// `e` reading the same elements of the replacements.
PrimExpr redirect_reads(const PrimExpr& e, const TensorMap<Tensor>& replacements);

/// Replaces free variables, all at once.
PrimExpr substitute(const PrimExpr& e, const Substitution& substitution);
/// Replaces each of `axes` with the index beside it, which may depend on data.
PrimExpr substitute(const PrimExpr& e, std::span<const Dim> axes, std::span<const PrimExpr> indices);

/// `e` with each index that is in panels, as `width*(n // width) + n % width` is, put together again.
PrimExpr rejoin_indices(const PrimExpr& e);

bool has_node(const PrimExpr& root, FunctionRef<bool(const PrimExpr&)> holds);
/// Whether two `reduce` nodes are members of one reduction.
bool is_same_tuple(const PrimExpr& a, const PrimExpr& b);
/// Whether every index is a Dim, so that none depends on data.
bool are_plain(std::span<const PrimExpr> indices);
/// Whether a `read` node is in range whatever the values of its variables and symbols.
bool is_provably_inside(const PrimExpr& read);
/// The row-major offset of the element that a `read` node reads.
PrimExpr offset_of(const PrimExpr& read);

/// The tensors that it reads, or that its operation takes.
std::vector<Tensor> operands_of(const Tensor& tensor);
/// Every tensor that `roots` depend on, and those too, each after all that it reads. The output of an
/// operation reads its operands; the tensors of a body are not listed.
std::vector<Tensor> topological_order(std::span<const Tensor> roots);
/// The same, without looking behind the tensors that are `is_leaf`.
std::vector<Tensor> topological_order(std::span<const Tensor> roots,
                                      FunctionRef<bool(const Tensor&)> is_leaf);
/// The same, with what stand-ins read too. A gradient may need those, so a copy of the tensors keeps them.
std::vector<Tensor> order_with_stand_ins(std::span<const Tensor> roots,
                                         FunctionRef<bool(const Tensor&)> is_leaf);

}  // namespace tensorkiln::expr
