#include "graph/lower.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "core/error.h"
#include "expr/compute.h"
#include "graph/call.h"
#include "graph/check.h"
#include "graph/inputs.h"
#include "graph/order.h"

namespace tensorkiln::graph {
namespace {

/// In atoms. Everything that handles a Dim recurses on it.
constexpr int most_complex_size = 600;
constexpr std::size_t inputs_described = 8;

/// "MatMul: inner dimensions differ: A is f32[8, 64], B is f32[32, 10] (node 'fc1')".
Message describe(const Operator& op, const Tensors& inputs, std::string_view what) {
  Message message = {fmt::format("{}: {}", op.definition->type, what)};
  const char* separator = ": ";
  for (std::size_t i = 0; i < std::min(inputs.size(), inputs_described); ++i) {
    if (!inputs[i].defined()) continue;
    message.emplace_back(fmt::format("{}{} is {}[", std::exchange(separator, ", "),
                                     port_label(op.definition->inputs, i), short_name(inputs[i].dtype())));
    for (const Dim& size : inputs[i].shape()) {
      if (&size != inputs[i].shape().data()) message.emplace_back(std::string(", "));
      message.emplace_back(size);
    }
    message.emplace_back(std::string("]"));
  }
  message.emplace_back(
      fmt::format("{} (node '{}')", inputs.size() > inputs_described ? ", ..." : "", op.name));
  return message;
}

/// An Error that already names its node.
struct LocatedError : Error {
  using Error::Error;
};

/// The values of one graph, which sees those of the graphs around it.
class Scope {
 public:
  Scope(const Graph& graph, Scope* outer) : graph_(graph), outer_(outer) {}

  void define(std::string_view name, expr::Tensor tensor) {
    values_.insert_or_assign(name, std::move(tensor));
  }

  /// Undefined if there is no such value.
  expr::Tensor find(std::string_view name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (const auto found = graph_.constants.find(name); found != graph_.constants.end()) {
      return values_[found->first] = expr::constant(found->second, found->first);
    }
    return outer_ != nullptr ? outer_->find(name) : expr::Tensor();
  }

 private:
  const Graph& graph_;
  Scope* outer_;
  std::unordered_map<std::string_view, expr::Tensor> values_;
};

class Lowering {
 public:
  explicit Lowering(Sizes& sizes, std::span<const expr::Input> inputs = {}) : sizes_(sizes) {
    for (const expr::Input& input : inputs) fallbacks_.emplace(input.tensor.get(), input.fallback);
  }

  /// Runs the operators, and gives the `wanted` values.
  Tensors run(std::span<const Operator* const> operators, std::span<const std::string> wanted,
              Scope& values) {
    for (const Operator* op : operators) run(*op, values);
    Tensors results;
    for (const std::string& name : wanted) {
      results.push_back(values.find(name));
      if (!results.back().defined()) {
        fail(ErrorKind::value, "the output '{}' is not an input, a constant or the output of any node", name);
      }
    }
    return results;
  }

 private:
  void run(const Operator& op, Scope& values) {
    Tensors inputs;
    const expr::OriginScope origin(op.name);
    auto outer =
        std::exchange(sizes_.describe, [&](std::string_view what) { return describe(op, inputs, what); });
    try {
      for (const TensorDesc& port : op.inputs) {
        inputs.push_back(port.name.empty() ? expr::Tensor() : values.find(port.name));
        if (!port.name.empty() && !inputs.back().defined()) {
          fail(ErrorKind::value, "it reads '{}', which is not an input, a constant or the output of any node",
               port.name);
        }
      }
      check_ports(op);
      define_outputs(op, compute(op, inputs, values), values);
    } catch (const LocatedError&) {
      throw;
    } catch (const Error& error) {
      throw LocatedError(error.kind(), to_text(describe(op, inputs, error.what())));
    }
    sizes_.describe = std::move(outer);
  }

  Tensors compute(const Operator& op, const Tensors& inputs, Scope& values) {
    const auto lower_body = [&](const Graph& body) {
      if (!body.inputs.empty()) fail(ErrorKind::value, "the graph '{}' has inputs, expected none", body.name);
      const std::vector<const Operator*> operators = operators_for(body, body.outputs);
      check_supported(operators);
      Scope inner(body, &values);
      return run(operators, body.outputs, inner);
    };
    const auto fallback_of = [&](const expr::Tensor& tensor) {
      const auto found = fallbacks_.find(tensor.get());
      return found != fallbacks_.end() ? found->second : Tensor();
    };
    Call call(op, inputs, sizes_, {lower_body, fallback_of});
    return op.definition->compute(call);
  }

  static void define_outputs(const Operator& op, const Tensors& outputs, Scope& values) {
    for (std::size_t i = 0; i < op.outputs.size(); ++i) {
      if (op.outputs[i].name.empty()) continue;
      if (i >= outputs.size() || !outputs[i].defined()) {
        fail(ErrorKind::value, "it gives no output {}", port_label(op.definition->outputs, i));
      }
      for (const Dim& size : outputs[i].shape()) {
        if (complexity(size, most_complex_size) <= most_complex_size) continue;
        fail(ErrorKind::unsupported,
             "the formula for a size has grown past {} terms; fix sizes with shapes= or dims=",
             most_complex_size);
      }
      values.define(op.outputs[i].name, outputs[i]);
    }
  }

