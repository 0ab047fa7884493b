#include "lower/lower.h"

#include <algorithm>
#include <array>
#include <deque>
#include <unordered_set>

#include "base/error.h"
#include "expr/compute.h"
#include "graph/definition.h"
#include "graph/graph.h"
#include "lower/aggregate.h"
#include "lower/inputs.h"
#include "lower/scope.h"
#include "lower/shape_env.h"

namespace tensorkiln::graph {
namespace {

/// The state for lowering a top-level graph.
struct WholeGraph {
  WholeGraph(const Graph& graph, std::span<const Input* const> inputs, const LowerOptions& options)
      : function{.inputs = make_inputs(graph, inputs, options)},
        scope(graph, Scope::Halves::unrounded),
        shape_env(function) {
    require_ranges(function.inputs, input_ranges(graph.inputs, options.dims), shape_env);
    for (const expr::Input& input : function.inputs) scope.define(input.tensor->name, input.tensor);
  }

  Tensors run(std::span<const Operator* const> operators, std::span<const std::string> wanted) {
    return scope.run(operators, wanted, shape_env);
  }

  expr::Function function;
  Scope scope;
  ShapeEnv shape_env;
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

/// The input with the rank that the specialisation gives it, and a new symbol for each size.
Input with_rank(Input input, Specialisation& specialisation) {
  const auto rank = specialisation.ranks.find(input.desc.name);
  if (rank == specialisation.ranks.end())
    specialisation.needs = fmt::format("the rank of input '{}'", input.desc.name);
  for (std::size_t axis = 0; rank != specialisation.ranks.end() && axis < rank->second; ++axis)
    input.desc.shape.emplace_back(fmt::format("{}.shape[{}]", input.desc.name, axis));
  input.has_shape = true;
  return input;
}

/// From the ranges of the inputs' sizes, and the largest value of each in an example or a default value.
SizeHints choose_size_hints(const Graph& graph, const LowerOptions& options, const expr::Function& function) {
  Ranges ranges = input_ranges(graph.inputs, options.dims);
  std::map<std::string, std::optional<std::int64_t>> examples;
  for (const auto& [tensor, default_value] : function.inputs) {
    IntList example = default_value.defined() ? default_value.shape() : IntList();
    for (const auto* shapes : {&graph.example_shapes, &options.example_shapes}) {
      if (const auto found = shapes->find(tensor->name); found != shapes->end()) example = found->second;
    }
    for (std::size_t axis = 0; example.size() == tensor.shape().size() && axis < example.size(); ++axis) {
      const Atom* size = as_atom(tensor.shape()[axis]);
      if (size == nullptr) continue;
      examples[size->name] = std::max(examples[size->name].value_or(0), example[axis]);
      ranges.try_emplace(size->name, size->range);
    }
  }
  SizeHints hints;
  for (const auto& [name, range] : ranges) hints[name] = choose_size_hint(range, examples[name]);

  const SizeHintScope scope(&hints);
  const auto has_hint = [&](const Atom& atom) { return hints.contains(atom.name); };
  for (const expr::SymbolSource& source : function.symbols) {
    const std::optional<Dim> formula = source.formula();
    if (!formula || !any_atom(*formula, has_hint)) continue;
    const std::int64_t value = size_hint(*formula);
    hints[as_atom(source.symbol)->name] = choose_size_hint({value, value}, {});
  }
  return hints;
}

expr::Function lower_with(const Graph& graph, const LowerOptions& options, Specialisation* specialisation) {
  const bool whole = options.outputs.empty();
  const std::vector<std::string> wanted = output_names(graph, options);
  const std::vector<const Operator*> operators = operators_for(graph, wanted);
  // Choosing outputs is the way to run the part of a model that comes before an unsupported operator.
  check_supported(whole ? addresses(graph.operators) : operators);
  std::vector<const Input*> inputs = whole ? addresses(graph.inputs) : inputs_read(graph, operators, wanted);
  std::deque<Input> ranked;
  for (const Input*& input : inputs) {
    if (specialisation != nullptr && !input->has_shape && !options.shapes.contains(input->desc.name))
      input = &ranked.emplace_back(with_rank(*input, *specialisation));
  }

  WholeGraph lowering(graph, inputs, options);
  expr::Function& function = lowering.function;
  if (specialisation != nullptr && !specialisation->needs.empty()) return {.inputs = function.inputs};
  lowering.shape_env.shared().specialisation = specialisation;
  try {
    for (const expr::Tensor& result : lowering.run(operators, wanted)) {
      const std::string& name = wanted[function.outputs.size()];
      if (result->aggregate()) {
        fail(ErrorKind::unsupported, "the output '{}' is {}, but a program's outputs must be tensors", name,
             kind_of(result));
      }
      function.outputs.push_back({name, result});
    }
  } catch (const Error&) {
    if (specialisation == nullptr || specialisation->needs.empty()) throw;
    compute_missing_key(function, specialisation->missing);
  }
  check_guards(function.guards, input_ranges(graph.inputs, options.dims));
  function.size_hints = choose_size_hints(graph, options, function);
  return std::move(function);
}

}  // namespace

std::vector<std::string> output_names(const Graph& graph, const LowerOptions& options) {
  std::vector<std::string> wanted = options.outputs.empty() ? graph.outputs : options.outputs;
  std::unordered_set<std::string> seen;
  std::erase_if(wanted, [&](const std::string& name) { return !seen.insert(name).second; });
  if (wanted.empty()) fail(ErrorKind::value, "the graph has no outputs");
  return wanted;
}

expr::Function lower(const Graph& graph, const LowerOptions& options) {
  return lower_with(graph, options, nullptr);
}

expr::Function lower(const Graph& graph, const LowerOptions& options, Specialisation& specialisation) {
  return lower_with(graph, options, &specialisation);
}

Tensors inline_graph(const Graph& graph, const Tensors& arguments, ShapeEnv& shape_env) {
  const std::vector<const Operator*> operators = operators_for(graph, graph.outputs);
  check_supported(operators);
  const Tensors inputs = match_inputs(graph.inputs, arguments, shape_env);
  Scope scope(graph, Scope::Halves::unrounded);
  for (std::size_t i = 0; i < inputs.size(); ++i) scope.define(graph.inputs[i].desc.name, inputs[i]);
  return scope.run(operators, graph.outputs, shape_env);
}

Tensors apply_operator(Operator op, const Tensors& inputs, std::size_t output_count, ShapeEnv& shape_env) {
  if (output_count == 0) {
    Tensors all;
    Definition keeping = *op.definition;
    keeping.compute = [&all, definition = op.definition](Call& call) {
      return all = definition->compute(call);
    };
    op.definition = std::make_shared<const Definition>(std::move(keeping));
    apply_operator(std::move(op), inputs, 1, shape_env);
    return all;
  }
  op.inputs.assign(inputs.size(), {});
  op.outputs.assign(output_count, {});
  const Graph nothing;
  Scope scope(nothing, Scope::Halves::rounded);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined()) scope.define(op.inputs[i].name = fmt::format("input {}", i), inputs[i]);
  }
  std::vector<std::string> wanted;
  wanted.reserve(output_count);
  for (TensorDesc& output : op.outputs)
    wanted.push_back(output.name = fmt::format("output {}", wanted.size()));
  const std::array<const Operator*, 1> operators = {&op};
  check_supported(operators);
  return scope.run(operators, wanted, shape_env);
}

}  // namespace tensorkiln::graph
