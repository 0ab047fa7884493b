#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "expr/operation.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {
namespace {

using Names = std::unordered_set<std::string>;

void check_leaves(const Dim& dim, const Names& symbols, std::span<const Dim> variables,
                  const std::string& owner) {
  for_each_atom(dim, [&](const AtomPtr& atom) {
    if (atom->kind == AtomKind::variable) {
      if (std::ranges::any_of(variables, [&](const Dim& v) { return as_atom(v)->id == atom->id; })) return;
      fail(ErrorKind::value, "'{}' uses the variable '{}' outside the tensor or reduction that it belongs to",
           owner, atom->name);
    }
    if (atom->is_leaf() && !symbols.contains(atom->name)) {
      fail(ErrorKind::value, "'{}' uses the size '{}', which no input's shape gives", owner, atom->name);
    }
  });
}

/// Whether `index` leaves [0, extent) whenever the tensor has any elements.
bool provably_escapes(const Dim& index, const Dim& extent) {
  // A linear index takes its extreme values at the corners of its variables' ranges.
  Substitution lowest, highest;
  bool linear = true;
  for_each_atom(index, [&](const AtomPtr& atom) {
    if (atom->kind != AtomKind::variable) return;
    const Dim variable = to_dim(atom);
    const auto stride = stride_of(index, variable);
    linear = linear && stride && stride->is_constant();
    const bool rises = linear && stride->value() > 0;
    lowest.emplace_back(variable, rises ? Dim(0) : atom->a - 1);
    highest.emplace_back(variable, rises ? atom->a - 1 : Dim(0));
  });
  return linear && (provably_lt(tensorkiln::substitute(index, lowest), 0) ||
                    provably_le(extent, tensorkiln::substitute(index, highest)));
}

void check_types(const PrimExpr& e) {
  if (e.op() == Op::read) {
    TK_ASSERT(e->args.size() == e->tensor.shape().size() && e.dtype() == e->tensor.dtype());
    for (const PrimExpr& index : e->args) TK_ASSERT(index.dtype() == DType::int64);
  } else if (is_choice(e.op())) {
    TK_ASSERT(e.arg(0).dtype() == DType::bool_ && e.arg(1).dtype() == e.dtype() &&
              e.arg(2).dtype() == e.dtype());
  } else if (is_arithmetic(e.op())) {
    const DType operand = e.arg(0).dtype();
    TK_ASSERT(!is_narrow(operand) && e.dtype() == (is_comparison(e.op()) ? DType::bool_ : operand));
    for (const PrimExpr& arg : e->args) TK_ASSERT(arg.dtype() == operand);
  }
}

void check_scope(const PrimExpr& root, const Names& symbols, const std::vector<Dim>& variables,
                 const std::string& owner) {
  visit(root, [&](const PrimExpr& e) {
    check_types(e);
    if (e.op() == Op::index) check_leaves(e->index, symbols, variables, owner);
    if (e.op() != Op::reduce) return true;
    std::vector<Dim> inner = variables;
    for (const Dim& axis : e->axes) {
      check_leaves(extent_of(axis), symbols, {}, owner);
      inner.push_back(axis);
    }
    const std::size_t sources = Reduction(e).sources.size();
    for (std::size_t i = 0; i < e->args.size(); ++i)
      check_scope(e.arg(i), symbols, i < sources ? inner : variables, owner);
    return false;
  });
}

void check_ranges(const PrimExpr& root, const Tensor& owner) {
  visit(root, [&](const PrimExpr& e) {
    if (e.op() == Op::if_then_else) {
      check_ranges(e.arg(0), owner);
      return false;
    }
    for (std::size_t axis = 0; e.op() == Op::read && axis < e->args.size(); ++axis) {
      const Dim* index = as_index(e.arg(axis));
      if (index != nullptr && provably_escapes(*index, e->tensor.shape()[axis])) {
        fail(ErrorKind::index, "'{}' reads '{}', which is {}, out of range: the index on axis {} is {}",
             owner->name, e->tensor->name, e->tensor.type_str(), axis, index->str());
      }
    }
    return e->has_read;
  });
}

using TensorSet = std::unordered_set<const TensorNode*>;

/// Adds symbols to those in scope, for as long as it lives. A copy of them for each body would be quadratic.
class Bindings {
 public:
  explicit Bindings(Names& symbols) : symbols_(symbols) {}
  Bindings(const Bindings&) = delete;
  Bindings& operator=(const Bindings&) = delete;
  ~Bindings() {
    for (const std::string& name : added_) symbols_.erase(name);
  }

