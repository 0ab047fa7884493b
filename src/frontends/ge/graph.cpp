// ge::Graph.
#include <algorithm>

#include "base/error.h"
#include "frontends/ge/node.h"
#include "frontends/ge/translation.h"

namespace tensorkiln::ge {

using detail::Access;
using detail::attempt;
using detail::NodePtr;
using detail::text_of;

namespace {

template <typename Item, typename Convert>
void set_outputs(Access::GraphState& state, const std::vector<Item>& items, Convert convert) {
  attempt([&] {
    state.outputs.clear();
    for (const Item& item : items) state.add(state.outputs.emplace_back(convert(item)).node);
  });
}

template <typename Text>
graphStatus list_names(Access::GraphState& state, std::vector<Text>& names) {
  return attempt([&] {
    state.gather();
    names.clear();
    for (const NodePtr& node : state.members) names.emplace_back(node->name);
  });
}

}  // namespace

void Graph::State::add(const NodePtr& node) {
  if (!node || !is_member.insert(node.get()).second) return;
  members.push_back(node);
  gather(members.size() - 1);
}

void Graph::State::gather(std::size_t first) {
  for (std::size_t i = first; i < members.size(); ++i) {
    std::vector<NodePtr> neighbours = members[i]->sources();
    for (const auto& reader : members[i]->readers) neighbours.push_back(reader.lock());
    for (NodePtr& node : neighbours) {
      if (node && is_member.insert(node.get()).second) members.push_back(std::move(node));
    }
  }
}

Graph::Graph(const AscendString& name) : state_(std::make_shared<State>()) { state_->name = text_of(name); }

std::string Graph::GetName() const { return state_->name; }

graphStatus Graph::GetName(AscendString& name) const {
  return attempt([&] { name = state_->name; });
}

bool Graph::IsValid() const { return !state_->members.empty(); }

Graph& Graph::SetInputs(const std::vector<Operator>& inputs) {
  attempt([&] {
    state_->inputs.clear();
    for (const Operator& op : inputs) state_->add(state_->inputs.emplace_back(Access::pointer(op)));
  });
  return *this;
}

Graph& Graph::SetOutputs(const std::vector<Operator>& outputs) {
  set_outputs(*state_, outputs, [](const Operator& op) { return State::Outputs{Access::pointer(op)}; });
  return *this;
}

Graph& Graph::SetOutputs(const std::vector<std::pair<Operator, std::vector<size_t>>>& outputs) {
  set_outputs(*state_, outputs,
              [](const auto& item) { return State::Outputs{Access::pointer(item.first), item.second}; });
  return *this;
}

Graph& Graph::SetOutputs(std::initializer_list<std::pair<Operator, std::vector<size_t>>> outputs) {
  return SetOutputs(std::vector(outputs));
}

Graph& Graph::SetOutputs(const std::vector<std::pair<Operator, std::string>>& outputs) {
  set_outputs(*state_, outputs,
              [](const auto& item) { return State::Outputs{Access::pointer(item.first), {}, item.second}; });
  return *this;
}

graphStatus Graph::AddOp(const Operator& op) {
  return attempt([&] {
    Access::node(op);
    state_->add(Access::pointer(op));
  });
}

graphStatus Graph::FindOpByName(const AscendString& name, Operator& op) const {
  return attempt([&] {
    const auto find = [&] { return std::ranges::find(state_->members, text_of(name), &detail::Node::name); };
    if (find() == state_->members.end()) state_->gather();
    const auto found = find();
    if (found == state_->members.end())
      fail(ErrorKind::value, "the graph '{}' has no operator '{}'", state_->name, text_of(name));
    op = Access::handle(*found);
  });
}

graphStatus Graph::FindOpByType(const AscendString& type, std::vector<Operator>& ops) const {
  return attempt([&] {
    state_->gather();
    ops.clear();
    for (const NodePtr& node : state_->members) {
      if (node->type == text_of(type)) ops.push_back(Access::handle(node));
    }
  });
}

graphStatus Graph::GetAllOpName(std::vector<std::string>& names) const { return list_names(*state_, names); }
graphStatus Graph::GetAllOpName(std::vector<AscendString>& names) const { return list_names(*state_, names); }

graphStatus Graph::SaveToFile(const AscendString& path) const {
  return attempt([&] { detail::finish(detail::to_model(*state_).graph).save(text_of(path)); });
}

graphStatus Graph::LoadFromFile(const AscendString& path) {
  return attempt([&] { *state_ = detail::from_graph(tk::Graph::load(text_of(path))); });
}

}  // namespace tensorkiln::ge
