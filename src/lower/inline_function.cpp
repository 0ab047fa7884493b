#include "lower/inline_function.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/node_map.h"
#include "expr/operation.h"
#include "expr/reduce.h"
#include "expr/scatter.h"
#include "expr/traverse.h"

namespace tensorkiln::graph {
namespace {

using expr::Op;
using expr::PrimExpr;

class Inliner {
 public:
  Inliner(const expr::Function& function, ShapeEnv& sizes) : function_(function), sizes_(&sizes) {}

  Tensors run(Tensors arguments) {
    TK_ASSERT(arguments.size() == function_.inputs.size());
    for (std::size_t port = 0; port < arguments.size(); ++port) bind(function_.inputs[port], arguments[port]);
    bind_sizes();
    Tensors results = copy_outputs(function_);
    if (!matches_.empty()) refuse_size(unbound_in(matches_[0].declared)[0], "'" + matches_[0].port + "'");
    return results;
  }

 private:
  using DimMap = std::unordered_map<Dim, Dim, DimHash>;

  /// For the function or a body inside it, whose inputs are bound.
  Tensors copy_outputs(const expr::Function& function) {
    // A symbol's source may rely on the guards and the symbols before it.
    std::vector<Guard> waiting = function.guards;
    for (const expr::SymbolSource& source : function.symbols) {
      if (const auto formula = source.formula()) {
        values_[source.symbol] = sizes_->abbreviate(mapped(*formula, source.symbol.str()));
        continue;
      }
      require_ready(waiting);
      const expr::Tensor holder = copy(source.tensor);
      if (source.is_operations) continue;
      // Going by the formula, equal numbers become one symbol, and a constant none.
      const bool is_formula = holder.rank() == 0 && holder->is_computed();
      values_[source.symbol] = sizes_->value(
          is_formula ? holder->body() : holder(unflatten_index(source.element, holder.shape())));
    }
    require_ready(waiting);

    Tensors results;
    for (const expr::Output& output : function.outputs) results.push_back(copy(output.tensor));
    if (!waiting.empty()) refuse_size(unbound_in(waiting[0].condition)[0], "the formula");
    return results;
  }

  void bind(const expr::Input& input, expr::Tensor& argument) {
    const expr::Tensor& port = input.tensor;
    if (!argument.defined() && !input.default_value.defined())
      fail(ErrorKind::value, "input '{}' is missing, expected {}", port->name, port.type_str());
    if (!argument.defined()) argument = expr::constant(input.default_value, port->name);
    if (argument.dtype() != port.dtype() || argument.rank() != port.rank()) {
      fail(argument.dtype() != port.dtype() ? ErrorKind::type : ErrorKind::value,
           "input '{}' is {}, expected {}", port->name, argument.type_str(), port.type_str());
    }
    copies_.emplace(port.get(), argument);
    for (std::size_t axis = 0; axis < port.shape().size(); ++axis)
      matches_.push_back({port->name, axis, port.shape()[axis], argument.shape()[axis]});
  }

  void bind_sizes() {
    for (const Match& match : matches_) {
      const Atom* size = as_atom(match.declared);
      if (size != nullptr && size->is_leaf() && !is_read(match.declared))
        values_.emplace(match.declared, match.actual);
    }
    for (const Match& match : matches_) solve(match.declared, match.actual);
  }

  bool is_read(const Dim& symbol) const {
    return std::ranges::count(function_.symbols, symbol, &expr::SymbolSource::symbol) > 0;
  }

  /// Gives the sizes in `declared` values that make it `actual`, if that is simple.
  void solve(const Dim& declared, const Dim& actual) {
    const std::vector<Dim> unknown = unbound_in(declared);
    if (std::ranges::any_of(unknown, [&](const Dim& leaf) { return is_read(leaf); })) return;
    if (declared == actual) {
      for (const Dim& leaf : unknown) values_.emplace(leaf, leaf);
      return;
    }
    const auto stride = unknown.size() == 1 ? stride_of(declared, unknown[0]) : std::nullopt;
    if (!stride || !stride->is_constant()) return;
    const Dim rest = mapped(declared - *stride * unknown[0], {});
    values_.emplace(unknown[0], max(floordiv(actual - rest, *stride), 0));
  }

  std::vector<Dim> unbound_in(const Dim& x) const {
    std::vector<Dim> leaves;
    for_each_atom(x, [&](const AtomPtr& atom) {
      if (!atom->is_leaf() || atom->kind == AtomKind::variable) return;
      const Dim leaf = to_dim(atom);
      if (!values_.contains(leaf) && std::ranges::count(leaves, leaf) == 0) leaves.push_back(leaf);
    });
    return leaves;
  }

