#include "program/port_descs.h"

#include <algorithm>
#include <unordered_map>

#include "graph/conversion.h"
#include "graph/graph.h"
#include "lower/inference.h"
#include "tensor/format.h"

namespace tensorkiln::program {
namespace {

void copy_format(const TensorDesc& from, TensorDesc& to) {
  to.format = from.format;
  to.origin_shape = from.origin_shape;
  to.origin_format = from.origin_format;
}

void describe_input(const TensorDesc& declared, TensorDesc& port) {
  copy_format(declared, port);
  if (port.origin_shape.empty()) return;
  Substitution fixed;
  for (std::size_t axis = 0; axis < declared.shape.size(); ++axis) {
    if (!declared.shape[axis].is_constant()) fixed.emplace_back(declared.shape[axis], port.shape[axis]);
  }
  for (Dim& size : port.origin_shape) size = substitute(size, fixed);
}

/// An output has a format if it is an input or a constant, or comes straight from a conversion.
void describe_outputs(const graph::Graph& graph, runtime::Plan& plan) {
  const auto has_format = [](const runtime::Plan::Input& input) { return input.desc.format != Format::ND; };
  const auto is_formatted_constant = [&](const TensorDesc& port) {
    const auto found = graph.constants.find(port.name);
    return found != graph.constants.end() && found->second.desc().format != Format::ND;
  };
  if (std::ranges::none_of(graph.operators, graph::is_conversion) &&
      std::ranges::none_of(plan.outputs, is_formatted_constant) &&
      std::ranges::none_of(plan.inputs, has_format))
    return;
  graph::Graph fed{.constants = graph.constants};
  for (const auto& [desc, default_value] : plan.inputs)
    fed.inputs.push_back({.desc = desc, .default_value = default_value});
  std::vector<std::string> wanted;
  wanted.reserve(plan.outputs.size());
  for (const TensorDesc& port : plan.outputs) wanted.push_back(port.name);
  graph::Inference inference(fed);
  for (const graph::Operator* op : graph::operators_for(graph, wanted)) inference.add(*op);
  for (TensorDesc& port : plan.outputs) {
    if (inference.reaches(port.name)) copy_format(inference.desc(port.name), port);
  }
}

}  // namespace

void describe_ports(const graph::Graph& graph, const graph::Ranges& dims, runtime::Plan& plan) {
  const graph::Ranges ranges = graph::input_ranges(graph.inputs, dims);
  std::unordered_map<std::string_view, const TensorDesc*> declared;
  for (const graph::Input& input : graph.inputs) declared.emplace(input.desc.name, &input.desc);
  for (runtime::Plan::Input& input : plan.inputs) {
    describe_input(*declared.at(input.desc.name), input.desc);
    graph::attach_ranges(input.desc, ranges);
  }
  for (TensorDesc& port : plan.outputs) graph::attach_ranges(port, ranges);
  describe_outputs(graph, plan);
}

}  // namespace tensorkiln::program
