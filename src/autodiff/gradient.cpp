// The sweep over tensors, from the outputs back to the inputs.
#include <algorithm>
#include <map>
#include <unordered_set>

#include "autodiff/parts.h"
#include "expr/build.h"
#include "expr/complex.h"
#include "expr/traverse.h"
#include "os/cancellation.h"

namespace tensorkiln::autodiff {
namespace {

/// A gradient's formula is a few times as long.
constexpr int most_nodes_to_inline = 48;

int count_nodes(const PrimExpr& e) {
  int count = 0;
  expr::visit(e, [&](const PrimExpr&) { return ++count > 0; });
  return count;
}

expr::Tensor sum_of(std::span<const expr::Tensor> terms) {
  if (terms.size() == 1) return terms[0];
  const expr::Tensor a = sum_of(terms.first(terms.size() / 2)), b = sum_of(terms.subspan(terms.size() / 2));
  return expr::compute(a.shape(), [&](const Indices& i) { return a(i) + b(i); }, a->name);
}

/// If the formula is a complex function of one element: that, and the derivative. Its parts' own formulas
/// have special cases on the axes, whose derivatives are not the function's.
std::optional<std::pair<PrimExpr, PrimExpr>> as_holomorphic(const PrimExpr& formula) {
  const Exprs reads = is_complex(formula.dtype()) ? expr::reads_of(formula) : Exprs();
  if (reads.size() != 1 || reads[0].dtype() != formula.dtype()) return std::nullopt;
  for (const expr::OpInfo& row : expr::all_ops) {
    const bool is_function =
        row.op == Op::sqrt || (row.is_approximate && row.arity == 1 && row.op != Op::erf);
    if (is_function && apply(row.op, reads).same_as(formula))
      return std::pair(reads[0], derivative(row.op, reads[0], formula));
  }
  return std::nullopt;
}

class Sweep {
 public:
  Sweep(const Adjoints& outputs, const Tensors& inputs, SizeOf size_of) : size_of_(std::move(size_of)) {
    std::uint64_t oldest = UINT64_MAX;
    for (const expr::Tensor& input : inputs) {
      oldest = std::min(oldest, input->serial);
      active_.insert(input.get());
      ++uses_[input.get()];
    }
    Tensors roots;
    for (const Adjoint& output : outputs) ++uses_[roots.emplace_back(output.of).get()];
    survey_since(oldest, roots);
    for (const Adjoint& output : outputs) add(output);
    // A tensor is newer than all that it reads, so by its turn every reader has added its term.
    while (!pending_.empty()) {
      poll_cancellation();
      const expr::Tensor tensor = pending_.begin()->second.first;
      const expr::OriginScope origin(tensor->origin);
      if (tensor->operation() != nullptr) {
        through_operation(tensor);
      } else if (const expr::Tensor adjoint = take(tensor); tensor->is_computed()) {
        through_formula(tensor, adjoint);
      }
    }
  }

  expr::Tensor adjoint_of(const expr::Tensor& input) const {
    const auto found = totals_.find(input.get());
    return found != totals_.end() ? found->second : zeros_like(input);
  }

 private:
  bool is_active(const expr::Tensor& tensor) const { return active_.contains(tensor.get()); }
  auto activity() const {
    return [this](const expr::Tensor& tensor) { return is_active(tensor); };
  }

  void survey_since(std::uint64_t serial, const Tensors& roots) {
    const auto is_old = [&](const expr::Tensor& t) { return t->serial < serial; };
    for (const expr::Tensor& tensor : expr::order_with_stand_ins(roots, is_old)) {
      if (!is_old(tensor)) survey(tensor);
    }
  }

  void survey(const expr::Tensor& tensor) {
    bool depends = false;
    if (const expr::Operation* operation = tensor->operation()) {
      for (const expr::Tensor& operand : operation->operands) {
        uses_[operand.get()] += 2;
        depends = depends || is_active(operand);
      }
    } else if (tensor->is_computed()) {
      for (const PrimExpr& read : expr::reads_of(tensor->body())) ++uses_[read->tensor.get()];
      depends = varies(tensor->formula_to_differentiate(), activity());
    }
    if (depends && is_differentiable(tensor.dtype())) active_.insert(tensor.get());
  }

  void add(const Adjoint& term) {
    if (!is_active(term.of)) return;
    auto& [tensor, terms] = pending_[{term.of->serial, term.of.get()}];
    tensor = term.of;
    terms.push_back(term.value);
  }

  /// Undefined if nothing has added to it.
  expr::Tensor take(const expr::Tensor& tensor) {
    const auto entry = pending_.extract({tensor->serial, tensor.get()});
    return entry ? totals_[tensor.get()] = sum_of(entry.mapped().second) : expr::Tensor();
  }

