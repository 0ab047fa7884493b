// An Operator's names, links and ports.
#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "frontends/ge/node.h"

namespace tensorkiln::ge {

using detail::Access;
using detail::attempt;
using detail::Node;
using detail::Place;
using detail::Ports;
using detail::Slot;
using detail::text_of;
using detail::value_or_default;

namespace {

using Side = Ports Node::*;

template <typename Input>
void link(const Operator& op, const Input& input, const Operator& source,
          FunctionRef<Place(const Node&)> output) {
  const graphStatus status = attempt([&] {
    Node& node = Access::node(op);
    Slot& slot = node.inputs[node.inputs.find(input)];
    // If the source is at fault, the port must not keep an older one.
    slot.source = {};
    slot.source = {Access::pointer(source), output(Access::node(source))};
    slot.source.node->readers.push_back(Access::pointer(op));
  });
  if (status != GRAPH_SUCCESS && !op.IsEmpty()) Access::node(op).failed_link = GEGetErrorMsg();
}

template <typename... Where>
TensorDesc desc_at(const Operator& op, Side side, const Where&... where) {
  return value_or_default([&] {
    const Node& node = Access::node(op);
    const auto known = side == &Node::inputs ? detail::known_input : detail::known_output;
    return known(node, (node.*side).find(where...)).value_or(TensorDesc());
  });
}

template <typename... Where>
graphStatus update(const Operator& op, Side side, const TensorDesc& desc, const Where&... where) {
  return attempt([&] {
    Node& node = Access::node(op);
    Slot& slot = (node.*side)[(node.*side).find(where...)];
    slot.desc = desc;
    slot.known = Slot::Known::given;
    // A Data's output takes its description from its input.
    if (node.is_data() && side == &Node::inputs && !desc.GetShape().GetDims().empty()) {
      for (const Place place : node.outputs.places()) node.outputs[place].known = Slot::Known::no;
    }
  });
}

int32_t dynamic_count(const Operator& op, Side side, const AscendString& name) {
  return value_or_default([&] {
    const Ports& ports = Access::node(op).*side;
    const auto port = std::ranges::find(ports.list, text_of(name), &detail::Port::name);
    if (port == ports.list.end() || port->kind != PortKind::dynamic) {
      fail(ErrorKind::value, "{} has no dynamic {} '{}'", ports.node.title(), ports.word, text_of(name));
    }
    return static_cast<int32_t>(port->slots.size());
  });
}

bool is_in_use(const Node& node, Place place) {
  const Slot& slot = node.inputs[place];
  return node.inputs.list[place.port].kind != PortKind::optional || slot.source.node ||
         slot.known != Slot::Known::no;
}

}  // namespace

Operator::Operator(const AscendString& name, const AscendString& type)
    : node_(std::make_shared<Node>(text_of(name), text_of(type))) {
  static std::atomic<std::uint64_t> unnamed;
  if (node_->name.empty()) node_->name = fmt::format("{}_{}", node_->type, unnamed++);
}

std::string Operator::GetName() const {
  return value_or_default([&] { return Access::node(*this).name; });
}

graphStatus Operator::GetName(AscendString& name) const {
  return attempt([&] { name = Access::node(*this).name; });
}

std::string Operator::GetOpType() const {
  return value_or_default([&] { return Access::node(*this).type; });
}

graphStatus Operator::GetOpType(AscendString& type) const {
  return attempt([&] { type = Access::node(*this).type; });
}

Operator& Operator::SetInput(const AscendString& name, const Operator& source) {
  link(*this, text_of(name), source, [](const Node& node) {
    if (const std::size_t count = node.outputs.places().size(); count != 1) {
      fail(ErrorKind::value, "{} has {} outputs; give the name or the index of one", node.title(), count);
    }
    return node.outputs.find(std::size_t{0});
  });
  return *this;
}

Operator& Operator::SetInput(const AscendString& name, const Operator& source, const AscendString& output) {
  link(*this, text_of(name), source, [&](const Node& node) { return node.outputs.find(text_of(output)); });
  return *this;
}

Operator& Operator::SetInput(const AscendString& name, const Operator& source, uint32_t output) {
  link(*this, text_of(name), source, [&](const Node& node) { return node.outputs.find(output); });
  return *this;
}

Operator& Operator::SetInput(uint32_t index, const Operator& source, uint32_t output) {
  link(*this, index, source, [&](const Node& node) { return node.outputs.find(output); });
  return *this;
}

graphStatus Operator::GetInputConstData(const AscendString& name, Tensor& data) const {
  Operator source;
  const graphStatus status = attempt([&] {
    const Node& node = Access::node(*this);
    const detail::NodePtr& found = node.inputs[node.inputs.find(text_of(name))].source.node;
    if (!found || !found->is_const())
      fail(ErrorKind::value, "{}: the input '{}' is not a Const", node.title(), text_of(name));
    source = Access::handle(found);
  });
  return status == GRAPH_SUCCESS ? source.GetAttr("value", data) : status;
}

size_t Operator::GetInputsSize() const {
  return value_or_default([&] {
    const Node& node = Access::node(*this);
    return std::ranges::count_if(node.inputs.places(), [&](Place place) { return is_in_use(node, place); });
  });
}

size_t Operator::GetOutputsSize() const {
  return value_or_default([&] { return Access::node(*this).outputs.places().size(); });
}

int32_t Operator::GetDynamicInputNum(const AscendString& name) const {
  return dynamic_count(*this, &Node::inputs, name);
}
int32_t Operator::GetDynamicOutputNum(const AscendString& name) const {
  return dynamic_count(*this, &Node::outputs, name);
}

bool Operator::TryGetInputDesc(const std::string& name, TensorDesc& out) const {
  return GRAPH_SUCCESS == attempt([&] {
           const Node& node = Access::node(*this);
           const Place place = node.inputs.find(name);
           if (!is_in_use(node, place))
             fail(ErrorKind::value, "{}: the optional input '{}' is not in use", node.title(), name);
           out = detail::known_input(node, place).value_or(TensorDesc());
         });
}

TensorDesc Operator::GetInputDesc(const std::string& name) const {
  return desc_at(*this, &Node::inputs, name);
}
TensorDesc Operator::GetInputDesc(uint32_t index) const { return desc_at(*this, &Node::inputs, index); }
TensorDesc Operator::GetOutputDesc(const std::string& name) const {
  return desc_at(*this, &Node::outputs, name);
}
TensorDesc Operator::GetOutputDesc(uint32_t index) const { return desc_at(*this, &Node::outputs, index); }

TensorDesc Operator::GetDynamicInputDesc(const std::string& name, unsigned int index) const {
  return desc_at(*this, &Node::inputs, name, index);
}

TensorDesc Operator::GetDynamicOutputDesc(const std::string& name, unsigned int index) const {
  return desc_at(*this, &Node::outputs, name, index);
}

graphStatus Operator::UpdateInputDesc(const AscendString& name, const TensorDesc& desc) {
  return update(*this, &Node::inputs, desc, text_of(name));
}

graphStatus Operator::UpdateInputDesc(uint32_t index, const TensorDesc& desc) {
  return update(*this, &Node::inputs, desc, index);
}

graphStatus Operator::UpdateDynamicInputDesc(const AscendString& name, uint32_t index,
                                             const TensorDesc& desc) {
  return update(*this, &Node::inputs, desc, text_of(name), index);
}

graphStatus Operator::UpdateOutputDesc(const AscendString& name, const TensorDesc& desc) {
  return update(*this, &Node::outputs, desc, text_of(name));
}

graphStatus Operator::UpdateOutputDesc(uint32_t index, const TensorDesc& desc) {
  return update(*this, &Node::outputs, desc, index);
}

graphStatus Operator::UpdateDynamicOutputDesc(const AscendString& name, uint32_t index,
                                              const TensorDesc& desc) {
  return update(*this, &Node::outputs, desc, text_of(name), index);
}

void Operator::DynamicInputRegister(const AscendString& name, uint32_t count, bool /*push_back*/) {
  attempt([&] { Access::node(*this).inputs.declare(text_of(name), PortKind::dynamic, count); });
}

void Operator::DynamicOutputRegister(const AscendString& name, uint32_t count, bool /*push_back*/) {
  attempt([&] { Access::node(*this).outputs.declare(text_of(name), PortKind::dynamic, count); });
}

}  // namespace tensorkiln::ge