  [[noreturn]] void refuse_size(const Dim& size, const std::string& owner) const {
    const bool has_twin =
        std::ranges::any_of(values_, [&](const auto& entry) { return entry.first.str() == size.str(); });
    fail(ErrorKind::value, "{} uses the size '{}', which no input's shape gives{}", owner, size.str(),
         has_twin ? "; another size has that name, but each te.var is a different one" : "");
  }

  /// `x` in the new function's terms. A variable whose extent changes is replaced with a new one.
  Dim mapped(const Dim& x, const std::string& owner) {
    if (x.is_constant()) return x;
    if (const auto known = values_.find(x); known != values_.end()) return known->second;
    Substitution leaves;
    for_each_atom(x, [&](const AtomPtr& atom) {
      if (!atom->is_leaf()) return;
      const Dim leaf = to_dim(atom);
      auto found = values_.find(leaf);
      if (found == values_.end()) {
        if (atom->kind != AtomKind::variable) refuse_size(leaf, "'" + owner + "'");
        const Dim extent = mapped(atom->a, owner);
        found = values_.emplace(leaf, extent == atom->a ? leaf : make_variable(atom->name, extent)).first;
      }
      if (found->second != leaf) leaves.emplace_back(*found);
    });
    return substitute(x, leaves);
  }

  void require_ready(std::vector<Guard>& waiting) {
    std::erase_if(matches_, [&](const Match& match) {
      if (!unbound_in(match.declared).empty()) return false;
      sizes_->require_equal(mapped(match.declared, {}), match.actual,
                            fmt::format("axis {} of input '{}' does not have the size {}", match.axis,
                                        match.port, match.declared.str()));
      return true;
    });
    std::erase_if(waiting, [&](const Guard& guard) {
      if (!unbound_in(guard.condition).empty()) return false;
      Guard own{mapped(guard.condition, {}), guard.message, guard.kind};
      for (auto& part : own.message) {
        const Dim* hole = std::get_if<Dim>(&part);
        if (hole != nullptr)
          part = unbound_in(*hole).empty() ? Message::value_type(mapped(*hole, {})) : hole->str();
      }
      sizes_->require(std::move(own));
      return true;
    });
  }

  /// Copies what `root` reads first, without recursion.
  expr::Tensor copy(const expr::Tensor& root) {
    const auto is_copied = [&](const expr::Tensor& tensor) { return copies_.contains(tensor.get()); };
    for (const expr::Tensor& tensor : expr::order_with_stand_ins({&root, 1}, is_copied)) {
      if (!is_copied(tensor)) copies_.emplace(tensor.get(), copy_one(tensor));
    }
    return copies_.at(root.get());
  }

  expr::Tensor copy_one(const expr::Tensor& tensor) {
    if (tensor->is_data()) return tensor;
    if (tensor->is_placeholder())
      fail(ErrorKind::value, "the placeholder '{}' is used, but is not among the inputs", tensor->name);
    const expr::OriginScope origin(tensor->origin.empty() ? expr::OriginScope::current() : tensor->origin);
    if (const expr::Operation* operation = tensor->operation()) {
      if (!operations_.contains(operation)) operations_.emplace(operation, copy(*operation));
      return operations_.at(operation)[tensor->output().position];
    }
    const std::vector<Dim> axes = mapped(tensor->axes(), tensor->name);
    expr::NodeMap<PrimExpr> done;
    return expr::remade(tensor, [&](const PrimExpr& formula) {
      const expr::Tensor result = expr::compute_over(axes, copy(formula, tensor->name, done), tensor->name);
      const auto ranges = tensor->activation_ranges();
      return ranges ? expr::with_activation_ranges(result, *ranges) : expr::without_searches(result);
    });
  }

  Shape mapped(Shape shape, const std::string& owner) {
    for (Dim& size : shape) size = mapped(size, owner);
    return shape;
  }