  void through_operation(const expr::Tensor& tensor) {
    const expr::Operation* operation = tensor->operation();
    Tensors outputs, adjoints(operation->outputs.size());
    for (std::size_t k = 0; k < adjoints.size(); ++k) outputs.push_back(expr::sibling_of(tensor, k));
    // An operation's outputs are made one after the other.
    while (!pending_.empty() && pending_.begin()->second.first->operation() == operation) {
      const expr::Tensor output = pending_.begin()->second.first;
      if (adjoints[output->output().position].defined()) break;
      outputs[output->output().position] = output;
      adjoints[output->output().position] = take(output);
    }
    if (std::ranges::none_of(operation->operands, activity())) return;
    if (std::holds_alternative<expr::Branch>(operation->action)) refuse("a branch of a model");
    const bool is_loop = std::holds_alternative<expr::Loop>(operation->action);
    for (const Adjoint& term :
         is_loop ? through_loop(outputs, adjoints, activity()) : through_call(outputs, adjoints))
      add(term);
  }

  /// A chain of elementwise tensors is differentiated as one formula. Its gradient then computes the values
  /// in between again, where it would otherwise need each of them stored.
  PrimExpr with_chain(const PrimExpr& formula, const Axes& axes, int& budget) {
    return expr::replace(formula, [&](const PrimExpr& e) -> PrimExpr {
      if (e.op() != Op::read) return e.op() == Op::reduce ? e : PrimExpr();
      const expr::Tensor& source = e->tensor;
      if (!is_active(source) || uses_[source.get()] != 1 || !source->is_computed() ||
          is_complex(source.dtype()))
        return e;
      const PrimExpr& body = source->formula_to_differentiate();
      const auto moves = [&](const Dim& axis) {
        return extent_of(axis) == 1 || std::ranges::count(e->args, PrimExpr(axis).get(), &PrimExpr::get) > 0;
      };
      if (body->has_reduce || !body.same_as(source->body()) || !expr::are_plain(e->args) ||
          !std::ranges::all_of(axes, moves) || count_nodes(body) > budget)
        return e;
      budget -= count_nodes(body);
      return with_chain(expr::substitute(body, source->axes(), e->args), axes, budget);
    });
  }

  void through_formula(const expr::Tensor& tensor, const expr::Tensor& adjoint) {
    Axes variables = tensor->axes();
    const PrimExpr g = adjoint(variables);
    PrimExpr formula = tensor->formula_to_differentiate();
    if (!varies(formula, activity())) return;
    if (size_of_ && formula.op() == Op::reduce) {
      if (const expr::Tensor equal = without_padding(variables, formula, activity(), size_of_);
          equal.defined()) {
        survey_since(tensor->serial, {kept_.emplace_back(equal)});
        return add({equal, adjoint});
      }
    }
    const bool is_own = formula.same_as(tensor->body());
    std::vector<ReadAdjoint> terms;
    if (const auto function = as_holomorphic(formula)) {
      terms = {{function->first, {g * expr::conj(function->second), always()}}};
    } else {
      int budget = is_own ? most_nodes_to_inline : 0;
      Tensors isolated;
      formula = isolate_reductions(with_chain(formula, variables, budget), variables, isolated);
      for (const expr::Tensor& made : isolated) {
        if (varies(made->body(), activity())) active_.insert(kept_.emplace_back(made).get());
      }
      const Guarded whole{g, always()};
      terms = formula.op() == Op::reduce ? through_reduction(tensor, formula, g, activity())
                                         : to_reads({formula}, {&whole, 1}, activity());
    }
    variables.insert(variables.end(), formula->axes.begin(), formula->axes.end());
    for (ReadAdjoint& term : terms) {
      // Many derivatives are formulas of the function's own value, which need not be computed again.
      for (PrimExpr* part : {&term.adjoint.value, &term.adjoint.guard})
        *part = expr::replace(*part, is_own ? formula : tensor->body(), tensor(tensor->axes()));
      add({term.read->tensor, transpose(term, variables)});
    }
  }

  SizeOf size_of_;
  std::unordered_set<const expr::TensorNode*> active_;
  Tensors kept_;  ///< The new ones among those.
  expr::TensorMap<int> uses_;
  /// By serial number, newest first: a tensor, and the terms of its adjoint.
  std::map<std::pair<std::uint64_t, const expr::TensorNode*>, std::pair<expr::Tensor, Tensors>,
           std::greater<>>
      pending_;
  expr::TensorMap<expr::Tensor> totals_;
};

}  // namespace

Tensors gradients(const Adjoints& outputs, const Tensors& inputs, const SizeOf& size_of) {
  const Sweep sweep(outputs, inputs, size_of);
  Tensors results;
  for (const expr::Tensor& input : inputs) results.push_back(sweep.adjoint_of(input));
  return results;
}

}  // namespace tensorkiln::autodiff
