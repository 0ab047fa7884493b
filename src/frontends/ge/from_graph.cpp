#include <algorithm>
#include <iomanip>
#include <sstream>
#include <unordered_map>

#include "base/error.h"
#include "frontends/ge/translation.h"
#include "frontends/graph/state.h"
#include "graph/conversion.h"
#include "graph/definition.h"
#include "graph/graph.h"
#include "ops/dtype_codes.h"

namespace tensorkiln::ge::detail {
namespace {

using tk::detail::GraphAccess;

std::istringstream reader_of(const std::string& text) {
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  return in;
}

/// False if the record is damaged.
bool read_ports(const std::string& record, Node& node) {
  std::istringstream in = reader_of(record);
  std::string side, name;
  int kind = 0;
  for (std::size_t count = 0; in >> side >> kind >> std::quoted(name) >> count;) {
    if (kind < 0 || kind > static_cast<int>(PortKind::dynamic) || count > record.size()) return false;
    Port port{name, static_cast<PortKind>(kind), std::vector<Slot>(count)};
    if (port.kind != PortKind::dynamic && count != 1) return false;
    for (Slot& slot : port.slots) {
      int format = 0;
      if (!(in >> format)) return false;
      if (format >= 0) slot = {TensorDesc({}, static_cast<Format>(format)), Slot::Known::given, {}};
    }
    (side == "input" ? node.inputs : node.outputs).list.push_back(std::move(port));
  }
  return in.eof() && !record.empty();
}

/// The definition's ports, or numbered ones for an operator that has none.
void declare_ports(Ports& side, std::vector<graph::Port> ports, std::size_t values, const char* stem) {
  using Kind = graph::Port::Kind;
  if (ports.size() < values && !graph::has_dynamic_port(ports)) ports.push_back({stem, Kind::dynamic});
  side.list.clear();
  for (const graph::Port& port : ports) {
    const std::size_t left = values - std::min(values, side.list.size());
    if (port.kind == Kind::dynamic) {
      side.list.push_back({port.name, PortKind::dynamic, std::vector<Slot>(left)});
    } else if (left > 0 || &side == &side.node.inputs) {
      side.list.push_back({port.name, tk::detail::kind_of(port), {Slot()}});
    }
  }
}

class Loader {
 public:
  explicit Loader(const tk::Graph& graph) : graph_(graph), whole_(GraphAccess::snapshot(graph)) {
    state.name = whole_->name;
    state.metadata = whole_->metadata;
    std::erase_if(state.metadata, [](const auto& entry) {
      return entry.first.starts_with(ports_key("")) || entry.first == outputs_key;
    });
    for (const auto& [name, tensor] : whole_->constants) add_const(name, tensor);
    for (const graph::Input& input : whole_->inputs) {
      input.default_value.defined() ? add_const(input.desc.name, input.default_value) : add_data(input);
    }
    for (const graph::Operator* op : graph::topological_order(*whole_)) add_operator(*op);
    add_outputs();
  }

  Access::GraphState state;

 private:
  std::string record(const std::string& key) const {
    const auto found = whole_->metadata.find(key);
    return found != whole_->metadata.end() ? found->second : "";
  }

  const Output& value(std::string_view name) const {
    const auto found = values_.find(name);
    if (found == values_.end())
      fail(ErrorKind::value, "'{}' is not an input, a constant or the output of any node", name);
    return found->second;
  }

  /// Gives `desc` the format that was recorded for it.
  NodePtr add_source(const std::string& name, const char* type, TensorDesc& desc) {
    if (Node saved("", ""); read_ports(record(ports_key(name)), saved) && !saved.outputs.places().empty()) {
      desc.SetFormat(saved.outputs[saved.outputs.find(std::size_t{0})].desc.GetFormat());
    }
    NodePtr node = Access::pointer(OperatorFactory::CreateOperator(name, type));
    values_[name] = {node, node->outputs.find(std::size_t{0})};
    state.add(node);
    return node;
  }

  void add_const(const std::string& name, const tk::Tensor& tensor) {
    Tensor theirs = to_ge(tensor);
    add_source(name, "Const", theirs.MutableTensorDesc())->attributes.insert_or_assign("value", theirs);
  }

