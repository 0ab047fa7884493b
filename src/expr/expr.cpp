// The ownership of nodes: interning, and destruction without recursion.
#include "expr/expr.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "core/error.h"
#include "expr/build.h"

namespace tensorkiln::expr {
namespace {

/// Deletes a node. A graph is a chain of owners as long as the model, so nodes that die in turn are queued.
template <typename Node>
void destroy(const Node* node) {
  thread_local std::vector<const Node*>* dying = nullptr;
  if (dying != nullptr) {
    dying->push_back(node);
    return;
  }
  std::vector<const Node*> queue;
  dying = &queue;
  delete node;
  while (!queue.empty()) {
    const Node* next = queue.back();
    queue.pop_back();
    delete next;
  }
  dying = nullptr;
}

bool same_fields(const ExprNode& a, const ExprNode& b) {
  return a.op == b.op && a.dtype == b.dtype && a.bits == b.bits && a.index == b.index &&
         a.tensor == b.tensor && a.axes == b.axes && a.label == b.label &&
         std::ranges::equal(a.args, b.args, {}, &PrimExpr::get, &PrimExpr::get);
}

/// The live nodes.
class Table {
 public:
  static Table& instance() {
    // Never destroyed, since static expressions may die after it would have.
    static Table* table = [] {
      const auto unlock = [] { table->mutex_.unlock(); };
      pthread_atfork([] { table->mutex_.lock(); }, unlock, unlock);
      return new Table;
    }();
    return *table;
  }

  std::shared_ptr<const ExprNode> find_or_add(ExprNode& node) {
    const std::lock_guard lock(mutex_);
    for (auto [entry, end] = entries_.equal_range(node.hash); entry != end; ++entry) {
      if (!same_fields(*entry->second.node, node)) continue;
      if (auto alive = entry->second.owner.lock()) return alive;
    }
    std::shared_ptr<const ExprNode> added(new ExprNode(std::move(node)), [](const ExprNode* dead) {
      instance().remove(dead);
      destroy(dead);
    });
    entries_.emplace(added->hash, Entry{added.get(), added});
    return added;
  }

 private:
  struct Entry {
    const ExprNode* node;
    std::weak_ptr<const ExprNode> owner;
  };

  void remove(const ExprNode* node) {
    const std::lock_guard lock(mutex_);
    for (auto [entry, end] = entries_.equal_range(node->hash); entry != end; ++entry) {
      if (entry->second.node != node) continue;
      entries_.erase(entry);
      return;
    }
  }

  std::mutex mutex_;
  std::unordered_multimap<std::uint64_t, Entry> entries_;
};

}  // namespace

PrimExpr intern(ExprNode node) {
  const auto add_to_hash = [&](std::uint64_t value) {
    node.hash = (node.hash ^ value) * 0x9e3779b97f4a7c15ULL;
    node.hash ^= node.hash >> 32;
  };
  node.hash = static_cast<std::uint64_t>(node.op) << 8 | static_cast<std::uint64_t>(node.dtype);
  add_to_hash(hash_of(node.index));
  add_to_hash(node.bits);
  add_to_hash(std::hash<const void*>()(node.tensor.get()));
  node.leaves = leaf_filter(node.index);
  node.depth = 1;
  node.has_read = node.op == Op::read;
  node.has_reduce = node.op == Op::reduce;
  for (const Dim& axis : node.axes) {
    add_to_hash(hash_of(axis));
    node.leaves |= leaf_filter(extent_of(axis));
  }
  for (const PrimExpr& arg : node.args) {
    add_to_hash(arg->hash);
    node.leaves |= arg->leaves;
    node.depth = std::max(node.depth, arg->depth + 1);
    node.has_read |= arg->has_read;
    node.has_reduce |= arg->has_reduce;
  }
  if (node.depth > max_expression_depth) {
    fail(ErrorKind::value, "an expression is nested more than {} deep; split it into several tensors",
         max_expression_depth);
  }
  return PrimExpr(Table::instance().find_or_add(node));
}

Tensor make_tensor(TensorNode node) {
  static std::atomic<std::uint64_t> made = 0;
  node.serial = ++made;
  return Tensor(std::shared_ptr<const TensorNode>(new TensorNode(std::move(node)), destroy<TensorNode>));
}

PrimExpr::PrimExpr(const Dim& index)
    : PrimExpr(intern({.op = Op::index, .dtype = DType::int64, .index = index})) {}
PrimExpr::PrimExpr(double value) : PrimExpr(make_constant(DType::float64, value)) {}

std::string Tensor::type_str() const { return std::string(short_name(dtype())) + to_string(shape()); }

std::optional<Scalar> as_constant(const PrimExpr& e) {
  if (e.op() == Op::constant) return Scalar{e.dtype(), e->bits};
  if (e.op() == Op::index && e->index.is_constant()) return Scalar::from_int(DType::int64, e->index.value());
  return std::nullopt;
}

const Dim* as_index(const PrimExpr& e) { return e.op() == Op::index ? &e->index : nullptr; }

}  // namespace tensorkiln::expr
