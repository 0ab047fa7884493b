#include "expr/traverse.h"

#include <algorithm>

#include "base/error.h"
#include "base/post_order.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/node_map.h"
#include "expr/operation.h"
#include "expr/reduce.h"
#include "os/cancellation.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::expr {
namespace {

using Rule = FunctionRef<PrimExpr(const PrimExpr&)>;

class Rewriter {
 public:
  Rewriter(Rule before, Rule after) : before_(before), after_(after) {}

  PrimExpr operator()(const PrimExpr& e) {
    if (const PrimExpr& known = done_[e.get()]; known.defined()) return known;
    PrimExpr result = before_(e);
    if (!result.defined()) result = rebuild(e);
    return done_[e.get()] = std::move(result);
  }

 private:
  PrimExpr rebuild(const PrimExpr& e) {
    // A branch that is not taken may make no sense, so it is not rewritten.
    if (e.op() == Op::if_then_else) {
      if (const auto known = as_constant((*this)(e.arg(0)))) return (*this)(e.arg(known->bits != 0 ? 1 : 2));
    }
    Exprs args;
    args.reserve(e->args.size());
    for (const PrimExpr& arg : e->args) args.push_back((*this)(arg));
    return after_(with_args(e, std::move(args)));
  }

  Rule before_, after_;
  NodeMap<PrimExpr> done_;
};

void visit_once(const PrimExpr& e, FunctionRef<bool(const PrimExpr&)> visit, NodeMap<bool>& seen) {
  if (std::exchange(seen[e.get()], true) || !visit(e)) return;
  for (const PrimExpr& arg : e->args) visit_once(arg, visit, seen);
}

/// Variables and the int64 expressions that replace them.
using Bindings = std::vector<std::pair<Dim, PrimExpr>>;

/// A Dim spelled out as operations, for variables that are replaced by more than Dims.
PrimExpr expand_dim(const Dim& dim, const Bindings& bindings) {
  PrimExpr sum = constant_term(dim);
  for (const Term& term : terms(dim)) {
    PrimExpr part = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      if (factor->is_leaf()) {
        const Dim leaf = to_dim(factor);
        const auto bound = std::ranges::find(bindings, leaf, &Bindings::value_type::first);
        part = part * (bound == bindings.end() ? PrimExpr(leaf) : bound->second);
      } else {
        const Op op = factor->kind == AtomKind::floordiv ? Op::floordiv
                      : factor->kind == AtomKind::mod    ? Op::floormod
                      : factor->kind == AtomKind::min    ? Op::min
                                                         : Op::max;
        part = part * apply(op, {expand_dim(factor->a, bindings), expand_dim(factor->b, bindings)});
      }
    }
    sum = sum + part;
  }
  return sum;
}

PrimExpr apply_bindings(const PrimExpr& root, const Bindings& bindings);

/// A reduction's own axes hide outer variables, and are renamed if they would capture an incoming one.
PrimExpr bind_in_reduction(const PrimExpr& e, Bindings bindings) {
  std::erase_if(bindings,
                [&](const auto& binding) { return std::ranges::count(e->axes, binding.first) > 0; });
  std::vector<Dim> axes = e->axes;
  for (Dim& axis : axes) {
    if (std::ranges::none_of(bindings, [&](const auto& binding) { return uses(binding.second, axis); }))
      continue;
    const Dim renamed = make_variable(as_atom(axis)->name, extent_of(axis));
    bindings.emplace_back(std::exchange(axis, renamed), renamed);
  }
  ExprNode node{.op = Op::reduce, .dtype = e.dtype(), .bits = e->bits, .axes = std::move(axes)};
  for (const PrimExpr& arg : e->args) node.args.push_back(apply_bindings(arg, bindings));
  return intern(std::move(node));
}

