#include "support/interpreter.h"

#include <algorithm>

#include "base/error.h"
#include "base/zero_divisor.h"
#include "expr/complex.h"
#include "expr/operation.h"
#include "expr/traverse.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::expr {
namespace {

using Integers = std::vector<std::int64_t>;

class Evaluator {
 public:
  explicit Evaluator(const Environment& environment) : environment_(environment) {}

  std::int64_t value_of(const Dim& dim) const {
    return tensorkiln::evaluate(dim, [&](const Atom& leaf) {
      if (leaf.kind != AtomKind::variable) return environment_.symbols.at(leaf.name);
      const auto binding = std::find_if(variables_.rbegin(), variables_.rend(),
                                        [&](const auto& entry) { return entry.first == leaf.id; });
      TK_ASSERT(binding != variables_.rend());
      return binding->second;
    });
  }

  /// Calls `visit` at each value of the axes, in row-major order.
  void for_each_point(std::span<const Dim> axes, FunctionRef<void()> visit) {
    if (axes.empty()) return visit();
    const std::size_t slot = variables_.size();
    const std::int64_t extent = value_of(extent_of(axes[0]));
    variables_.emplace_back(as_atom(axes[0])->id, 0);
    for (; variables_[slot].second < extent; ++variables_[slot].second)
      for_each_point(axes.subspan(1), visit);
    variables_.pop_back();
  }

  /// Evaluates expressions at the current point. A shared subexpression is computed once.
  std::vector<Scalar> evaluate_all(std::span<const PrimExpr> expressions,
                                   std::span<const Scalar> parameters = {}) {
    Frame frame{parameters, {}};
    std::vector<Scalar> values;
    for (const PrimExpr& e : expressions) values.push_back(evaluate(e, frame));
    return values;
  }

 private:
  struct Frame {
    std::span<const Scalar> parameters;
    std::unordered_map<const ExprNode*, Scalar> values;
  };

  Scalar evaluate(const PrimExpr& e, Frame& frame) {
    if (e.op() == Op::constant) return {e.dtype(), e->bits};
    if (e.op() == Op::index) return {DType::int64, static_cast<std::uint64_t>(value_of(e->index))};
    if (e.op() == Op::parameter) return frame.parameters[e->bits];
    if (e.op() == Op::read) return read(e, 0, frame);
    if (e.op() == Op::real || e.op() == Op::imag) return read(e.arg(0), e.op() == Op::imag ? 1 : 0, frame);
    if (const auto found = frame.values.find(e.get()); found != frame.values.end()) return found->second;
    const Scalar value = operate(e, frame);
    return frame.values[e.get()] = value;
  }

  Scalar operate(const PrimExpr& e, Frame& frame) {
    if (e.op() == Op::reduce) return reduce(e);
    if (e.op() == Op::if_then_else)
      return evaluate(e.arg(evaluate(e.arg(0), frame).bits != 0 ? 1 : 2), frame);
    Scalar operands[3];
    for (std::size_t i = 0; i < e->args.size(); ++i) operands[i] = evaluate(e.arg(i), frame);
    if (e.op() == Op::select) return operands[operands[0].bits != 0 ? 1 : 2];
    if (e.op() == Op::checked_divisor) {
      if (operands[0].bits == 0) fail(ErrorKind::value, "{}", zero_divisor_message(e->label));
      return operands[0];
    }
    if (!is_index_check(e.op()))
      return expr::evaluate(e.op(), e.dtype(), std::span(operands, e->args.size()));

    const std::int64_t index = operands[0].to_int(), extent = operands[1].to_int();
    if (index >= extent || index < (e.op() == Op::wrapped_index ? -extent : 0)) {
      fail(ErrorKind::index, "index {} is out of range for {}, whose size is {}", index, e->label, extent);
    }
    return Scalar::from_int(DType::int64, index < 0 ? index + extent : index);
  }

  /// `part` is 1 for the imaginary part of a complex element.
  Scalar read(const PrimExpr& e, int part, Frame& frame) {
    const tensorkiln::Tensor data =
        e->tensor->is_data() ? e->tensor->data() : environment_.tensors.at(e->tensor.get());
    std::int64_t position = 0;
    for (std::size_t axis = 0; axis < e->args.size(); ++axis) {
      const std::int64_t index = evaluate(e.arg(axis), frame).to_int(), extent = data.shape()[axis];
      if (index < 0 || index >= extent) {
        fail(ErrorKind::index, "'{}' is read at {} on axis {}, whose size is {}", e->tensor->name, index,
             axis, extent);
      }
      position = position * extent + index;
    }
    const DType dtype = part_dtype(e.dtype());
    return Scalar::load(dtype, static_cast<const std::byte*>(data.raw_data()) +
                                   position * itemsize(e.dtype()) + part * itemsize(dtype));
  }

