#include "api/te/needs.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <unordered_set>

namespace tensorkiln::api {

struct Needs::Node {
  using Parts = std::array<std::shared_ptr<Node>, 2>;

  explicit Node(Parts parts = {}) : parts(std::move(parts)) {}
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  /// A chain of unions is as long as the traced program, so it is taken apart without recursion.
  ~Node() {
    std::vector<std::shared_ptr<Node>> dying;
    for (Parts next = std::move(parts);; dying.pop_back()) {
      for (auto& part : next) {
        if (part.use_count() == 1) dying.push_back(std::move(part));
      }
      if (dying.empty()) return;
      next = std::move(dying.back()->parts);
    }
  }

  Parts parts;
  std::uint64_t age = 0;
  std::vector<expr::SymbolSource> symbols;
  std::vector<Guard> guards;
};

Needs::Needs(expr::Function function) {
  if (function.symbols.empty() && function.guards.empty()) return;
  static std::atomic<std::uint64_t> clock{0};
  node_ = std::make_shared<Node>();
  node_->age = ++clock;
  node_->symbols = std::move(function.symbols);
  node_->guards = std::move(function.guards);
}

Needs& Needs::operator|=(const Needs& other) {
  if (!other.node_ || other.node_ == node_) return *this;
  node_ = node_ ? std::make_shared<Node>(Node::Parts{node_, other.node_}) : other.node_;
  return *this;
}

void Needs::add_to(expr::Function& function) const {
  if (!node_) return;
  std::vector<const Node*> nodes = {node_.get()};
  std::unordered_set<const Node*> seen;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const auto& part : nodes[i]->parts) {
      if (part && seen.insert(part.get()).second) nodes.push_back(part.get());
    }
  }
  std::ranges::sort(nodes, {}, &Node::age);
  for (const Node* node : nodes) {
    function.symbols.insert(function.symbols.end(), node->symbols.begin(), node->symbols.end());
    function.guards.insert(function.guards.end(), node->guards.begin(), node->guards.end());
  }
}

}  // namespace tensorkiln::api