  void add_data(const graph::Input& input) {
    TensorDesc desc = to_ge(input.desc);
    if (!input.has_shape) desc.SetUnknownDimNumShape();
    const NodePtr node = add_source(input.desc.name, "Data", desc);
    Access::handle(node).SetAttr("index", std::ssize(state.inputs)).UpdateInputDesc(0U, desc);
    state.inputs.push_back(node);
  }

  void add_operator(const graph::Operator& op) {
    const auto node = std::make_shared<Node>(op.name, op.definition->type);
    node->loaded = op;
    // A record may be out of date, if the graph was edited through the graph API.
    if (!read_ports(record(ports_key(op.name)), *node) || node->inputs.places().size() < op.inputs.size() ||
        node->outputs.places().size() != op.outputs.size() || !required_inputs_fit(*node, op)) {
      declare_ports(node->inputs, op.definition->inputs, op.inputs.size(), "x");
      declare_ports(node->outputs, op.definition->outputs, op.outputs.size(), "y");
    }
    for (const auto& [name, attribute] : op.attributes) {
      const auto* tensor = attribute.get_if<tk::Tensor>();
      const std::size_t start = name.starts_with(graph::note_prefix) ? graph::note_prefix.size() : 0;
      node->attributes.emplace(name.substr(start), tensor != nullptr ? Value(to_ge(*tensor)) : attribute);
    }
    describe_outputs(node, op, connect_inputs(node, op));
    state.add(node);
  }

  static bool required_inputs_fit(const Node& node, const graph::Operator& op) {
    const std::vector<Place> places = node.inputs.places();
    return std::all_of(places.begin() + std::ssize(op.inputs), places.end(),
                       [&](Place place) { return node.inputs.list[place.port].kind == PortKind::optional; });
  }

  /// Returns the format of each input's source.
  std::vector<Format> connect_inputs(const NodePtr& node, const graph::Operator& op) {
    const std::vector<Place> places = node->inputs.places();
    std::vector<Format> source_formats(places.size(), FORMAT_ND);
    std::size_t connected = 0;
    for (std::size_t i = 0; i < op.inputs.size(); ++i) {
      if (op.inputs[i].name.empty()) continue;
      ++connected;
      Slot& slot = node->inputs[places[i]];
      slot.source = value(op.inputs[i].name);
      slot.source.node->readers.push_back(node);
      TensorDesc desc = known_output(*slot.source.node, slot.source.place).value_or(TensorDesc());
      source_formats[i] = desc.GetFormat();
      desc.SetFormat(slot.desc.GetFormat());
      if (slot.known == Slot::Known::given) slot.desc = desc;
    }
    const std::vector<std::string_view> read = graph::values_read(op);
    for (const std::string_view name : std::span(read).subspan(connected))
      node->captured.push_back(value(name).node);
    return source_formats;
  }

  void describe_outputs(const NodePtr& node, const graph::Operator& op,
                        std::span<const Format> source_formats) {
    const Format format = translate(*node, source_formats).format;
    const std::vector<Place> places = node->outputs.places();
    for (std::size_t i = 0; i < op.outputs.size(); ++i) {
      if (op.outputs[i].name.empty()) continue;
      values_[op.outputs[i].name] = {node, places[i]};
      const std::optional<tk::TensorDesc> ours = GraphAccess::try_desc(graph_, op.outputs[i].name);
      if (!ours) continue;
      Slot& slot = node->outputs[places[i]];
      TensorDesc desc = to_ge(*ours);
      if (desc.GetFormat() == FORMAT_ND) desc.SetFormat(given_format(slot, format));
      slot.desc = std::move(desc);
      if (slot.known == Slot::Known::no) slot.known = Slot::Known::inferred;
    }
  }

  void add_outputs() {
    std::vector<std::string> names;
    std::istringstream in = reader_of(record(outputs_key));
    for (std::size_t position = 0; in >> position && position < whole_->outputs.size();)
      names.push_back(whole_->outputs[position]);
    for (const std::string& name : names.size() > whole_->outputs.size() ? names : whole_->outputs) {
      const auto& [node, place] = value(name);
      state.outputs.push_back({node, {node->outputs.index_of(place)}});
    }
  }

  const tk::Graph& graph_;
  const std::shared_ptr<const graph::Graph> whole_;
  std::unordered_map<std::string_view, Output> values_;
};

}  // namespace

Access::GraphState from_graph(const tk::Graph& graph) { return std::move(Loader(graph).state); }

}  // namespace tensorkiln::ge::detail