  Tensors copy(const expr::Operation& operation) {
    const std::string owner = operation.name();
    expr::Operation result{.action = operation.action};
    for (const expr::Tensor& operand : operation.operands)
      result.operands.push_back(copies_.at(operand.get()));
    for (const Dim& symbol : operation.symbols)
      result.symbols.push_back(values_[symbol] = sizes_->new_size());
    // A body reads constants freely, but one may have become an argument. So those are copied outside it.
    for (const expr::Function* body : operation.bodies()) copy_constants(*body);
    const expr::BodyStart start;
    const expr::ConditionalScope conditional;
    if (auto* branch = std::get_if<expr::Branch>(&result.action)) {
      *branch = {mapped(branch->condition, owner), copy_body(branch->if_true), copy_body(branch->if_false)};
    } else if (auto* loop = std::get_if<expr::Loop>(&result.action)) {
      if (!operation.binds(loop->counter)) values_[loop->counter] = sizes_->new_size();
      loop->body = copy_body(std::get<expr::Loop>(operation.action).body);
      for (Dim* part : {&loop->counter, &loop->limit, &loop->starts, &loop->continues})
        *part = mapped(*part, owner);
    }
    for (const expr::Function* body : result.bodies()) start.capture(*body, result.operands);
    for (const auto& [dtype, shape] : operation.outputs)
      result.outputs.push_back({dtype, mapped(shape, owner)});
    Tensors outputs = expr::make_operation(std::move(result));
    sizes_->add_symbols_of(outputs[0]);
    return outputs;
  }

  void copy_constants(const expr::Function& body) {
    const auto is_leaf = [&](const expr::Tensor& tensor) {
      return tensor->is_constant || copies_.contains(tensor.get());
    };
    for (const expr::Tensor& tensor : expr::order_with_stand_ins(expr::roots_of(body), is_leaf)) {
      if (tensor->is_constant) copy(tensor);
      if (is_leaf(tensor) || !tensor->operation()) continue;
      for (const expr::Function* inner : tensor->operation()->bodies()) copy_constants(*inner);
    }
  }

  expr::Function copy_body(const expr::Function& body) {
    expr::Function result;
    ShapeEnv inner(result, *sizes_);
    ShapeEnv* const outer = std::exchange(sizes_, &inner);
    std::vector<Match> outer_matches = std::exchange(matches_, {});
    for (const expr::Input& input : body.inputs) {
      const expr::Tensor& state = input.tensor;
      result.inputs.push_back(
          {expr::placeholder(mapped(state.shape(), state->name), state.dtype(), state->name)});
      copies_[state.get()] = result.inputs.back().tensor;
    }
    for (const expr::Tensor& output : copy_outputs(body))
      result.outputs.push_back({body.outputs[result.outputs.size()].name, output});
    matches_ = std::move(outer_matches);
    sizes_ = outer;
    return result;
  }

  PrimExpr copy(const PrimExpr& e, const std::string& owner, expr::NodeMap<PrimExpr>& done) {
    if (const PrimExpr& known = done[e.get()]; known.defined()) return known;
    PrimExpr result = copy_node(e, owner, done);
    return done[e.get()] = std::move(result);
  }

  PrimExpr copy_node(const PrimExpr& e, const std::string& owner, expr::NodeMap<PrimExpr>& done) {
    if (e.op() == Op::index) {
      const Dim index = mapped(e->index, owner);
      return index == e->index ? e : index;
    }
    expr::Exprs args;
    args.reserve(e->args.size());
    for (const PrimExpr& arg : e->args) {
      args.push_back(copy(arg, owner, done));
      // A branch that is not taken may make no sense.
      const auto known =
          e.op() == Op::if_then_else && args.size() == 1 ? expr::as_constant(args[0]) : std::nullopt;
      if (known) return copy(e.arg(known->bits != 0 ? 1 : 2), owner, done);
    }
    if (e.op() == Op::read) return expr::make_read(copies_.at(e->tensor.get()), std::move(args));
    PrimExpr result = expr::with_args(e, std::move(args));
    if (e.op() != Op::reduce) return result;
    return expr::with_sources(result, {}, mapped(e->axes, owner));
  }

  /// An axis of an input, whose argument must have the size that it declares.
  struct Match {
    std::string port;
    std::size_t axis;
    Dim declared, actual;
  };

  const expr::Function& function_;
  /// Those of the body being copied.
  ShapeEnv* sizes_;
  /// For each symbol and variable of the function.
  DimMap values_;
  std::unordered_map<const expr::TensorNode*, expr::Tensor> copies_;
  std::vector<Match> matches_;
  std::unordered_map<const expr::Operation*, Tensors> operations_;
};

}  // namespace

Tensors inline_function(const expr::Function& function, const Tensors& arguments, ShapeEnv& sizes) {
  return Inliner(function, sizes).run(arguments);
}

}  // namespace tensorkiln::graph
