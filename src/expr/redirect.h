// Pointing the reads of some tensors somewhere else.
#pragma once

#include <unordered_map>

#include "expr/compute.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {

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
inline PrimExpr redirect_reads(const PrimExpr& e, const TensorMap<Tensor>& replacements) {
  return redirect_reads(e, replacements, [](const Tensor& tensor, const PrimExpr& read) {
    return make_read(tensor, read->args);
  });
}

}  // namespace tensorkiln::expr
