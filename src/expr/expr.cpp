// The ownership of nodes: interning, and destruction without recursion.
#include "expr/expr.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "expr/build.h"
#include "os/cancellation.h"
#include "os/fork.h"

namespace tensorkiln::expr {
namespace {

/// Destroys `owner` without recursion. A graph is a chain of shared pointers as long as the model, so the
/// objects that its destructor frees are queued.
template <typename Owner>
void release(Owner owner) {
  thread_local std::vector<Owner>* dying = nullptr;
  if (dying != nullptr) {
    dying->push_back(std::move(owner));
    return;
  }
  std::vector<Owner> queue;
  dying = &queue;
  for (owner = Owner(); !queue.empty(); owner = Owner()) {
    owner = std::move(queue.back());
    queue.pop_back();
  }
  dying = nullptr;
}

bool same_fields(const ExprNode& a, const ExprNode& b) {
  return a.op == b.op && a.dtype == b.dtype && a.bits == b.bits && a.index == b.index &&
         a.tensor == b.tensor && a.axes == b.axes && a.label == b.label &&
         std::ranges::equal(a.args, b.args, {}, &PrimExpr::get, &PrimExpr::get);
}

/// A node that is in the table for as long as it lives.
struct Interned : ExprNode, std::enable_shared_from_this<Interned> {
  explicit Interned(ExprNode&& node) : ExprNode(std::move(node)) {}
  Interned(const Interned&) = delete;
  Interned& operator=(const Interned&) = delete;
  ~Interned();
};

/// The table is in shards, each with a lock of its own, so that threads which compile seldom wait for
/// another.
constexpr int shard_bits = 4;
struct alignas(128) ShardLock {
  std::mutex mutex;
};
constinit std::array<ShardLock, 1 << shard_bits> shard_locks;
[[maybe_unused]] const bool is_fork_safe =
    std::ranges::all_of(shard_locks, [](ShardLock& lock) { return hold_across_fork(lock.mutex); });

std::size_t shard_of(const ExprNode& node) { return node.hash >> (64 - shard_bits); }

/// The live nodes. A large model has millions, and a search that followed pointers would miss the cache at
/// each, so the hashes lie in one array, which is probed linearly.
class alignas(128) Table {
 public:
  static Table& of(const ExprNode& node) {
    return lazy([] { return new std::array<Table, shard_locks.size()>; })[shard_of(node)];
  }

  std::shared_ptr<const ExprNode> find_or_add(ExprNode& node) {
    const std::lock_guard lock(shard_locks[shard_of(node)].mutex);
    if (2 * count_ >= slots_.size()) grow();
    std::size_t i = wrap(node.hash);
    for (; slots_[i].node != nullptr; i = wrap(i + 1)) {
      if (slots_[i].hash != node.hash || !same_fields(*slots_[i].node, node)) continue;
      if (auto alive = slots_[i].node->weak_from_this().lock()) return alive;
    }
    auto added = std::make_shared<Interned>(std::move(node));
    slots_[i] = {added->hash, added.get()};
    ++count_;
    return added;
  }

  void remove(const Interned* node) {
    const std::lock_guard lock(shard_locks[shard_of(*node)].mutex);
    std::size_t hole = wrap(node->hash);
    while (slots_[hole].node != node) hole = wrap(hole + 1);
    // A later entry moves into the hole if a search for it would pass that way.
    for (std::size_t i = wrap(hole + 1); slots_[i].node != nullptr; i = wrap(i + 1)) {
      if (wrap(i - slots_[i].hash) >= wrap(i - hole)) slots_[std::exchange(hole, i)] = slots_[i];
    }
    slots_[hole] = {};
    --count_;
  }

 private:
  struct Slot {
    std::uint64_t hash = 0;
    /// Not const: `weak_from_this` would then own the node for a moment, and might destroy it under the lock.
    Interned* node = nullptr;
  };

  std::size_t wrap(std::uint64_t position) const { return position & (slots_.size() - 1); }

  void grow() {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.node == nullptr) continue;
      std::size_t i = wrap(slot.hash);
      while (slots_[i].node != nullptr) i = wrap(i + 1);
      slots_[i] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(64);  ///< A power of two, at most half full.
  std::size_t count_ = 0;
};

Interned::~Interned() {
  Table::of(*this).remove(this);
  release(std::move(args));
}

}  // namespace

PrimExpr intern(ExprNode node) {
  // Lowering, the passes and the templates all build expressions as they go, so this one poll serves them
  // all.
  poll_cancellation();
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
  return PrimExpr(Table::of(node).find_or_add(node));
}

Tensor make_tensor(TensorNode node, std::uint64_t serial) {
  static std::atomic<std::uint64_t> made = 0;
  node.serial = serial != 0 ? serial : ++made;
  const auto destroy = [](const TensorNode* dead) { release(std::unique_ptr<const TensorNode>(dead)); };
  return Tensor(std::shared_ptr<const TensorNode>(new TensorNode(std::move(node)), destroy));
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

bool is_zero(const PrimExpr& e) {
  const auto value = as_constant(e);
  return value && value->to_double() == 0;
}

const Dim* as_index(const PrimExpr& e) { return e.op() == Op::index ? &e->index : nullptr; }

}  // namespace tensorkiln::expr
