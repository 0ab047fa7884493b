#include "compiler/buffers.h"

#include <algorithm>

namespace tensorkiln::compiler {

using MemorySpace = runtime::Buffer::MemorySpace;

Dim bytes_of(const expr::Tensor& tensor) { return product(tensor.shape()) * itemsize(tensor.dtype()); }

int Buffers::add(runtime::Buffer buffer) {
  plan_.buffers.push_back(std::move(buffer));
  return static_cast<int>(plan_.buffers.size()) - 1;
}

int Buffers::add_segment(const Dim& bytes) {
  plan_.segments.push_back(bytes);
  return static_cast<int>(plan_.segments.size()) - 1;
}

int Buffers::add_shared_segment() { return shared_.emplace(add_segment(0), Shared()).first->first; }

int Buffers::add_shared(int segment, const expr::Tensor& tensor) {
  Shared& shared = shared_.at(segment);
  shared.lifetimes.push_back({bytes_of(tensor), step_, step_});
  return shared.buffers.emplace_back(add({MemorySpace::segment, segment, tensor.dtype(), tensor.shape()}));
}

int Buffers::use(const expr::Tensor& tensor) {
  const auto found = buffer_of_.find(tensor.get());
  if (found == buffer_of_.end()) {
    if (tensor->is_view()) return use(tensor->memory_of());
    plan_.constants.push_back(constants_.at(tensor.get()));
    return buffer_of_[tensor.get()] =
               add({MemorySpace::constant, static_cast<int>(plan_.constants.size()) - 1, tensor.dtype(),
                    tensor.shape()});
  }
  const runtime::Buffer& buffer = plan_.buffers[found->second];
  if (const auto segment = shared_.find(buffer.index);
      buffer.space == MemorySpace::segment && segment != shared_.end()) {
    auto& [buffers, lifetimes] = segment->second;
    lifetimes[std::ranges::lower_bound(buffers, found->second) - buffers.begin()].last = step_;
  }
  return found->second;
}

void Buffers::finish() {
  for (const auto& [segment, shared] : shared_) {
    const passes::Arena arena = passes::plan_arena(shared.lifetimes, runtime::buffer_alignment);
    plan_.segments[segment] = arena.bytes;
    for (std::size_t i = 0; i < shared.buffers.size(); ++i)
      plan_.buffers[shared.buffers[i]].offset = arena.offsets[i];
  }
}

}  // namespace tensorkiln::compiler
