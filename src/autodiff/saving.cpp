// Choosing what a forward program keeps for the backward one.
#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "autodiff/parts.h"
#include "expr/traverse.h"
#include "symbolic/size_hints.h"

namespace tensorkiln::autodiff {
namespace {

using TensorSet = std::unordered_set<const expr::TensorNode*>;

/// Up to this many terms, a sum is computed about as fast as it is written to memory and read again.
constexpr std::int64_t longest_cheap_sum = 64;

/// Whether it has no reduction, or is a short one that is far larger than its operands, as attention's scores
/// are.
bool is_cheap(const expr::Tensor& tensor) {
  if (!tensor->is_computed()) return false;
  std::int64_t terms = 0, operands = 0;
  for (const PrimExpr& reduce : expr::reductions_of(tensor->body())) {
    Dim count = 1;
    for (const Dim& axis : reduce->axes) count = count * extent_of(axis);
    terms += size_hint(count);
  }
  for (const expr::Tensor& operand : operands_of(tensor)) operands += size_hint(product(operand.shape()));
  return terms == 0 || (terms <= longest_cheap_sum && size_hint(product(tensor.shape())) > 2 * operands);
}

/// Those whose elements are tested for being equal to another's, as to their maximum. One that was computed
/// again might differ in its last bit.
void add_compared(const PrimExpr& formula, TensorSet& compared) {
  expr::visit(formula, [&](const PrimExpr& e) {
    if (e.op() != Op::eq || !is_float(e.arg(0).dtype()) || expr::reads_of(e).size() < 2) return true;
    for (const PrimExpr& read : expr::reads_of(e)) compared.insert(read->tensor.get());
    return false;
  });
}

}  // namespace

Tensors worth_saving(const Tensors& gradients, const Tensors& heads) {
  const Tensors order = expr::topological_order(gradients);
  TensorSet backward, compared, needed;
  for (const expr::Tensor& head : heads) backward.insert(head.get());
  for (const expr::Tensor& tensor : order) {
    if (std::ranges::any_of(operands_of(tensor),
                            [&](const expr::Tensor& t) { return backward.contains(t.get()); }))
      backward.insert(tensor.get());
    if (tensor->is_computed()) add_compared(tensor->body(), compared);
  }
  for (const expr::Tensor& gradient : gradients) needed.insert(gradient.get());
  Tensors saved;
  for (const expr::Tensor& tensor : std::views::reverse(order)) {
    const expr::TensorNode* node = tensor.get();
    if (!needed.contains(node) || node->is_placeholder() || node->is_constant) continue;
    if (!backward.contains(node) && (!is_cheap(tensor) || compared.contains(node)) &&
        product(node->shape).is_constant()) {
      saved.push_back(tensor);
    } else {
      for (const expr::Tensor& operand : operands_of(tensor)) needed.insert(operand.get());
    }
  }
  return saved;
}

}  // namespace tensorkiln::autodiff
