#include "formats/kiln/capture.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/error.h"
#include "expr/compute.h"
#include "graph/definition.h"
#include "lower/call.h"
#include "lower/inline_function.h"
#include "lower/lower.h"
#include "os/cancellation.h"
#include "os/fork.h"

namespace tensorkiln::kiln {
namespace {

using graph::Call, graph::Tensors;
using Body = std::shared_ptr<const Graph>;

/// Whether the function takes these arguments with no condition on their sizes.
bool accepts(const expr::Function& function, const Tensors& arguments) {
  std::unordered_map<Dim, Dim, DimHash> bound;
  const auto same_size = [&](const Dim& declared, const Dim& size) {
    return size == (declared.is_constant() ? declared : bound.emplace(declared, size).first->second);
  };
  return std::ranges::equal(function.inputs, arguments, [&](const expr::Input& input, const expr::Tensor& x) {
    if (!x.defined()) return input.default_value.defined();
    return input.tensor.dtype() == x.dtype() &&
           std::ranges::equal(input.tensor.shape(), x.shape(), same_size);
  });
}

Cases::const_iterator find_case(const Cases& cases, const Call& call) {
  return std::ranges::find_if(cases, [&](const auto& function) { return accepts(*function, call.inputs()); });
}

bool is_same(const Attribute& a, const Attribute& b) {
  if (a.str() != b.str()) return false;
  // The text of a tensor is only its type.
  if (a.get_if<Tensor>() == nullptr) return true;
  const Tensor x = a.as<Tensor>().contiguous(), y = b.as<Tensor>().contiguous();
  return x.nbytes() == 0 || std::memcmp(x.raw_data(), y.raw_data(), x.nbytes()) == 0;
}

/// Traces the operator on placeholders of the call's input types. Each size formula becomes a named size.
expr::Function trace(const Operator& op, const Call& call) {
  expr::Function function;
  std::unordered_map<Dim, Dim, DimHash> names;
  Tensors inputs = call.inputs();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) {
      // A dummy for the omitted input, which keeps the later ones in their positions.
      function.inputs.push_back({expr::placeholder({0}, DType::float32, call.label(i)), empty({0})});
      continue;
    }
    Shape shape = inputs[i].shape();
    for (Dim& size : shape) {
      if (!size.is_constant())
        size = names.emplace(size, Dim(fmt::format("n{}", names.size()))).first->second;
    }
    inputs[i] = expr::placeholder(std::move(shape), inputs[i].dtype(), call.label(i));
    function.inputs.push_back({inputs[i]});
  }
  graph::ShapeEnv sizes(function);
  Call traced(op, inputs, sizes, call.scope);
  for (const expr::Tensor& output : op.definition->compute(traced)) {
    TK_ASSERT(output.defined());
    function.outputs.push_back({port_label(op.definition->outputs, function.outputs.size()), output});
  }
  return function;
}

/// A cache of one node's traces, by input types. A program's threads share it.
class TraceCache {
 public:
  explicit TraceCache(const Operator& op)
      : op_{op.name, op.definition, op.version, op.inputs, op.outputs, {}} {}

  Tensors compute(Call& call) {
    const auto function = recall(call);
    return function ? inline_function(*function, call.inputs(), call.shape_env)
                    : op_.definition->compute(call);
  }