  Scalar reduce(const PrimExpr& e) {
    const Reduction reduction(e);
    std::vector<Scalar> so_far = evaluate_all(reduction.identities);
    for_each_point(reduction.axes, [&] {
      std::vector<Scalar> parameters = so_far;
      for (const Scalar& next : evaluate_all(reduction.sources)) parameters.push_back(next);
      so_far = evaluate_all(reduction.combined, parameters);
    });
    return so_far[e->bits];
  }

  const Environment& environment_;
  std::vector<std::pair<std::uint64_t, std::int64_t>> variables_;
};

// Whole functions: their inputs, symbols, guards and operations

using Value = tensorkiln::Tensor;
using Values = std::vector<Value>;
using KernelFinder = kernels::HostKernel (*)(const std::string&);

void bind_input(const Tensor& input, const Value& value, Environment& environment) {
  bool fits =
      value.defined() && value.dtype() == input.dtype() && value.shape().size() == input.shape().size();
  for (std::size_t i = 0; fits && i < input.shape().size(); ++i) {
    const Dim& dim = input.shape()[i];
    const std::int64_t size = value.shape()[i];
    fits = size == (dim.is_constant() ? dim.value()
                                      : environment.symbols.emplace(as_atom(dim)->name, size).first->second);
  }
  if (!fits) {
    fail(ErrorKind::value, "input '{}' is {}, expected {}", input->name,
         value.defined() ? value.desc().str() : "missing", input.type_str());
  }
  environment.tensors[input.get()] = value.contiguous();
}

std::vector<kernels::Argument> as_arguments(const Values& values) {
  std::vector<kernels::Argument> arguments;
  for (const Value& value : values)
    arguments.push_back({const_cast<void*>(value.raw_data()), value.dtype(), value.shape()});
  return arguments;
}

/// One run of a function or a body.
class Frame {
 public:
  Frame(Environment environment, KernelFinder find_kernel)
      : environment_(std::move(environment)), find_kernel_(find_kernel) {}

  Values run(const Function& function) {
    std::vector<Guard> guards = function.guards;
    check_ready(guards);
    for (const SymbolSource& source : function.symbols) {
      const Value data = value_of(source.tensor);
      if (!source.is_operations) {
        const auto* element =
            static_cast<const std::byte*>(data.raw_data()) + source.element * itemsize(data.dtype());
        symbol(source.symbol) = Scalar::load(data.dtype(), element).to_int();
      }
      check_ready(guards);
    }
    Values outputs;
    for (const Output& output : function.outputs) outputs.push_back(value_of(output.tensor).clone());
    return outputs;
  }

 private:
  std::int64_t& symbol(const Dim& name) { return environment_.symbols[as_atom(name)->name]; }
  std::int64_t value_of(const Dim& dim) const { return interpret(dim, environment_); }

  Value allocate(const TensorType& type) const {
    std::vector<std::int64_t> shape;
    for (const Dim& size : type.shape) shape.push_back(value_of(size));
    return empty(shape, type.dtype);
  }

  /// Checks the guards whose symbols are all bound, and leaves the others.
  void check_ready(std::vector<Guard>& guards) const {
    const auto is_ready = [&](const Dim& dim) {
      return !any_atom(
          dim, [&](const Atom& atom) { return atom.is_leaf() && !environment_.symbols.contains(atom.name); });
    };
    std::erase_if(guards, [&](Guard guard) {
      if (!is_ready(guard.condition)) return false;
      if (value_of(guard.condition) != 0) return true;
      for (auto& part : guard.message) {
        if (Dim* dim = std::get_if<Dim>(&part); dim != nullptr && is_ready(*dim)) *dim = value_of(*dim);
      }
      throw Error(guard.kind, to_text(guard.message));
    });
  }

  Value value_of(const Tensor& root) {
    const auto is_known = [&](const Tensor& tensor) { return environment_.tensors.contains(tensor.get()); };
    for (const Tensor& tensor : topological_order(std::span(&root, 1), is_known)) {
      if (is_known(tensor)) continue;
      TK_ASSERT(!tensor->is_placeholder());
      const Value value = tensor->operation() ? outputs_of(*tensor->operation())[tensor->output().position]
                          : tensor->is_computed() ? interpret(tensor->axes(), tensor->body(), environment_)
                                                  : tensor->data();
      environment_.tensors[tensor.get()] = value;
    }
    return environment_.tensors[root.get()];
  }

  const Values& outputs_of(const Operation& operation) {
    if (const auto done = performed_.find(&operation); done != performed_.end()) return done->second;
    Values operands;
    for (const Tensor& operand : operation.operands)
      operands.push_back(environment_.tensors.at(operand.get()));
    const Values outputs = std::visit(
        [&](const auto& action) { return perform(operation, action, operands); }, operation.action);
    return performed_[&operation] = outputs;
  }

