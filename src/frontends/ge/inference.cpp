// InferShapeAndType: each operator is inferred as a graph of its own.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "frontends/ge/node.h"
#include "frontends/ge/translation.h"
#include "frontends/graph/state.h"

namespace tensorkiln::ge {
namespace detail {
namespace {

bool is_undescribed(const Node& node) {
  return !node.is_data() && !node.is_const() &&
         std::ranges::any_of(node.outputs.places(), [&](Place place) { return !known_output(node, place); });
}

/// A port is often updated with no shape, just to give its format. The source's then applies.
std::optional<TensorDesc> input_for_inference(const Node& node, Place place) {
  const Slot& slot = node.inputs[place];
  std::optional<TensorDesc> desc = known_input(node, place);
  if (slot.source.node && desc && desc->GetShape().GetDims().empty()) {
    if (auto theirs = known_output(*slot.source.node, slot.source.place)) return theirs;
  }
  return desc;
}

/// Gives the name of the value, which is empty for an optional input that is not in use.
std::string add_input(const Node& node, Place place, const std::optional<TensorDesc>& desc,
                      graph::Graph& graph) {
  const NodePtr& source = node.inputs[place].source.node;
  std::string name = node.inputs.label(place);
  if (!desc) {
    if (!source && node.inputs.list[place.port].kind == PortKind::optional) return "";
    fail(ErrorKind::value, "{}: the input '{}' has no description", node.title(), name);
  }
  if (const Tensor* value = source ? source->const_value() : nullptr) {
    graph.constants.emplace(name, from_ge(*value));
  } else {
    graph.inputs.push_back({from_ge(*desc, name), has_rank(*desc)});
  }
  return name;
}

void infer(Node& node) {
  if (node.is_data() || node.is_const()) return;
  graph::Graph alone;
  std::vector<Format> source_formats;
  std::vector<tk::TensorDesc> inputs;
  for (const Place place : node.inputs.places()) {
    const std::optional<TensorDesc> desc = input_for_inference(node, place);
    inputs.push_back({.name = add_input(node, place, desc, alone)});
    source_formats.push_back(desc ? desc->GetFormat() : FORMAT_ND);
  }
  tk::detail::drop_trailing_gaps(inputs);
  auto [op, format] = translate(node, source_formats);
  op.inputs = std::move(inputs);
  const std::vector<Place> places = node.outputs.places();
  for (const Place place : places)
    op.outputs.push_back({.name = node.name + ":" + node.outputs.label(place)});
  alone.operators = {op};

  const tk::Graph graph = finish(std::move(alone));
  graph.check();
  for (std::size_t i = 0; i < places.size(); ++i) {
    Slot& slot = node.outputs[places[i]];
    TensorDesc desc = to_ge(graph.desc(op.outputs[i].name));
    if (desc.GetFormat() == FORMAT_ND) {
      desc.SetFormat(given_format(slot, format));
      desc.SetOriginFormat(desc.GetFormat());
    }
    desc.SetName(slot.desc.GetName());
    if (given_format(slot, FORMAT_ND) == FORMAT_ND) slot.known = Slot::Known::inferred;
    slot.desc = std::move(desc);
  }
}

}  // namespace
}  // namespace detail

graphStatus Operator::InferShapeAndType() {
  return detail::attempt([&] {
    detail::Access::node(*this);
    for (const detail::NodePtr& node : detail::topological_order(std::array{node_}, detail::is_undescribed)) {
      // A failure upstream matters only if this operator cannot be inferred from its own ports.
      if (node == node_) {
        detail::infer(*node);
      } else if (detail::attempt([&] { detail::infer(*node); }) != GRAPH_SUCCESS) {
        const std::string cause = GEGetErrorMsg();
        if (detail::attempt([&] { detail::infer(*node_); }) != GRAPH_SUCCESS)
          fail(ErrorKind::value, "{}", cause);
        return;
      }
    }
  });
}

}  // namespace tensorkiln::ge
