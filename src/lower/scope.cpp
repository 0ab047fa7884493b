#include "lower/scope.h"

#include <algorithm>

#include "base/error.h"
#include "expr/compute.h"
#include "expr/printer.h"
#include "graph/definition.h"
#include "graph/graph.h"
#include "lower/aggregate.h"
#include "lower/call.h"
#include "os/cancellation.h"

namespace tensorkiln::graph {
namespace {

/// The most atoms in one size. Every operation on a Dim recurses through its atoms.
constexpr int most_complex_size = 600;
/// An operator may run its graph several times, so the work can grow exponentially with nesting.
constexpr int most_nested_runs = 30'000;
constexpr std::size_t inputs_described = 8;

/// "MatMul: inner dimensions differ: A is f32[8, 64], B is f32[32, 10] (node 'fc1')".
Message describe(const Operator& op, const Tensors& inputs, std::string_view what) {
  Message message = {fmt::format("{}: {}", op.definition->type, what)};
  const char* separator = ": ";
  for (std::size_t i = 0; i < std::min(inputs.size(), inputs_described); ++i) {
    if (!inputs[i].defined() || inputs[i]->aggregate()) continue;
    message.emplace_back(
        fmt::format("{}{} is ", std::exchange(separator, ", "), port_label(op.definition->inputs, i)));
    expr::append_type(message, inputs[i]);
  }
  if (inputs.size() > inputs_described) message.emplace_back(std::string(", ..."));
  // An operator that is called on its own is named after its type.
  if (op.name != op.definition->type) message.emplace_back(fmt::format(" (node '{}')", op.name));
  return message;
}

/// An Error that already names its node.
struct LocatedError : Error {
  using Error::Error;
};

}  // namespace

Value Scope::value(std::string_view name) {
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  if (const auto found = graph_.constants.find(name); found != graph_.constants.end()) {
    return values_[found->first] = {expr::constant(found->second, found->first)};
  }
  return outer_ != nullptr ? outer_->value(name) : Value();
}

Tensors Scope::run(std::span<const Operator* const> operators, std::span<const std::string> wanted,
                   ShapeEnv& shape_env) {
  for (const Operator* op : operators) run(*op, shape_env);
  Tensors results;
  for (const std::string& name : wanted) {
    results.push_back(find(name));
    if (!results.back().defined()) {
      fail(ErrorKind::value, "the output '{}' is not an input, a constant or the output of any node", name);
    }
  }
  return results;
}

Tensors Scope::run_body(const Graph& body, const Tensors& arguments, ShapeEnv& shape_env) {
  if (body.inputs.size() != arguments.size()) {
    fail(ErrorKind::value, "the graph '{}' has {} inputs, expected {}", body.name, body.inputs.size(),
         arguments.size());
  }
  Scope* outermost = this;
  while (outermost->outer_ != nullptr) outermost = outermost->outer_;
  outermost->nested_runs_ = outermost == this ? 0 : outermost->nested_runs_ + 1;
  if (outermost->nested_runs_ > most_nested_runs) {
    fail(ErrorKind::unsupported, "its graphs are nested too deeply: they unroll to more than {} copies",
         most_nested_runs);
  }
  const std::vector<const Operator*> operators = operators_for(body, body.outputs);
  check_supported(operators);
  Scope inner(body, *this);
  for (std::size_t i = 0; i < arguments.size(); ++i) inner.define(body.inputs[i].desc.name, arguments[i]);
  return inner.run(operators, body.outputs, shape_env);
}

void Scope::run(const Operator& op, ShapeEnv& shape_env) {
  Tensors inputs;
  poll_cancellation();
  const expr::OriginScope origin(op.name);
  const ShapeEnv::Place place(shape_env, [&](std::string_view what) { return describe(op, inputs, what); });
  try {
    std::vector<Value> operands;
    for (const TensorDesc& port : op.inputs) {
      inputs.push_back(operands.emplace_back(port.name.empty() ? Value() : value(port.name)).declared);
      if (!port.name.empty() && !inputs.back().defined()) {
        fail(ErrorKind::value, "it reads '{}', which is not an input, a constant or the output of any node",
             port.name);
      }
    }
    check_ports(op);
    for (std::size_t i = 0; i < inputs.size() && !op.definition->takes_aggregates; ++i) {
      if (inputs[i].defined() && inputs[i]->aggregate()) {
        fail(ErrorKind::type, "{} is {}, expected a tensor", port_label(op.definition->inputs, i),
             kind_of(inputs[i]));
      }
    }
    const auto compute = [&](const Tensors& arguments) {
      Call call(op, arguments, shape_env, *this);
      return op.definition->compute(call);
    };
    const Tensors declared = compute(inputs);
    define_outputs(op, halves_ == Halves::rounded
                           ? as_values(declared)
                           : without_rounding(graph_, op, operands, declared, compute));
  } catch (const LocatedError&) {
    throw;
  } catch (const Error& error) {
    throw LocatedError(error.kind(), to_text(describe(op, inputs, error.what())));
  }
}

void Scope::define_outputs(const Operator& op, std::span<const Value> outputs) {
  for (std::size_t i = 0; i < op.outputs.size(); ++i) {
    if (op.outputs[i].name.empty()) continue;
    if (i >= outputs.size() || !outputs[i].declared.defined()) {
      fail(ErrorKind::value, "it gives no output {}", port_label(op.definition->outputs, i));
    }
    for (const Dim& size : outputs[i].declared.shape()) {
      if (complexity(size, most_complex_size) <= most_complex_size) continue;
      fail(ErrorKind::unsupported,
           "the formula for a size has grown past {} terms; fix sizes with shapes= or dims=",
           most_complex_size);
    }
    values_.insert_or_assign(op.outputs[i].name, outputs[i]);
  }
}

}  // namespace tensorkiln::graph