  void add(const Dim& symbol) {
    if (symbols_.insert(as_atom(symbol)->name).second) added_.push_back(as_atom(symbol)->name);
  }

 private:
  Names& symbols_;
  std::vector<std::string> added_;
};

void check_body(const Function& function, Names& symbols, const TensorSet& given);

void check_operation(const Operation& operation, Names& symbols) {
  const std::string owner = operation.name();
  for (const TensorType& output : operation.outputs) {
    for (const Dim& extent : output.shape) check_leaves(extent, symbols, {}, owner);
  }
  for (const Function* body : operation.bodies()) {
    TK_ASSERT(body->outputs.size() == operation.outputs.size() &&
              body->inputs.size() <= operation.operands.size());
    for (std::size_t k = 0; k < body->outputs.size(); ++k)
      TK_ASSERT(body->outputs[k].tensor.dtype() == operation.outputs[k].dtype);
    TensorSet given;
    for (const Tensor& operand : operation.operands) given.insert(operand.get());
    for (const Input& state : body->inputs) given.insert(state.tensor.get());
    Bindings inner(symbols);
    if (const auto* loop = std::get_if<Loop>(&operation.action)) {
      check_leaves(loop->limit, symbols, {}, owner);
      inner.add(loop->counter);
    } else {
      check_leaves(std::get<Branch>(operation.action).condition, symbols, {}, owner);
    }
    check_body(*body, symbols, given);
  }
}

void check_body(const Function& function, Names& symbols, const TensorSet& given) {
  Bindings own(symbols);
  for (const SymbolSource& source : function.symbols) {
    TK_ASSERT(source.is_operations
                  ? source.tensor->operation() && source.tensor->operation()->binds(source.symbol)
                  : !is_float(source.tensor.dtype()) &&
                        source.element < product(source.tensor.shape()).value());
    own.add(source.symbol);
  }
  for (const Guard& guard : function.guards) check_leaves(guard.condition, symbols, {}, "a guard");

  const auto is_given = [&](const Tensor& tensor) { return given.contains(tensor.get()); };
  std::unordered_set<const Operation*> checked;
  for (const Tensor& tensor : topological_order(roots_of(function), is_given)) {
    if (is_given(tensor) || tensor->is_data()) continue;
    if (tensor->is_placeholder())
      fail(ErrorKind::value, "the placeholder '{}' is used, but is not among the inputs", tensor->name);
    if (tensor->operation()) {
      if (checked.insert(tensor->operation()).second) check_operation(*tensor->operation(), symbols);
      continue;
    }
    for (const Dim& extent : tensor.shape()) check_leaves(extent, symbols, {}, tensor->name);
    check_scope(tensor->body(), symbols, tensor->axes(), tensor->name);
    // A read from a tensor that is provably too small is legal where the reader turns out empty.
    if (product(tensor.shape()) != 0) check_ranges(tensor->body(), tensor);
  }
}

}  // namespace

void verify(const Function& function) {
  Names symbols;
  std::unordered_set<const TensorNode*> inputs;
  for (const Input& input : function.inputs) {
    const Tensor& tensor = input.tensor;
    if (!tensor->is_placeholder() || !inputs.insert(tensor.get()).second) {
      fail(ErrorKind::value, "the input '{}' must be a placeholder, listed once", tensor->name);
    }
    for (const Dim& dim : tensor.shape()) {
      if (dim.is_constant()) continue;
      if (as_atom(dim) == nullptr || as_atom(dim)->kind != AtomKind::size) {
        fail(ErrorKind::value, "the input '{}' is {}; each dimension must be an integer or one name",
             tensor->name, tensor.type_str());
      }
      symbols.insert(as_atom(dim)->name);
    }
  }

  check_body(function, symbols, inputs);
}

}  // namespace tensorkiln::expr
