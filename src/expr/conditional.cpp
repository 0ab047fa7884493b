#include "expr/conditional.h"

#include <algorithm>

#include "expr/compute.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {
namespace {

thread_local int open_scopes = 0;

/// Whether the index comes from a tensor whose elements are all known, and all in range.
bool passes(const PrimExpr& check) {
  const PrimExpr& index = check.arg(0).op() == Op::cast ? check.arg(0).arg(0) : check.arg(0);
  if (index.op() != Op::read || !is_integer(index.dtype())) return false;
  const Dim& extent = check.arg(1)->index;
  const Dim lowest = check.op() == Op::wrapped_index ? -extent : Dim(0);
  const auto elements = known_elements(index->tensor, 1 << 16);
  return elements && std::ranges::all_of(*elements, [&](const PrimExpr& element) {
           const auto value = try_dim(element);
           return value && provably_le(lowest, *value) && provably_lt(*value, extent);
         });
}

}  // namespace

ConditionalScope::ConditionalScope() { ++open_scopes; }
ConditionalScope::~ConditionalScope() { --open_scopes; }
bool ConditionalScope::is_open() { return open_scopes > 0; }

bool may_fail(const PrimExpr& e) {
  bool found = false;
  visit(e, [&](const PrimExpr& node) {
    found = found || node.op() == Op::checked_divisor || (is_index_check(node.op()) && !passes(node));
    return !found;
  });
  return found;
}

}  // namespace tensorkiln::expr
