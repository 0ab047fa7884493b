#include "codegen/llvm/scopes.h"

#include <algorithm>
#include <bit>

#include "codegen/llvm/arithmetic.h"

namespace tensorkiln::codegen {

using expr::Op;

void Scopes::nested(FunctionRef<void()> body, LLVMBasicBlockRef preheader) {
  scopes_.push_back({.preheader = preheader});
  body();
  scopes_.pop_back();
}

void Scopes::bind(const Dim& leaf, Value value) { leaves_[leaf] = {value, scopes_.size() - 1}; }
void Scopes::bind(const expr::Tensor& buffer, Value address) {
  buffers_[buffer.get()] = {address, scopes_.size() - 1};
}

Value Scopes::recall(const expr::PrimExpr& e) const {
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.values.find(e.get()); found != scope.values.end())
      return found->second.second;
  }
  return nullptr;
}

void Scopes::remember(const expr::PrimExpr& e, Value value) { scopes_.back().values[e.get()] = {e, value}; }

std::size_t Scopes::depth_of(const Dim& x) const {
  std::size_t depth = 0;
  for_each_atom(x, [&](const AtomPtr& atom) {
    if (atom->kind == AtomKind::variable) depth = std::max(depth, leaves_.at(to_dim(atom)).depth);
  });
  return depth;
}

std::pair<Dim, Dim> Scopes::split_by_depth(const Dim& x) const {
  const std::size_t depth = depth_of(x);
  Dim outer = 0;
  for (const Term& term : terms(x)) {
    if (const Dim part = to_dim(term); depth_of(part) < depth) outer = outer + part;
  }
  return {outer, x - outer};
}

Value Scopes::hoisted(std::size_t depth, FunctionRef<Value(Scope&)> emit) {
  const auto loop = std::find_if(scopes_.begin() + static_cast<std::ptrdiff_t>(depth) + 1, scopes_.end(),
                                 [](const Scope& scope) { return scope.preheader != nullptr; });
  if (loop == scopes_.end()) return emit(scopes_.back());
  LLVMBasicBlockRef resume = ir_.current_block();
  LLVMPositionBuilderBefore(ir_, LLVMGetBasicBlockTerminator(loop->preheader));
  Value result = emit(*(loop - 1));
  // The block that we came from is complete only if it is itself a preheader being added to.
  if (Value terminator = LLVMGetBasicBlockTerminator(resume)) {
    LLVMPositionBuilderBefore(ir_, terminator);
  } else {
    ir_.continue_in(resume);
  }
  return result;
}

Value Scopes::index(const Dim& x) {
  if (x.is_constant()) return ir_.integer(x.value());
  if (const Atom* atom = as_atom(x); atom != nullptr && atom->is_leaf()) return leaves_.at(x).value;
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.indices.find(x); found != scope.indices.end()) return found->second;
  }
  return hoisted(depth_of(x), [&](Scope& scope) {
    Value value = compute(x);
    return scope.indices[x] = value;
  });
}

Value Scopes::compute(const Dim& x) {
  const auto apply = [&](Op op, const Dim& a, const Dim& b) {
    return emit_arithmetic(ir_, op, DType::int64, {index(a), index(b)});
  };
  if (constant_term(x) != 0) return apply(Op::add, x - constant_term(x), constant_term(x));
  if (terms(x).size() > 1) {
    const auto [outer, inner] = split_by_depth(x);
    if (outer != 0) return apply(Op::add, outer, inner);
    // A long sum is cut at a power of two, which keeps this recursion shallow. It is frozen, or LLVM's scalar
    // evolution would take it apart again at every use.
    const std::size_t count = terms(x).size();
    const bool is_long = count > 8;
    Dim last = 0;
    for (const Term& term : terms(x).subspan(is_long ? std::bit_floor(count - 1) : count - 1))
      last = last + to_dim(term);
    Value sum = apply(Op::add, x - last, last);
    return is_long ? LLVMBuildFreeze(ir_, sum, "") : sum;
  }
  // `freeze` hides the operation from loop strength reduction, which would redo a division inside the loop.
  if (const Atom* atom = as_atom(x)) return LLVMBuildFreeze(ir_, compute(*atom), "");
  Term rest = terms(x)[0];
  const auto deepest = std::ranges::max_element(
      rest.factors, {}, [&](const AtomPtr& factor) { return depth_of(to_dim(factor)); });
  const Dim factor = to_dim(*deepest);
  rest.factors.erase(deepest);
  return apply(Op::mul, factor, to_dim(rest));
}

Value Scopes::compute(const Atom& atom) {
  std::vector<Value> x = {index(atom.a), index(atom.b)};
  if (atom.kind == AtomKind::min || atom.kind == AtomKind::max) {
    return emit_arithmetic(ir_, atom.kind == AtomKind::min ? Op::min : Op::max, DType::int64, x);
  }
  // Hoisted code also runs for loops that turn out empty, where a range promises nothing, so this guards the
  // divisor.
  const bool is_unsigned = range_of(atom.a).low >= 0 && range_of(atom.b).low >= 0;
  const Op op = atom.kind == AtomKind::mod ? Op::floormod : Op::floordiv;
  if (!is_unsigned) return emit_arithmetic(ir_, op, DType::int64, x);
  if (range_of(atom.a).high > UINT32_MAX || range_of(atom.b).high > UINT32_MAX)
    return emit_arithmetic(ir_, op, DType::uint64, x);
  for (Value& operand : x) operand = emit_cast(ir_, DType::uint64, DType::uint32, operand);
  return emit_cast(ir_, DType::uint32, DType::uint64, emit_arithmetic(ir_, op, DType::uint32, x));
}

Value Scopes::address(const expr::Tensor& buffer, const Dim& offset) {
  const Binding& base = buffers_.at((buffer->is_view() ? buffer->memory_of() : buffer).get());
  if (offset == 0) return base.value;
  for (Scope& scope : scopes_) {
    const auto known = scope.addresses.find(buffer.get());
    if (known == scope.addresses.end()) continue;
    if (const auto found = known->second.find(offset); found != known->second.end()) return found->second;
  }
  Type element = ir_.stored_type(buffer.dtype());
  // A constant goes last and stays in place, where it becomes the displacement of the instruction.
  if (const std::int64_t constant = constant_term(offset); constant != 0) {
    return ir_.element_address(element, address(buffer, offset - constant), ir_.integer(constant));
  }
  return hoisted(std::max(base.depth, depth_of(offset)), [&](Scope& scope) {
    const auto [outer, inner] = split_by_depth(offset);
    Value start = address(buffer, outer);
    return scope.addresses[buffer.get()][offset] = ir_.element_address(element, start, index(inner));
  });
}

}  // namespace tensorkiln::codegen
