// The bytes are a function. An input is named for its position among the plan's constants, and an output for
// its position among the graph's tensors.
#include "program/unpacking.h"

#include <algorithm>
#include <charconv>

#include "expr/compute.h"
#include "formats/kiln/functions.h"
#include "program/kept_graph.h"
#include "runtime/container.h"

namespace tensorkiln::api {
namespace {

/// A copy of anything smaller costs little more than its formula does.
constexpr std::int64_t least_bytes = std::int64_t{16} << 10;

std::vector<Tensor> tensors_of(graph::Graph& graph) {
  std::vector<Tensor> tensors;
  replace_tensors(graph, [&](const Tensor& tensor) { return tensors.emplace_back(tensor); });
  return tensors;
}

const Tensor& named(std::span<const Tensor> tensors, std::string_view name) {
  std::size_t position = tensors.size();
  std::from_chars(name.data(), name.data() + name.size(), position);
  if (position >= tensors.size()) fail(ErrorKind::value, "its code refers to a weight that it does not have");
  return tensors[position];
}

}  // namespace

Positions::Positions(std::span<const Tensor> tensors) : tensors_(tensors) {
  for (int i = 0; i < std::ssize(tensors); ++i) by_address_.emplace(tensors[i].raw_data(), i);
}

int Positions::find(const Tensor& tensor) const {
  for (auto [entry, end] = by_address_.equal_range(tensor.raw_data()); entry != end; ++entry) {
    const Tensor& known = tensors_[entry->second];
    if (known.dtype() == tensor.dtype() && std::ranges::equal(known.shape(), tensor.shape()))
      return entry->second;
  }
  return -1;
}

std::string write_unpacking(graph::Graph graph, const compiler::HeldWeights& held,
                            std::span<const Tensor> constants) {
  const Positions positions(constants);
  const std::vector<Tensor> weights = tensors_of(graph);
  expr::Function function;
  std::unordered_map<int, expr::Tensor> inputs;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const expr::Tensor* formula = find_held(held, weights[i]);
    if (formula == nullptr || weights[i].nbytes() < least_bytes) continue;
    bool is_in_plan = true;
    const expr::Tensor saved = reading(*formula, [&](const expr::Tensor& constant) {
      const int position = positions.find(constant->data());
      is_in_plan = is_in_plan && position >= 0;
      if (!is_in_plan) return constant;
      expr::Tensor& input = inputs[position];
      if (!input.defined()) {
        input = expr::placeholder(constant.shape(), constant.dtype(), std::to_string(position));
        function.inputs.push_back({input});
      }
      return input;
    });
    if (is_in_plan) function.outputs.push_back({std::to_string(i), saved});
  }
  runtime::Section none(runtime::weights_section);
  const auto store = [&](Bytes elements) { return none.append(std::move(elements)); };
  graph::manifest::ConstantWriter writer(store);
  std::string bytes = graph::manifest::write_function(function, writer);
  TK_ASSERT(none.parts().empty());
  return bytes;
}

compiler::HeldWeights read_unpacking(std::string_view bytes, graph::Graph graph,
                                     std::span<const Tensor> constants) {
  using graph::manifest::ConstantReader;
  ConstantReader no_constants({}, ConstantReader::Elements::shared);
  expr::Function function;
  try {
    function = graph::manifest::read_function(bytes, no_constants);
  } catch (const protozero::exception&) {
    fail(ErrorKind::value, "its code is not a well-formed protobuf message");
  }
  const std::vector<Tensor> weights = tensors_of(graph);
  compiler::HeldWeights held;
  for (const auto& [name, formula] : function.outputs) {
    held.emplace(named(weights, name).raw_data(), reading(formula, [&](const expr::Tensor& input) {
                   return expr::constant(named(constants, input->name), input->name);
                 }));
  }
  return held;
}

}  // namespace tensorkiln::api
