#include "frontends/ge/node.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/post_order.h"
#include "base/text.h"

namespace tensorkiln::ge::detail {
namespace {

constexpr std::size_t most_dynamic_values = 1 << 16, most_listed = 32;

std::optional<TensorDesc> if_known(const Slot& slot) {
  return slot.known != Slot::Known::no ? std::optional(slot.desc) : std::nullopt;
}

}  // namespace

Place Ports::find(std::string_view name) const {
  for (std::size_t port = 0; port < list.size(); ++port) {
    if (list[port].kind != PortKind::dynamic && list[port].name == name) return {port};
  }
  for (std::size_t port = 0; port < list.size(); ++port) {
    if (!name.starts_with(list[port].name)) continue;
    Place place{port};
    std::from_chars(name.begin() + list[port].name.size(), name.end(), place.element);
    if (place.element < list[port].slots.size() && label(place) == name) return place;
  }
  refuse(fmt::format("'{}'", name));
}

Place Ports::find(std::size_t index) const {
  for (Place place{0, index}; place.port < list.size(); place.element -= list[place.port++].slots.size()) {
    if (place.element < list[place.port].slots.size()) return place;
  }
  refuse(std::to_string(index));
}

Place Ports::find(std::string_view dynamic_port, std::size_t element) const {
  const auto port = std::ranges::find(list, dynamic_port, &Port::name);
  if (port == list.end() || port->kind != PortKind::dynamic || element >= port->slots.size()) {
    refuse(fmt::format("{} of a dynamic port '{}'", element, dynamic_port));
  }
  return {static_cast<std::size_t>(port - list.begin()), element};
}

std::vector<Place> Ports::places() const {
  std::vector<Place> result;
  for (std::size_t port = 0; port < list.size(); ++port) {
    for (std::size_t element = 0; element < list[port].slots.size(); ++element)
      result.push_back({port, element});
  }
  return result;
}

std::size_t Ports::index_of(Place place) const {
  (*this)[place];
  for (const Port& port : std::span(list).first(place.port)) place.element += port.slots.size();
  return place.element;
}

std::string Ports::label(Place place) const {
  const Port& port = list[place.port];
  return port.kind == PortKind::dynamic ? port.name + std::to_string(place.element) : port.name;
}

const Slot& Ports::operator[](Place place) const {
  if (place.element >= list[place.port].slots.size()) refuse(fmt::format("'{}'", label(place)));
  return list[place.port].slots[place.element];
}

void Ports::declare(const std::string& name, PortKind kind, std::size_t count) {
  if (count > most_dynamic_values) {
    fail(ErrorKind::value, "{}: a dynamic port has at most {} values, not {}", node.title(),
         most_dynamic_values, count);
  }
  auto port = std::ranges::find(list, name, &Port::name);
  if (port == list.end()) port = list.insert(port, {name, kind, {}});
  if (port->kind != kind)
    fail(ErrorKind::value, "{}: the {} '{}' is of another kind", node.title(), word, name);
  port->slots.resize(count);
}

void Ports::refuse(const std::string& wanted) const {
  std::vector<Place> real = places();
  const bool abridged = real.size() > most_listed;
  real.resize(std::min(real.size(), most_listed));
  fail(ErrorKind::value, "{} has no {} {}; its {}s are {}{}", node.title(), word, wanted, word,
       quoted_list(real, [&](Place place) { return label(place); }), abridged ? " and more" : "");
}

Node::~Node() {
  std::vector<NodePtr> doomed;
  const auto take_sources = [&](Node& from) {
    for (Port& port : from.inputs.list) {
      for (Slot& slot : port.slots) doomed.push_back(std::move(slot.source.node));
    }
    for (NodePtr& source : from.captured) doomed.push_back(std::move(source));
  };
  for (take_sources(*this); !doomed.empty();) {
    const NodePtr next = std::move(doomed.back());
    doomed.pop_back();
    if (next.use_count() == 1) take_sources(*next);
  }
}

const Value* Node::find_attribute(const std::string& attribute) const {
  for (const auto* values : {&attributes, &defaults}) {
    if (const auto found = values->find(attribute); found != values->end()) return &found->second;
  }
  return nullptr;
}

const Tensor* Node::const_value() const {
  const auto found = attributes.find("value");
  return is_const() && found != attributes.end() ? std::get_if<Tensor>(&found->second) : nullptr;
}

std::vector<NodePtr> Node::sources() const {
  std::vector<NodePtr> result = captured;
  for (const Place place : inputs.places()) {
    if (const NodePtr& source = inputs[place].source.node) result.push_back(source);
  }
  return result;
}

std::optional<TensorDesc> known_output(const Node& node, Place place) {
  std::optional<TensorDesc> own = if_known(node.outputs[place]);
  if (node.is_data()) {
    const std::optional<TensorDesc> fed = if_known(node.inputs[{}]);
    return fed && (!own || own->GetShape().GetDims().empty()) ? fed : own;
  }
  const Tensor* value = node.const_value();
  if (value == nullptr) return own;
  TensorDesc desc = value->GetTensorDesc();
  if (own && own->GetFormat() != FORMAT_ND) desc.SetFormat(own->GetFormat());
  return desc;
}

std::optional<TensorDesc> known_input(const Node& node, Place place) {
  const Slot& slot = node.inputs[place];
  if (slot.known != Slot::Known::no) return slot.desc;
  if (slot.source.node) return known_output(*slot.source.node, slot.source.place);
  return node.is_data() && !node.outputs.list.empty() ? known_output(node, {}) : std::nullopt;
}

void check_attributes(const Node& node) {
  for (const std::string& name : node.required_attributes) {
    if (!node.attributes.contains(name))
      fail(ErrorKind::value, "{}: the attribute '{}' is not set", node.title(), name);
  }
}

std::vector<NodePtr> topological_order(std::span<const NodePtr> roots, bool (*follows)(const Node&)) {
  return post_order(
      roots,
      [&](const NodePtr& node) {
        std::vector<NodePtr> sources = node->sources();
        if (follows != nullptr)
          std::erase_if(sources, [&](const NodePtr& source) { return !follows(*source); });
        return sources;
      },
      [](const NodePtr& node, const NodePtr& source) {
        fail(ErrorKind::value, "the graph has a cycle: {} reads {}, which depends on it", node->title(),
             source->title());
      },
      [](const NodePtr& node) { return node.get(); });
}

Node& Access::node(const Operator& op) {
  if (!op.node_) fail(ErrorKind::value, "the Operator is empty");
  return *op.node_;
}

}  // namespace tensorkiln::ge::detail
