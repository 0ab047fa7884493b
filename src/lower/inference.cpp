#include "lower/inference.h"

#include <array>

#include "base/error.h"
#include "graph/conversion.h"
#include "graph/definition.h"
#include "graph/graph.h"
#include "lower/inputs.h"

namespace tensorkiln::graph {
namespace {

expr::Function with_inputs(const Graph& graph) {
  std::vector<const Input*> shaped;
  for (const Input& input : graph.inputs) {
    if (input.has_shape) shaped.push_back(&input);
  }
  return {.inputs = make_inputs(graph, shaped, {})};
}

}  // namespace

Inference::Inference(const Graph& graph)
    : graph_(graph),
      ranges_(input_ranges(graph.inputs)),
      function_(with_inputs(graph)),
      shape_env_(function_),
      scope_(graph, Scope::Halves::rounded) {
  std::size_t next = 0;
  for (const Input& input : graph.inputs) {
    if (input.has_shape) {
      define(input, function_.inputs[next++].tensor);
      continue;
    }
    const std::string what =
        fmt::format("the model does not give the rank of its input '{}'", input.desc.name);
    stopped_by_[input.desc.name] = &failures_.emplace_back(Failure{{ErrorKind::unsupported, what}, nullptr});
  }
}

bool Inference::add(const Input& input) {
  for (const auto& [name, range] : input.desc.ranges) {
    const Interval known = range_within(Dim(name), ranges_);
    if (symbols_.contains(name) && (range.low > known.low || range.high < known.high)) return false;
  }
  narrow_ranges(ranges_, input.desc);
  Graph alone{.inputs = {input}};
  attach_ranges(alone.inputs[0].desc, ranges_);
  function_.inputs.push_back(with_inputs(alone).inputs[0]);
  define(input, function_.inputs.back().tensor);
  return true;
}

void Inference::define(const Input& input, const expr::Tensor& placeholder) {
  scope_.define(placeholder->name, placeholder);
  described_[input.desc.name] = input.desc;
  for (const Dim& size : input.desc.shape) {
    if (size.is_constant() || !symbols_.insert(as_atom(size)->name).second) continue;
    const Interval range = range_within(size, ranges_);
    shape_env_.require_le(range.low, size, "");
    shape_env_.require_le(size, range.high, "");
  }
}

const Inference::Failure* Inference::add(const Operator& op) {
  added_.insert(&op);
  const Failure* failure = nullptr;
  for (const std::string_view name : values_read(op)) {
    if (const auto found = stopped_by_.find(name); found != stopped_by_.end()) failure = found->second;
  }
  if (failure == nullptr) {
    try {
      run(op);
    } catch (const Error& error) {
      failure = &failures_.emplace_back(Failure{error, &op});
    }
  }
  for (const TensorDesc& output : op.outputs) {
    if (failure != nullptr && !output.name.empty()) stopped_by_[output.name] = failure;
  }
  return failure;
}

void Inference::run(const Operator& op) {
  const std::array operators = {&op};
  check_supported(operators);
  const std::size_t earlier = function_.guards.size();
  scope_.run(operators, {}, shape_env_);
  check_guards(std::span(function_.guards).subspan(earlier), ranges_);
  if (is_conversion(op)) {
    const TensorDesc source = desc(op.inputs[0].name);
    TensorDesc& result = described_[op.outputs[0].name] = conversion_result(op.attributes, source);
    // The attributes give the original shape only in the default axis order, so keep the source's exact
    // origin.
    if (!result.origin_shape.empty() && !source.origin_shape.empty()) {
      result.origin_shape = source.origin_shape;
      result.origin_format = source.origin_format;
    }
  }
}

bool Inference::reaches(std::string_view value) {
  const expr::Tensor tensor = stopped_by_.contains(value) ? expr::Tensor() : scope_.find(value);
  return tensor.defined() && !tensor->aggregate();
}

TensorDesc Inference::desc(std::string_view value) {
  if (const auto found = stopped_by_.find(value); found != stopped_by_.end()) {
    const Error& cause = found->second->error;
    fail(cause.kind(), "cannot infer '{}': {}", value, cause.what());
  }
  TensorDesc result;
  if (const auto found = described_.find(value); found != described_.end()) {
    result = found->second;
  } else if (const auto constant = graph_.constants.find(value); constant != graph_.constants.end()) {
    result = constant->second.desc();
  } else if (const expr::Tensor tensor = scope_.find(value); tensor.defined()) {
    if (tensor->aggregate()) fail(ErrorKind::type, "'{}' is a sequence or an optional, not a tensor", value);
    result = {.shape = tensor.shape(), .dtype = tensor.dtype()};
  } else {
    fail(ErrorKind::value, "'{}' is not an input, a constant or the output of any node", value);
  }
  result.name = value;
  attach_ranges(result, ranges_);
  return result;
}

}  // namespace tensorkiln::graph
