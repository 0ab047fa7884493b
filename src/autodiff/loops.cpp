// The gradient of a loop, and gradients in batches.
//
// Only the states' adjoints need a loop, which runs backwards. With those known at each step, the steps are
// independent, so all else is computed for all of them at once: a recurrent layer's weights get one product.
#include <algorithm>

#include "autodiff/parts.h"
#include "expr/build.h"
#include "expr/traverse.h"

namespace tensorkiln::autodiff {
namespace {

expr::Tensor row_of(const expr::Tensor& tensor, const Dim& row) {
  return expr::compute(
      tail(tensor.shape()), [&](const Indices& i) { return tensor(prefixed(row, i)); }, tensor->name);
}

/// The tensors that a loop's body makes, and what they come from.
class Body {
 public:
  explicit Body(const expr::Operation& operation) : loop_(std::get<expr::Loop>(operation.action)) {
    const auto is_outer = [&](const expr::Tensor& t) {
      return t->is_constant || std::ranges::count(operation.operands, t) > 0;
    };
    for (const expr::Output& output : loop_.body.outputs) outputs_.push_back(output.tensor);
    for (const expr::Tensor& tensor : expr::order_with_stand_ins(outputs_, is_outer)) {
      if (is_outer(tensor)) captured_.push_back(tensor);
      if (!is_outer(tensor) && !tensor->is_placeholder()) own_.push_back(tensor);
    }
  }

  const Tensors& captured() const { return captured_; }
  /// Whether it can be copied for every step at once.
  bool has_only_formulas() const {
    const auto is_formula = [&](const expr::Tensor& t) {
      return (t->is_computed() || expr::RunningProducts::of(t)) &&
             !depends_on(product(t.shape()), loop_.counter);
    };
    return std::ranges::all_of(own_, is_formula) && loop_.body.symbols.empty();
  }

  /// Its outputs at one step, from those states.
  Tensors at(const Dim& step, const Tensors& states) const {
    expr::TensorMap<expr::Tensor> copies = by_state(states);
    const auto copy = [&](const expr::Tensor& t) { return copies.contains(t.get()) ? copies[t.get()] : t; };
    for (const expr::Tensor& tensor : own_) {
      copies[tensor.get()] = rebuilt(tensor, copy, [&](const PrimExpr& formula) {
        return over(tensor->axes(),
                    expr::substitute(expr::redirect_reads(formula, copies), {{loop_.counter, step}}),
                    tensor->name);
      });
    }
    Tensors results;
    std::ranges::transform(outputs_, std::back_inserter(results), copy);
    return results;
  }

  /// Its outputs at every step, along a new first axis, as the states are. It reads `instead` of some that it
  /// captures.
  Tensors at_every_step(const Tensors& states, const expr::TensorMap<expr::Tensor>& instead) const {
    expr::TensorMap<expr::Tensor> copies = by_state(states);
    const Dim step = make_variable("step", max(loop_.limit, 0));
    const auto from_row = [&](const expr::Tensor& all, const PrimExpr& read) {
      return expr::make_read(all, prefixed(PrimExpr(step), read->args));
    };
    const auto batched = [&](const expr::Tensor& tensor, const PrimExpr& formula) {
      const PrimExpr body = expr::redirect_reads(expr::substitute(formula, {{loop_.counter, step}}), instead);
      return over(prefixed(step, tensor->axes()), expr::redirect_reads(body, copies, from_row), tensor->name);
    };
    const auto stacked = [&](const expr::Tensor& tensor) {
      if (copies.contains(tensor.get())) return copies[tensor.get()];
      const expr::Tensor same = copy_of(tensor);
      return batched(same, same->body());
    };
    for (const expr::Tensor& tensor : own_) {
      copies[tensor.get()] =
          rebuilt(tensor, stacked, [&](const PrimExpr& formula) { return batched(tensor, formula); });
    }
    Tensors results;
    std::ranges::transform(outputs_, std::back_inserter(results), stacked);
    return results;
  }

 private:
  /// A tensor from its formula or, if it is running products, from the copies of its operands.
  static expr::Tensor rebuilt(const expr::Tensor& tensor, FunctionRef<expr::Tensor(const expr::Tensor&)> copy,
                              FunctionRef<expr::Tensor(const PrimExpr&)> make) {
    const expr::OriginScope origin(tensor->origin);
    const auto products = expr::RunningProducts::of(tensor);
    return products ? products->of_each(copy).call() : expr::remade(tensor, make);
  }

  expr::TensorMap<expr::Tensor> by_state(const Tensors& states) const {
    expr::TensorMap<expr::Tensor> entries;
    for (std::size_t k = 0; k < states.size(); ++k) entries[loop_.body.inputs[k].tensor.get()] = states[k];
    return entries;
  }

  const expr::Loop& loop_;
  Tensors outputs_, own_, captured_;
};

/// For each state, its value before each step.
class History {
 public:
  History(const Tensors& outputs, const Body& body)
      : outputs_(outputs),
        operation_(*outputs[0]->operation()),
        loop_(std::get<expr::Loop>(operation_.action)),
        body_(body) {}

  expr::Tensor of(std::size_t k, std::size_t depth = 0) {
    const std::size_t states = loop_.body.inputs.size();
    const expr::Tensor &first = operation_.operands[k], &next = loop_.body.outputs[k].tensor;
    // A scan has stacked them already, or passes one state on to another.
    expr::Tensor after;
    for (std::size_t j = states; j < outputs_.size(); ++j) {
      if (loop_.body.outputs[j].tensor == next) after = outputs_[j];
    }
    for (std::size_t j = 0; j < states && depth < states && !after.defined(); ++j) {
      if (loop_.body.inputs[j].tensor == next) after = of(j, depth + 1);
    }
    if (!after.defined()) return run_again()[states + k];
    const auto element = [&](const Indices& i) {
      if (provably_lt(i[0], 1)) return first(tail(i));
      return expr::if_then_else(expr::lt(i[0], 1), first(tail(i)), after(prefixed(i[0] - 1, tail(i))));
    };
    return expr::compute(after.shape(), element, first->name);
  }

