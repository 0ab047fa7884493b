#include <algorithm>
#include <iomanip>
#include <sstream>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "frontends/ge/translation.h"
#include "frontends/graph/state.h"

namespace tensorkiln::ge::detail {
namespace {

std::vector<Output> wanted_outputs(Access::GraphState& state) {
  std::vector<Access::GraphState::Outputs> lists = state.outputs;
  if (lists.empty()) {
    state.gather();
    std::unordered_set<NodePtr> read;
    for (const NodePtr& node : state.members) {
      for (const NodePtr& source : node->sources()) read.insert(source);
    }
    for (const NodePtr& node : state.members) {
      if (!read.contains(node) && !node->is_data()) lists.push_back({node});
    }
  }
  std::vector<Output> outputs;
  for (const auto& [node, indexes, name] : lists) {
    if (!node) fail(ErrorKind::value, "an output of the graph '{}' is an empty Operator", state.name);
    if (!name.empty()) outputs.push_back({node, node->outputs.find(name)});
    for (const std::size_t index : indexes) outputs.push_back({node, node->outputs.find(index)});
    if (!name.empty() || !indexes.empty()) continue;
    node->outputs.find(std::size_t{0});
    for (const Place place : node->outputs.places()) outputs.push_back({node, place});
  }
  if (outputs.empty()) fail(ErrorKind::value, "the graph '{}' has no outputs", state.name);
  return outputs;
}

/// Null unless it is an integer.
const int64_t* index_of(const Node& data) {
  const auto* attribute = std::get_if<Attribute>(data.find_attribute("index"));
  return attribute != nullptr ? attribute->get_if<int64_t>() : nullptr;
}

/// Throws if the `index` attributes that were set contradict the order of `data`.
void check_order(const std::vector<NodePtr>& data) {
  const Node* last = nullptr;
  for (const NodePtr& node : data) {
    if (!node->attributes.contains("index") || index_of(*node) == nullptr) continue;
    if (last != nullptr && *index_of(*node) < *index_of(*last)) {
      fail(ErrorKind::value,
           "{} has the index {} and {} has {}, but the indexes of the {} inputs are not 0 to {}",
           last->title(), *index_of(*last), node->title(), *index_of(*node), data.size(), data.size() - 1);
    }
    last = node.get();
  }
}

/// Sorted by their `index` attributes if those are a permutation of 0 to n - 1, and otherwise unchanged.
std::vector<NodePtr> in_feeding_order(const std::vector<NodePtr>& data) {
  std::vector<NodePtr> ordered(data.size());
  for (const NodePtr& node : data) {
    const int64_t* index = index_of(*node);
    if (index == nullptr || *index < 0 || *index >= std::ssize(data) || ordered[*index]) {
      check_order(data);
      return data;
    }
    ordered[*index] = node;
  }
  return ordered;
}

/// A Data or a Const becomes no operator, so no definition checks its attributes.
void check_only_attribute(const Node& node, std::string_view known) {
  for (const auto& [name, value] : node.attributes) {
    if (name != known && !is_annotation(name))
      fail(ErrorKind::unsupported, "{}: the attribute '{}' would have no effect", node.title(), name);
  }
}

std::string ports_record(const Node& node) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  for (const Ports* side : {&node.inputs, &node.outputs}) {
    for (const Port& port : side->list) {
      text << side->word << ' ' << static_cast<int>(port.kind) << ' ' << std::quoted(port.name) << ' '
           << port.slots.size();
      for (const Slot& slot : port.slots)
        text << ' ' << (slot.known == Slot::Known::given ? slot.desc.GetFormat() : -1);
      text << '\n';
    }
  }
  return text.str();
}

class Translator {
 public:
  Model model;

  void add(const Node& node) {
    if (!names_.insert(node.name).second && !node.loaded) {
      fail(ErrorKind::value, "two operators are named '{}'", node.name);
    }
    if (node.is_data()) return add_data(node);
    if (node.is_const()) return add_const(node);
    add_operator(node);
  }

  Model::Value value_of(const Output& output) const {
    return values_.at(output.node.get())[output.node->outputs.index_of(output.place)];
  }

 private:
  void add_data(const Node& node) {
    check_only_attribute(node, "index");
    const std::optional<TensorDesc> desc = known_output(node, node.outputs.find(std::size_t{0}));
    model.graph.inputs.push_back(
        {desc ? from_ge(*desc, node.name) : tk::TensorDesc{.name = node.name}, desc && has_rank(*desc)});
    model.input_formats.push_back(add_source(node, desc.value_or(TensorDesc())));
  }

