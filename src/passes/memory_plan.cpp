#include "passes/memory_plan.h"

#include <algorithm>
#include <map>

#include "symbolic/size_hints.h"

namespace tensorkiln::passes {

namespace {

struct Slot {
  std::vector<Dim> sizes;  ///< None is provably at most another.
  std::int64_t typical_bytes = 0;

  void hold(const Dim& bytes) {
    typical_bytes = std::max(typical_bytes, size_hint(bytes));
    if (std::ranges::any_of(sizes, [&](const Dim& size) { return provably_le(bytes, size); })) return;
    std::erase_if(sizes, [&](const Dim& size) { return provably_le(size, bytes); });
    sizes.push_back(bytes);
  }
};

/// A balanced tree, so that its depth stays small.
Dim largest(std::span<const Dim> sizes) {
  if (sizes.size() == 1) return sizes[0];
  return max(largest(sizes.first(sizes.size() / 2)), largest(sizes.subspan(sizes.size() / 2)));
}

}  // namespace

Arena plan_arena(std::span<const Lifetime> buffers, std::int64_t alignment) {
  std::vector<Slot> slots;
  std::vector<std::size_t> slot_of;
  std::multimap<std::size_t, std::size_t> busy_until;
  std::multimap<std::int64_t, std::size_t> free_by_size;
  for (const Lifetime& buffer : buffers) {
    while (!busy_until.empty() && busy_until.begin()->first < buffer.first) {
      const std::size_t slot = busy_until.extract(busy_until.begin()).mapped();
      // Ahead of its equals: the slot freed last is the likeliest to be in cache.
      free_by_size.emplace_hint(free_by_size.lower_bound(slots[slot].typical_bytes),
                                slots[slot].typical_bytes, slot);
    }
    if (free_by_size.empty()) {
      free_by_size.emplace(0, slots.size());
      slots.emplace_back();
    }
    // The smallest that fits, or else the one that has to grow least.
    auto best = free_by_size.lower_bound(size_hint(buffer.bytes));
    if (best == free_by_size.end()) --best;
    const std::size_t slot = free_by_size.extract(best).mapped();
    slots[slot].hold(buffer.bytes);
    slot_of.push_back(slot);
    busy_until.emplace(buffer.last, slot);
  }

  Arena arena;
  std::vector<Dim> starts;
  for (const Slot& slot : slots) {
    starts.push_back(arena.bytes);
    arena.bytes = arena.bytes + ceildiv(largest(slot.sizes), alignment) * alignment;
  }
  for (const std::size_t slot : slot_of) arena.offsets.push_back(starts[slot]);
  return arena;
}

}  // namespace tensorkiln::passes