  /// Gives the operation's symbols in `declared` the sizes that `value` has.
  void take_sizes(const Operation& operation, std::span<const Dim> declared, const Value& value) {
    for (std::size_t axis = 0; axis < declared.size(); ++axis) {
      if (operation.binds(declared[axis])) symbol(declared[axis]) = value.shape()[axis];
    }
  }

  Values perform(const Operation& operation, const HostCall& call, const Values& operands) {
    TK_ASSERT(call.kernel || find_kernel_ != nullptr);
    Values outputs;
    for (const TensorType& type : operation.outputs) outputs.push_back(allocate(type));
    (call.kernel ? call.kernel : find_kernel_(call.name))(as_arguments(operands), as_arguments(outputs),
                                                          call.attributes);
    return outputs;
  }

  Values perform(const Operation& operation, const Branch& branch, const Values&) {
    Values outputs = Frame(environment_, find_kernel_)
                         .run(value_of(branch.condition) != 0 ? branch.if_true : branch.if_false);
    for (std::size_t k = 0; k < outputs.size(); ++k)
      take_sizes(operation, operation.outputs[k].shape, outputs[k]);
    return outputs;
  }

  Values perform(const Operation& operation, const Loop& loop, const Values& operands) {
    const std::size_t states = loop.body.inputs.size();
    Values outputs(operands.begin(), operands.begin() + std::ssize(loop.body.inputs));
    std::vector<Values> iterations;
    for (const Dim& size : operation.symbols) symbol(size) = 0;
    symbol(loop.counter) = 0;
    for (bool running = value_of(loop.starts) != 0;; ++symbol(loop.counter)) {
      for (std::size_t k = 0; k < states; ++k) take_sizes(operation, operation.outputs[k].shape, outputs[k]);
      if (!running || symbol(loop.counter) >= value_of(loop.limit)) break;
      Frame body(environment_, find_kernel_);
      for (std::size_t k = 0; k < states; ++k)
        body.environment_.tensors[loop.body.inputs[k].tensor.get()] = outputs[k];
      std::copy_n(iterations.emplace_back(body.run(loop.body)).begin(), states, outputs.begin());
      running = body.value_of(loop.continues) != 0;
    }
    for (std::size_t k = states; k < operation.outputs.size(); ++k)
      outputs.push_back(stack(operation, k, iterations));
    return outputs;
  }

  Value stack(const Operation& operation, std::size_t k, const std::vector<Values>& iterations) {
    const TensorType& type = operation.outputs[k];
    if (!iterations.empty()) take_sizes(operation, std::span(type.shape).subspan(1), iterations[0][k]);
    Value whole = allocate(type);
    auto* next = static_cast<std::byte*>(whole.mutable_raw_data());
    for (const Values& outputs : iterations) {
      const Value& slice = outputs[k];
      if (!std::ranges::equal(slice.shape(), iterations[0][k].shape()))
        fail(ErrorKind::value, "a scan output must keep its shape (node '{}')", operation.origin);
      next = std::copy_n(static_cast<const std::byte*>(slice.raw_data()), slice.nbytes(), next);
    }
    return whole;
  }

  Environment environment_;
  KernelFinder find_kernel_;
  std::unordered_map<const Operation*, Values> performed_;
};

}  // namespace

tensorkiln::Tensor interpret(std::span<const Dim> axes, const PrimExpr& body,
                             const Environment& environment) {
  Evaluator evaluator(environment);
  Integers shape;
  for (const Dim& axis : axes) shape.push_back(evaluator.value_of(extent_of(axis)));
  tensorkiln::Tensor result = empty(shape, body.dtype());
  if (result.numel() == 0) return result;
  auto* next = static_cast<std::byte*>(result.mutable_raw_data());
  const Exprs parts = is_complex(body.dtype()) ? Exprs{real_part(body), imag_part(body)} : Exprs{body};
  evaluator.for_each_point(axes, [&] {
    for (const Scalar& part : evaluator.evaluate_all(parts)) {
      part.store(next);
      next += itemsize(part.dtype);
    }
  });
  return result;
}

std::int64_t interpret(const Dim& dim, const Environment& environment) {
  return Evaluator(environment).value_of(dim);
}

Values interpret(const Function& function, std::span<const Value> inputs, KernelFinder find_kernel) {
  if (inputs.size() != function.inputs.size()) {
    fail(ErrorKind::value, "got {} inputs, expected {}", inputs.size(), function.inputs.size());
  }
  Environment environment;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    bind_input(function.inputs[i].tensor, inputs[i].defined() ? inputs[i] : function.inputs[i].default_value,
               environment);
  }
  return Frame(std::move(environment), find_kernel).run(function);
}

}  // namespace tensorkiln::expr