  Sizes& sizes_;
  std::unordered_map<const expr::TensorNode*, Tensor> fallbacks_;
};

/// The lowering of a graph as a function of its own.
struct WholeGraph {
  WholeGraph(const Graph& graph, std::span<const Input* const> inputs, const LowerOptions& options)
      : function{.inputs = make_inputs(graph, inputs, options)},
        scope(graph, nullptr),
        sizes(function),
        lowering(sizes, function.inputs) {
    require_ranges(function.inputs, options, sizes);
    for (const expr::Input& input : function.inputs) scope.define(input.tensor->name, input.tensor);
  }

  Tensors run(std::span<const Operator* const> operators, std::span<const std::string> wanted) {
    return lowering.run(operators, wanted, scope);
  }

  expr::Function function;
  Scope scope;
  Sizes sizes;
  Lowering lowering;
};

template <typename T>
std::vector<const T*> addresses(const std::vector<T>& items) {
  std::vector<const T*> result;
  result.reserve(items.size());
  for (const T& item : items) result.push_back(&item);
  return result;
}

std::vector<const Input*> inputs_read(const Graph& graph, std::span<const Operator* const> operators,
                                      std::span<const std::string> wanted) {
  std::unordered_set<std::string_view> read(wanted.begin(), wanted.end());
  for (const Operator* op : operators) {
    for (const std::string_view name : values_read(*op)) read.insert(name);
  }
  std::vector<const Input*> inputs = addresses(graph.inputs);
  std::erase_if(inputs, [&](const Input* input) { return !read.contains(input->desc.name); });
  return inputs;
}

}  // namespace

expr::Function lower(const Graph& graph, const LowerOptions& options) {
  const bool whole = options.outputs.empty();
  std::vector<std::string> wanted = whole ? graph.outputs : options.outputs;
  std::unordered_set<std::string> seen;
  std::erase_if(wanted, [&](const std::string& name) { return !seen.insert(name).second; });
  if (wanted.empty()) fail(ErrorKind::value, "the graph has no outputs");

  const std::vector<const Operator*> operators = operators_for(graph, wanted);
  // Choosing outputs is the way to run the part of a model that comes before an unsupported operator.
  check_supported(whole ? addresses(graph.operators) : operators);
  WholeGraph lowering(graph, whole ? addresses(graph.inputs) : inputs_read(graph, operators, wanted),
                      options);
  const Tensors results = lowering.run(operators, wanted);
  for (std::size_t i = 0; i < wanted.size(); ++i)
    lowering.function.outputs.push_back({wanted[i], results[i]});
  return std::move(lowering.function);
}

Tensors inline_graph(const Graph& graph, const Tensors& arguments, Sizes& sizes) {
  const std::vector<const Operator*> operators = operators_for(graph, graph.outputs);
  check_supported(operators);
  const Tensors inputs = match_inputs(graph.inputs, arguments, sizes);
  Scope scope(graph, nullptr);
  for (std::size_t i = 0; i < inputs.size(); ++i) scope.define(graph.inputs[i].desc.name, inputs[i]);
  return Lowering(sizes).run(operators, graph.outputs, scope);
}

Tensors apply_operator(Operator op, const Tensors& inputs, std::size_t output_count, Sizes& sizes) {
  op.inputs.assign(inputs.size(), {});
  op.outputs.assign(output_count, {});
  const Graph nothing;
  Scope scope(nothing, nullptr);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined()) scope.define(op.inputs[i].name = fmt::format("input {}", i), inputs[i]);
  }
  std::vector<std::string> wanted;
  for (TensorDesc& output : op.outputs)
    wanted.push_back(output.name = fmt::format("output {}", wanted.size()));
  const std::array<const Operator*, 1> operators = {&op};
  check_supported(operators);
  return Lowering(sizes).run(operators, wanted, scope);
}

void infer_shapes(Graph& graph) {
  std::vector<std::string> wanted;
  for (const Operator& op : graph.operators) {
    for (const TensorDesc& output : op.outputs) {
      if (!output.name.empty()) wanted.push_back(output.name);
    }
  }
  const std::vector<const Operator*> operators = operators_for(graph, wanted);
  check_supported(operators);
  WholeGraph lowering(graph, addresses(graph.inputs), {});
  lowering.run(operators, {});
  for (Operator& op : graph.operators) {
    for (auto* side : {&op.inputs, &op.outputs}) {
      for (TensorDesc& port : *side) {
        const expr::Tensor value = port.name.empty() ? expr::Tensor() : lowering.scope.find(port.name);
        if (!value.defined()) continue;
        port.shape = value.shape();
        port.dtype = value.dtype();
      }
    }
  }
}

}  // namespace tensorkiln::graph
