// Interpreting whole functions: their inputs, symbols, guards and operations.
#include <algorithm>

#include "base/error.h"
#include "expr/interpreter.h"
#include "expr/operation.h"
#include "expr/traverse.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::expr {
namespace {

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
      const Value value = tensor->operation       ? outputs_of(*tensor->operation)[tensor->output]
                          : tensor->is_computed() ? interpret(tensor->axes, tensor->body, environment_)
                                                  : tensor->data;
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