PrimExpr apply_bindings(const PrimExpr& root, const Bindings& bindings) {
  Substitution dims;
  std::uint64_t filter = 0;
  for (const auto& [variable, value] : bindings) {
    filter |= leaf_filter(variable) & ~variable_bit;
    if (const Dim* dim = as_index(value)) dims.emplace_back(variable, *dim);
  }
  return replace(root, [&](const PrimExpr& e) -> PrimExpr {
    if ((e->leaves & filter) == 0) return e;
    if (e.op() == Op::reduce) return bind_in_reduction(e, bindings);
    if (e.op() != Op::index) return {};
    const bool needs_data = std::ranges::any_of(bindings, [&](const auto& binding) {
      return binding.second.op() != Op::index && depends_on(e->index, binding.first);
    });
    return needs_data ? expand_dim(e->index, bindings) : PrimExpr(tensorkiln::substitute(e->index, dims));
  });
}

std::vector<Tensor> topological_order_by(std::span<const Tensor> roots,
                                         FunctionRef<std::vector<Tensor>(const Tensor&)> needs) {
  return post_order(
      roots,
      [&](const Tensor& tensor) {
        poll_cancellation();
        return needs(tensor);
      },
      [](const Tensor&, const Tensor&) { TK_ASSERT(false); },
      [](const Tensor& tensor) { return tensor.get(); });
}

}  // namespace

void visit(const PrimExpr& e, FunctionRef<bool(const PrimExpr&)> visit) {
  NodeMap<bool> seen;
  visit_once(e, visit, seen);
}

Exprs reads_of(const PrimExpr& e) {
  Exprs reads;
  visit(e, [&](const PrimExpr& node) {
    if (node.op() == Op::read) reads.push_back(node);
    return node->has_read;
  });
  return reads;
}

Exprs reductions_of(const PrimExpr& e) {
  Exprs reductions;
  visit(e, [&](const PrimExpr& node) {
    if (node.op() == Op::reduce) reductions.push_back(node);
    return node->has_reduce && node.op() != Op::reduce;
  });
  return reductions;
}

void for_each_dim(const PrimExpr& e, FunctionRef<void(const Dim&)> visit) {
  expr::visit(e, [&](const PrimExpr& node) {
    if (node.op() == Op::index) visit(node->index);
    for (const Dim& axis : node->axes) visit(extent_of(axis));
    return true;
  });
}

bool uses(const PrimExpr& e, const Dim& leaf) {
  const std::uint64_t filter = leaf_filter(leaf);
  if ((e->leaves & filter) != filter) return false;
  if (e.op() == Op::index) return depends_on(e->index, leaf);
  bool found = false;
  visit(e, [&](const PrimExpr& node) {
    if (found || (node->leaves & filter) != filter || std::ranges::count(node->axes, leaf) > 0) return false;
    found = depends_on(node->index, leaf) || std::ranges::any_of(node->axes, [&](const Dim& axis) {
              return depends_on(extent_of(axis), leaf);
            });
    return true;
  });
  return found;
}

std::vector<Dim> free_variables(const PrimExpr& e) {
  std::vector<Dim> variables;
  for_each_dim(e, [&](const Dim& dim) {
    for_each_atom(dim, [&](const AtomPtr& atom) {
      if (atom->kind != AtomKind::variable) return;
      if (const Dim v = to_dim(atom); std::ranges::count(variables, v) == 0) variables.push_back(v);
    });
  });
  if (e->has_reduce) std::erase_if(variables, [&](const Dim& v) { return !uses(e, v); });
  return variables;
}

bool is_constant(std::span<const Dim> axes, const PrimExpr& body) {
  bool constant = std::ranges::all_of(axes, [](const Dim& axis) { return extent_of(axis).is_constant(); });
  for (const PrimExpr& read : reads_of(body)) constant = constant && read->tensor->is_constant;
  if (!constant) return false;
  const auto is_symbol = [](const Atom& atom) { return atom.is_leaf() && atom.kind != AtomKind::variable; };
  for_each_dim(body, [&](const Dim& dim) { constant = constant && !any_atom(dim, is_symbol); });
  return constant;
}

PrimExpr rewrite(const PrimExpr& e, Rule rule) {
  return Rewriter([](const PrimExpr&) { return PrimExpr(); }, rule)(e);
}

PrimExpr replace(const PrimExpr& e, Rule rule) {
  return Rewriter(rule, [](const PrimExpr& node) { return node; })(e);
}

