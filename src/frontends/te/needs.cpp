#include "frontends/te/needs.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>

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
  bool has_symbols = false;
  std::uint64_t age = 0;
  std::optional<std::uint64_t> reader;
  std::vector<expr::SymbolSource> symbols;
  std::vector<Guard> guards;
};

Needs::Needs(expr::Function function) {
  if (function.symbols.empty() && function.guards.empty()) return;
  static std::atomic<std::uint64_t> clock{0};
  node_ = std::make_shared<Node>();
  node_->has_symbols = !function.symbols.empty();
  node_->age = ++clock;
  node_->symbols = std::move(function.symbols);
  node_->guards = std::move(function.guards);
}

Needs::Needs(std::vector<Guard> guards, const expr::Tensor& reader)
    : Needs(expr::Function{.guards = std::move(guards)}) {
  if (node_) node_->reader = reader->serial;
}

Needs& Needs::operator|=(const Needs& other) {
  if (!other.node_ || other.node_ == node_) return *this;
  if (!node_) return *this = other;
  const bool any_symbols = has_symbols() || other.has_symbols();
  node_ = std::make_shared<Node>(Node::Parts{node_, other.node_});
  node_->has_symbols = any_symbols;
  return *this;
}

bool Needs::has_symbols() const { return node_ && node_->has_symbols; }

std::vector<std::shared_ptr<Needs::Node>> Needs::leaves() const {
  if (!node_) return {};
  std::vector<std::shared_ptr<Node>> nodes = {node_};
  std::unordered_set<const Node*> seen;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const auto& part : nodes[i]->parts) {
      if (part && seen.insert(part.get()).second) nodes.push_back(part);
    }
  }
  std::erase_if(nodes, [](const auto& node) { return node->parts[0] != nullptr; });
  std::ranges::sort(nodes, {}, &Node::age);
  return nodes;
}

Needs Needs::without_reads_of(const std::unordered_set<std::uint64_t>& readers) const {
  Needs kept, one;
  for (const auto& node : leaves()) {
    one.node_ = node;
    if (!node->reader || !readers.contains(*node->reader)) kept |= one;
  }
  return kept;
}

void Needs::add_to(expr::Function& function) const {
  for (const auto& node : leaves()) {
    function.symbols.insert(function.symbols.end(), node->symbols.begin(), node->symbols.end());
    function.guards.insert(function.guards.end(), node->guards.begin(), node->guards.end());
  }
}

}  // namespace tensorkiln::api
