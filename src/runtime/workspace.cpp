#include "runtime/workspace.h"

#include <algorithm>

namespace tensorkiln::runtime {

std::byte* Region::reserve(std::int64_t bytes, std::string_view purpose) {
  const auto needed = static_cast<std::size_t>(std::max<std::int64_t>(bytes, 1));
  if (needed > pages_.size()) {
    // The headroom is for sizes that creep up, as a sequence does while decoding. Untouched pages are free.
    const std::size_t size = std::max(needed, pages_.size() + pages_.size() / 4);
    pages_ = Pages();
    pages_ = Pages(size, purpose);
  }
  return pages_.data();
}

std::byte* Region::extend(std::int64_t bytes, std::string_view purpose) {
  const auto needed = static_cast<std::size_t>(std::max<std::int64_t>(bytes, 1));
  if (needed > pages_.size()) {
    Pages larger(std::max(needed, 2 * pages_.size()), purpose);
    std::copy_n(pages_.data(), pages_.size(), larger.data());
    pages_ = std::move(larger);
  }
  return pages_.data();
}

Workspace::Workspace(const Plan& plan, const prepared::Prepared& prepared)
    : values(prepared.bytecode.initial_values()),
      bases(prepared.bases),
      segments(plan.segments.size()),
      short_chunk_costs(plan.code.entries.size()),
      staging(plan.inputs.size() + plan.outputs.size()),
      results(plan.outputs.size()),
      pointers(prepared.max_buffers),
      integers(prepared.max_integers),
      operands(prepared.max_buffers) {}

std::unique_ptr<Workspace> WorkspacePool::take() noexcept {
  for (auto& slot : idle_) {
    if (slot.load(std::memory_order_relaxed) == nullptr) continue;
    if (Workspace* workspace = slot.exchange(nullptr)) return std::unique_ptr<Workspace>(workspace);
  }
  return nullptr;
}

void WorkspacePool::give(std::unique_ptr<Workspace> workspace) noexcept {
  Workspace* const pointer = workspace.release();
  for (auto& slot : idle_) {
    if (Workspace* empty = nullptr; slot.compare_exchange_strong(empty, pointer)) return;
  }
  delete pointer;
}

void WorkspacePool::clear() noexcept {
  for (auto& slot : idle_) delete slot.exchange(nullptr);
}

}  // namespace tensorkiln::runtime