 private:
  const Tensors& run_again() {
    if (!again_.empty()) return again_;
    const Tensors initial(operation_.operands.begin(),
                          operation_.operands.begin() + std::ssize(loop_.body.inputs));
    return again_ = expr::counted_loop(loop_.limit, initial, [&](const Dim& step, const Tensors& states) {
             Tensors next = body_.at(step, states);
             next.resize(states.size());
             std::ranges::transform(states, std::back_inserter(next), copy_of);
             return next;
           });
  }

  const Tensors& outputs_;
  const expr::Operation& operation_;
  const expr::Loop& loop_;
  const Body& body_;
  Tensors again_;
};

}  // namespace

Adjoints through_loop(const Tensors& outputs, const Tensors& adjoints, IsActive is_active) {
  const expr::Operation& operation = *outputs[0]->operation();
  const auto& loop = std::get<expr::Loop>(operation.action);
  if (!operation.symbols.empty()) refuse("a loop with a condition, or whose sizes change,");
  const Body body(operation);
  if (!body.has_only_formulas()) refuse("a loop whose body is not all formulas of fixed sizes");

  History history(outputs, body);
  Tensors before, last;
  std::vector<std::size_t> carried;  // The states that have adjoints.
  for (std::size_t k = 0; k < loop.body.inputs.size(); ++k) {
    before.push_back(history.of(k));
    if (!is_differentiable(outputs[k].dtype())) continue;
    carried.push_back(k);
    last.push_back(adjoints[k].defined() ? adjoints[k] : zeros_like(outputs[k]));
  }
  // The adjoints of the body's outputs: those of the next states, and `select` of each stack's.
  const auto seeds = [&](const Tensors& next, const Tensors& of_states,
                         FunctionRef<expr::Tensor(const expr::Tensor&)> select) {
    Adjoints all;
    for (std::size_t i = 0; i < carried.size(); ++i) all.push_back({next[carried[i]], of_states[i]});
    for (std::size_t j = before.size(); j < outputs.size(); ++j) {
      if (adjoints[j].defined()) all.push_back({next[j], select(adjoints[j])});
    }
    return all;
  };

  const auto backwards = [&](const Dim& counter, const Tensors& after) {
    const Dim step = loop.limit - 1 - counter;
    Tensors states, sought;
    for (const expr::Tensor& all : before) states.push_back(row_of(all, step));
    for (const std::size_t k : carried) sought.push_back(states[k] = copy_of(states[k]));
    Tensors next = gradients(
        seeds(body.at(step, states), after, [&](const expr::Tensor& all) { return row_of(all, step); }),
        sought);
    std::ranges::transform(after, std::back_inserter(next), copy_of);
    return next;
  };
  const Tensors reversed = carried.empty() ? Tensors() : expr::counted_loop(loop.limit, last, backwards);

  Adjoints result;
  Tensors in_order, sought;
  for (std::size_t i = 0; i < carried.size(); ++i) {
    result.push_back({operation.operands[carried[i]], reversed[i]});
    const expr::Tensor& stack = reversed[carried.size() + i];
    in_order.push_back(expr::compute(
        stack.shape(),
        [&](const Indices& at) { return stack(prefixed(stack.shape()[0] - 1 - at[0], tail(at))); },
        stack->name));
  }
  // Copies, so that the gradient stops at them, and does not go on through the history.
  expr::TensorMap<expr::Tensor> copies;
  Tensors originals;
  std::ranges::copy_if(body.captured(), std::back_inserter(originals), is_active);
  for (const expr::Tensor& tensor : originals) sought.push_back(copies[tensor.get()] = copy_of(tensor));
  const Tensors found = gradients(
      seeds(body.at_every_step(before, copies), in_order, [](const expr::Tensor& all) { return all; }),
      sought);
  for (std::size_t i = 0; i < found.size(); ++i) {
    // What a stand-in passes by gets nothing, and may have no gradient itself.
    if (!found[i]->is_computed() || !expr::is_zero(found[i]->formula_to_differentiate()))
      result.push_back({originals[i], found[i]});
  }
  return result;
}

Tensors batched_gradients(const Adjoints& outputs, const Tensors& inputs, const Shape& batch,
                          const SizeOf& size_of) {
  if (batch.empty()) return gradients(outputs, inputs, size_of);
  Tensors stacks = expr::counted_loop(product(batch), {}, [&](const Dim& step, const Tensors&) {
    Adjoints one = outputs;
    for (auto& [of, value] : one) {
      const auto element = [&, all = value](Indices i) {
        const Indices first = unflatten_index(step, batch);
        i.insert(i.begin(), first.begin(), first.end());
        return all(i);
      };
      value = expr::compute(of.shape(), element, value->name);
    }
    return gradients(one, inputs);
  });
  if (const expr::Operation* loop = stacks[0]->operation()) {
    if (const Body body(*loop); body.has_only_formulas()) stacks = body.at_every_step({}, {});
  }
  for (expr::Tensor& stack : stacks) {
    Shape shape = batch;
    shape.insert(shape.end(), stack.shape().begin() + 1, stack.shape().end());
    const auto element = [&](const Indices& i) {
      return stack(prefixed(flatten_index(std::span(i).first(batch.size()), batch),
                            Indices(i.begin() + std::ssize(batch), i.end())));
    };
    stack = expr::compute(shape, element, stack->name);
  }
  return stacks;
}

}  // namespace tensorkiln::autodiff
