// The memo table of a walk over an expression.
#pragma once

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "expr/expr.h"

namespace tensorkiln::expr {

/// A map from nodes that only grows. The passes make millions of short walks, and those allocate nothing.
template <typename Value>
class NodeMap {
 public:
  /// The node's value, which starts as `Value()`. The reference is good until another node is added.
  Value& operator[](const ExprNode* node) {
    Slot* slot = &slot_for(node);
    if (slot->node != nullptr) return slot->value;
    if (2 * ++count_ > slots().size()) {
      grow();
      slot = &slot_for(node);
    }
    slot->node = node;
    return slot->value;
  }

 private:
  struct Slot {
    const ExprNode* node = nullptr;
    Value value{};
  };

  std::span<Slot> slots() { return many_.empty() ? std::span<Slot>(few_) : std::span<Slot>(many_); }

  Slot& slot_for(const ExprNode* node) {
    const std::span<Slot> all = slots();
    for (std::size_t i = reinterpret_cast<std::uintptr_t>(node) * 0x9e3779b97f4a7c15ULL >> 32;; ++i) {
      Slot& slot = all[i & (all.size() - 1)];
      if (slot.node == node || slot.node == nullptr) return slot;
    }
  }

  void grow() {
    const std::span<Slot> old = slots();
    const std::vector<Slot> kept = std::exchange(many_, std::vector<Slot>(4 * old.size()));
    for (Slot& slot : old) {
      if (slot.node != nullptr) slot_for(slot.node) = std::move(slot);
    }
  }

  std::array<Slot, 32> few_{};
  std::vector<Slot> many_;
  std::size_t count_ = 0;
};

}  // namespace tensorkiln::expr