PrimExpr replace(const PrimExpr& e, const PrimExpr& from, const PrimExpr& to) {
  return replace(e, [&](const PrimExpr& node) {
    return node.same_as(from) ? to : node->depth <= from->depth ? node : PrimExpr();
  });
}

PrimExpr redirect_reads(const PrimExpr& e, const TensorMap<Tensor>& replacements) {
  return redirect_reads(e, replacements, [](const Tensor& tensor, const PrimExpr& read) {
    return make_read(tensor, read->args);
  });
}

PrimExpr substitute(const PrimExpr& e, const Substitution& substitution) {
  return substitution.empty() ? e : apply_bindings(e, Bindings(substitution.begin(), substitution.end()));
}

PrimExpr substitute(const PrimExpr& e, std::span<const Dim> axes, std::span<const PrimExpr> indices) {
  Bindings bindings;
  for (std::size_t i = 0; i < axes.size(); ++i) bindings.emplace_back(axes[i], indices[i]);
  return apply_bindings(e, bindings);
}

bool are_plain(std::span<const PrimExpr> indices) {
  return std::ranges::all_of(indices, [](const PrimExpr& index) { return index.op() == Op::index; });
}

bool is_provably_inside(const PrimExpr& read) {
  return std::ranges::equal(read->args, read->tensor.shape(), [](const PrimExpr& index, const Dim& extent) {
    return index.op() == Op::index && provably_le(0, index->index) && provably_lt(index->index, extent);
  });
}

PrimExpr offset_of(const PrimExpr& read) {
  const Shape& shape = read->tensor.shape();
  std::vector<Dim> affine;
  for (const PrimExpr& index : read->args) affine.push_back(index.op() == Op::index ? index->index : Dim(0));
  PrimExpr offset = flatten_index(affine, shape);
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (read.arg(i).op() != Op::index)
      offset = read.arg(i) * product(std::span(shape).subspan(i + 1)) + offset;
  }
  return offset;
}

std::vector<Tensor> topological_order(std::span<const Tensor> roots) {
  return topological_order(roots, [](const Tensor&) { return false; });
}

std::vector<Tensor> topological_order(std::span<const Tensor> roots,
                                      FunctionRef<bool(const Tensor&)> is_leaf) {
  return topological_order_by(roots, [&](const Tensor& tensor) {
    return is_leaf(tensor) ? std::vector<Tensor>() : operands_of(tensor);
  });
}

std::vector<Tensor> order_with_stand_ins(std::span<const Tensor> roots,
                                         FunctionRef<bool(const Tensor&)> is_leaf) {
  return topological_order_by(roots, [&](const Tensor& tensor) {
    if (is_leaf(tensor)) return std::vector<Tensor>();
    std::vector<Tensor> operands = operands_of(tensor);
    for (const PrimExpr& read : tensor->stand_in().defined() ? reads_of(tensor->stand_in()) : Exprs())
      operands.push_back(read->tensor);
    return operands;
  });
}

std::vector<Tensor> operands_of(const Tensor& tensor) {
  if (const Operation* operation = tensor->operation()) return operation->operands;
  std::vector<Tensor> operands;
  for (const PrimExpr& read : tensor->is_computed() ? reads_of(tensor->body()) : Exprs())
    operands.push_back(read->tensor);
  return operands;
}

bool has_node(const PrimExpr& root, FunctionRef<bool(const PrimExpr&)> holds) {
  bool found = false;
  visit(root, [&](const PrimExpr& e) { return !(found = found || holds(e)); });
  return found;
}

PrimExpr rejoin_indices(const PrimExpr& e) {
  return rewrite(
      e, [](const PrimExpr& node) { return node.op() == Op::index ? PrimExpr(rejoin(node->index)) : node; });
}

bool is_same_tuple(const PrimExpr& a, const PrimExpr& b) {
  return a->axes == b->axes && std::ranges::equal(a->args, b->args, {}, &PrimExpr::get, &PrimExpr::get);
}

}  // namespace tensorkiln::expr