 private:
  /// Null if the formula fails on placeholders. It may yet work on the inputs themselves, whose sizes may be
  /// related and whose values may be constant. If not, it fails again.
  std::shared_ptr<const expr::Function> recall(const Call& call) {
    if (auto known = find(call, nullptr)) return known;
    Operator op = op_;
    op.attributes = call.attributes();
    try {
      return find(call, std::make_shared<const expr::Function>(trace(op, call)));
    } catch (const Cancelled&) {
      throw;
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  /// The cached trace that fits the call. On a miss, it adds `otherwise` if that is not null.
  std::shared_ptr<const expr::Function> find(const Call& call,
                                             std::shared_ptr<const expr::Function> otherwise) {
    const std::scoped_lock lock(mutex_);
    if (const auto known = find_case(cases_, call); known != cases_.end()) return *known;
    if (otherwise) cases_.push_back(otherwise);
    return otherwise;
  }

  /// With no attributes, whose tensors may be in the model's file.
  const Operator op_;
  /// Never held while the formula runs, since that may wait for Python.
  ForkSafeMutex mutex_;
  Cases cases_;
};

using Compute = decltype(Definition::compute);

/// Calls `redefine` on each operator of `original` that is an expression, in subgraphs too. If that gives a
/// function, the same operator of `copy` computes with it. Gives the values that such operators compute,
/// directly or in a subgraph.
std::vector<std::string> redefine_expressions(const Graph& original, Graph& copy,
                                              FunctionRef<Compute(const Operator&)> redefine) {
  std::vector<std::string> values;
  for (std::size_t i = 0; i < copy.operators.size(); ++i) {
    Operator& op = copy.operators[i];
    bool is_changed = false;
    for (auto& [name, attribute] : op.attributes) {
      const Body* body = attribute.get_if<Body>();
      if (body == nullptr) continue;
      Graph inner = **body;
      if (redefine_expressions(**body, inner, redefine).empty()) continue;
      attribute = std::make_shared<const Graph>(std::move(inner));
      is_changed = true;
    }
    const bool is_expression = op.definition->source == Definition::Source::expression;
    if (Compute compute = is_expression ? redefine(original.operators[i]) : nullptr) {
      Definition definition = *op.definition;
      definition.compute = std::move(compute);
      op.definition = std::make_shared<const Definition>(std::move(definition));
      is_changed = true;
    }
    for (const TensorDesc& output : op.outputs) {
      if (is_changed && !output.name.empty()) values.push_back(output.name);
    }
  }
  return values;
}

}  // namespace

bool remember_expressions(Graph& graph) {
  const auto remembering = [](const Operator& op) -> Compute {
    if (op.definition->function) return nullptr;
    return [cache = std::make_shared<TraceCache>(op)](Call& call) { return cache->compute(call); };
  };
  return !redefine_expressions(graph, graph, remembering).empty();
}

Captured capture_expressions(const Graph& graph) {
  Captured captured;
  const auto recording = [&captured](const Operator& op) -> Compute {
    if (op.definition->function) {
      captured[&op] = {op.definition->function};
      return nullptr;
    }
    return [&captured, &op](Call& call) {
      Tensors outputs = op.definition->compute(call);
      Cases& cases = captured[&op];
      const expr::OriginScope anonymous("");
      if (find_case(cases, call) == cases.end())
        cases.push_back(std::make_shared<const expr::Function>(trace(op, call)));
      return outputs;
    };
  };
  Graph copy = graph;
  const std::vector<std::string> values = redefine_expressions(graph, copy, recording);
  if (values.empty()) return captured;
  try {
    lower(copy, {.outputs = values});
  } catch (const Error& error) {
    fail(error.kind(), "a custom operator is saved as its expression, which needs its inputs' types: {}",
         error.what());
  }
  return captured;
}

std::shared_ptr<const Definition> define_by_cases(Definition named, Attributes attributes, Cases cases) {
  named.source = Definition::Source::expression;
  std::erase_if(attributes, [](const auto& entry) { return entry.first.starts_with(graph::note_prefix); });
  for (auto& [name, value] : attributes) {
    named.attributes.push_back(name);
    if (const auto* tensor = value.get_if<Tensor>()) value = tensor->clone();
  }
  if (cases.size() == 1 && attributes.empty()) named.function = cases[0];
  named.compute = [attributes, cases = std::move(cases)](Call& call) {
    for (const auto& [name, saved] : attributes) {
      if (call.has(name) && is_same(call.attributes().at(name), saved)) continue;
      fail(ErrorKind::value, "it was loaded as the expression for {} = {}, so that attribute cannot change",
           name, saved.str());
    }
    // If no case fits, the last one is inlined, which reports the mismatch or adds guards.
    const auto chosen = std::min(find_case(cases, call), cases.end() - 1);
    if (call.inputs().size() > (*chosen)->inputs.size()) {
      fail(ErrorKind::value, "it has {} inputs, but its expression takes {}", call.inputs().size(),
           (*chosen)->inputs.size());
    }
    Tensors arguments = call.inputs();
    arguments.resize((*chosen)->inputs.size());
    return inline_function(**chosen, arguments, call.shape_env);
  };
  return std::make_shared<const Definition>(std::move(named));
}

}  // namespace tensorkiln::kiln
