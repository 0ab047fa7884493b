#include "expr/operation.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {
namespace {

bool is_constant(const Operation& operation) {
  const auto* call = std::get_if<HostCall>(&operation.action);
  return call != nullptr && !call->is_random &&
         std::ranges::all_of(operation.operands, [](const Tensor& x) { return x->is_constant; }) &&
         std::ranges::all_of(operation.outputs, [](const TensorType& output) {
           return std::ranges::all_of(output.shape, &Dim::is_constant);
         });
}

}  // namespace

bool Operation::binds(const Dim& size) const { return std::ranges::count(symbols, size) > 0; }

std::vector<const Function*> Operation::bodies() const {
  if (const auto* branch = std::get_if<Branch>(&action)) return {&branch->if_true, &branch->if_false};
  if (const auto* loop = std::get_if<Loop>(&action)) return {&loop->body};
  return {};
}

std::string Operation::name() const {
  if (const auto* call = std::get_if<HostCall>(&action)) return call->name;
  return std::holds_alternative<Branch>(action) ? "if" : "loop";
}

Tensors make_operation(Operation operation) {
  TK_ASSERT(!operation.outputs.empty());
  if (operation.origin.empty()) operation.origin = OriginScope::current();
  const auto shared = std::make_shared<const Operation>(std::move(operation));
  const bool constant = is_constant(*shared);
  Tensors outputs;
  for (const auto& [dtype, shape] : shared->outputs) {
    TensorNode node = *placeholder(shape, dtype, shared->name()).get();
    node.origin = shared->origin;
    node.kind = TensorNode::Output{shared, outputs.size()};
    node.is_constant = constant;
    outputs.push_back(make_tensor(std::move(node)));
  }
  return outputs;
}

Tensor sibling_of(const Tensor& output, std::size_t position) {
  if (output->output().position == position) return output;
  TensorNode node = *output.get();
  node.dtype = output->operation()->outputs[position].dtype;
  node.shape = output->operation()->outputs[position].shape;
  std::get<TensorNode::Output>(node.kind).position = position;
  return make_tensor(std::move(node), output->serial);
}

Tensors host_call(HostCall call, Tensors operands, std::vector<TensorType> outputs) {
  return make_operation({std::move(call), std::move(operands), std::move(outputs)});
}

BodyStart::BodyStart() : serial_(make_tensor({})->serial) {}

void BodyStart::capture(const Function& body, Tensors& operands) const {
  std::unordered_set<const TensorNode*> listed;
  for (const Tensor& operand : operands) listed.insert(operand.get());
  const auto is_outside = [&](const Tensor& tensor) { return tensor->is_constant || !precedes(tensor); };
  for (const Tensor& tensor : order_with_stand_ins(roots_of(body), is_outside)) {
    if (!tensor->is_constant && !precedes(tensor) && listed.insert(tensor.get()).second)
      operands.push_back(tensor);
  }
}

Tensors counted_loop(const Dim& count, const Tensors& initial,
                     FunctionRef<Tensors(const Dim&, const Tensors&)> step) {
  const BodyStart start;
  Loop loop{.counter = unique_symbol(AtomKind::size, "step"), .limit = count};
  Tensors states;
  for (const Tensor& first : initial) {
    states.push_back(placeholder(first.shape(), first.dtype(), first->name));
    loop.body.inputs.push_back({states.back()});
  }
  Operation operation{.operands = initial};
  for (const Tensor& next : step(loop.counter, states)) {
    const std::size_t k = operation.outputs.size();
    TensorType type{next.dtype(), next.shape()};
    if (k >= states.size()) {
      TK_ASSERT(std::ranges::none_of(type.shape, [&](const Dim& x) { return depends_on(x, loop.counter); }));
      type.shape.insert(type.shape.begin(), max(count, 0));
    } else if (type.dtype != states[k].dtype() || type.shape != states[k].shape()) {
      fail(ErrorKind::value, "the state '{}' starts as {}, but a step makes it {}", states[k]->name,
           states[k].type_str(), next.type_str());
    }
    operation.outputs.push_back(std::move(type));
    loop.body.outputs.push_back({next->name, next});
  }
  TK_ASSERT(operation.outputs.size() >= states.size());
  if (provably_le(count, 0)) {
    // The body may read tensors that are provably empty.
    Tensors results = initial;
    for (const TensorType& type : std::span(operation.outputs).subspan(states.size()))
      results.push_back(compute(type.shape, [&](const Indices&) { return make_constant(type.dtype, 0); }));
    return results;
  }
  start.capture(loop.body, operation.operands);
  operation.action = std::move(loop);
  return make_operation(std::move(operation));
}

std::optional<Dim> SymbolSource::formula() const {
  if (is_operations || as_atom(symbol)->kind != AtomKind::size || tensor.rank() != 0 ||
      !tensor->is_computed() || tensor->body().op() != Op::index)
    return std::nullopt;
  return tensor->body()->index;
}

Tensors roots_of(const Function& function) {
  Tensors roots;
  for (const SymbolSource& source : function.symbols) roots.push_back(source.tensor);
  for (const Output& output : function.outputs) roots.push_back(output.tensor);
  return roots;
}

}  // namespace tensorkiln::expr