  void add_const(const Node& node) {
    check_only_attribute(node, "value");
    const Tensor* value = node.const_value();
    if (value == nullptr)
      fail(ErrorKind::value, "{}: the attribute 'value' is not set to a tensor", node.title());
    try {
      model.graph.constants.emplace(node.name, from_ge(*value).clone());
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", node.title(), error.what());
    }
    add_source(node, known_output(node, node.outputs.find(std::size_t{0})).value_or(TensorDesc()));
  }

  Format add_source(const Node& node, const TensorDesc& desc) {
    const Format format = given_format({desc, Slot::Known::given, {}}, FORMAT_ND);
    values_[&node].assign(node.outputs.places().size(), {node.name, format});
    if (format != FORMAT_ND) {
      model.graph.metadata[ports_key(node.name)] =
          fmt::format("output 0 \"y\" 1 {}\n", static_cast<int>(format));
    }
    return format;
  }

  Model::Value input_of(const Node& node, Place place) const {
    const Output& source = node.inputs[place].source;
    if (source.node) return value_of(source);
    if (node.inputs.list[place.port].kind != PortKind::optional || !node.failed_link.empty()) {
      fail(ErrorKind::value, "{}: the input '{}' is not connected{}{}", node.title(),
           node.inputs.label(place),
           node.failed_link.empty() ? "" : ", and SetInput failed: ", node.failed_link);
    }
    return {"", FORMAT_ND};
  }

  void add_operator(const Node& node) {
    std::vector<tk::TensorDesc> inputs;
    std::vector<Format> source_formats;
    for (const Place place : node.inputs.places()) {
      const auto [name, format] = input_of(node, place);
      inputs.push_back({.name = name});
      source_formats.push_back(format);
    }
    tk::detail::drop_trailing_gaps(inputs);
    auto [op, format] = translate(node, source_formats);
    op.inputs = std::move(inputs);
    const std::vector<Place> places = node.outputs.places();
    for (std::size_t i = 0; i < places.size(); ++i) {
      const std::string name = node.loaded && i < node.loaded->outputs.size() ? node.loaded->outputs[i].name
                               : places.size() == 1                           ? node.name
                                                    : fmt::format("{}:{}", node.name, i);
      op.outputs.push_back({.name = name});
      values_[&node].push_back({name, given_format(node.outputs[places[i]], format)});
    }
    model.graph.operators.push_back(std::move(op));
    model.graph.metadata[ports_key(node.name)] = ports_record(node);
  }

  std::unordered_set<std::string> names_;
  std::unordered_map<const Node*, std::vector<Model::Value>> values_;
};

}  // namespace

std::string ports_key(const std::string& node) { return "ge.ports/" + node; }

Model to_model(Access::GraphState& state) {
  if (std::ranges::count(state.inputs, nullptr) > 0) {
    fail(ErrorKind::value, "an input of the graph '{}' is an empty Operator", state.name);
  }
  const std::vector<Output> outputs = wanted_outputs(state);
  std::vector<NodePtr> roots, data;
  std::ranges::copy_if(state.inputs.empty() ? state.members : state.inputs, std::back_inserter(roots),
                       &Node::is_data);
  for (const Output& output : outputs) roots.push_back(output.node);
  const std::vector<NodePtr> nodes = topological_order(roots);
  std::ranges::copy_if(nodes, std::back_inserter(data), &Node::is_data);

  Translator translator;
  Model& model = translator.model;
  model.graph = {.name = state.name, .metadata = state.metadata};
  for (const NodePtr& node : in_feeding_order(data)) translator.add(*node);
  for (const NodePtr& node : nodes) {
    if (!node->is_data()) translator.add(*node);
  }
  std::unordered_map<std::string, std::size_t> seen;
  std::vector<std::string> positions;
  for (const Output& output : outputs) {
    const std::string& name = model.outputs.emplace_back(translator.value_of(output)).name;
    const auto [entry, is_new] = seen.emplace(name, seen.size());
    if (is_new) model.graph.outputs.push_back(name);
    positions.push_back(std::to_string(entry->second));
  }
  if (seen.size() < outputs.size()) model.graph.metadata[outputs_key] = join(positions, " ");
  return std::move(model);
}

}  // namespace tensorkiln::ge::detail
