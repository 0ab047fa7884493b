#include "runtime/profile.h"

#include <fmt/core.h>

namespace tensorkiln::runtime {
namespace {

constexpr std::size_t most_spans = 1000;

}  // namespace

KernelProfile& Profile::add_call(const void* step, Clock::time_point start, Clock::time_point end,
                                 std::int64_t flops, std::int64_t bytes) {
  const std::chrono::duration<double> until = end - origin_, begin = start - origin_;
  const auto [position, is_new] = positions_.emplace(step, records_.size());
  KernelProfile& record = is_new ? records_.emplace_back() : records_[position->second];
  ++record.calls;
  record.seconds += (until - begin).count();
  record.flops += flops;
  record.bytes += bytes;
  if (record.spans.size() < most_spans) record.spans.emplace_back(begin.count(), until.count());
  return record;
}

void Profile::record(const Launch& step, Clock::time_point start, Clock::time_point end, std::int64_t flops,
                     std::int64_t bytes, std::int64_t integer_ops) {
  KernelProfile& record = add_call(&step, start, end, flops, bytes);
  record.integer_ops += integer_ops;
  if (record.calls > 1) return;
  record.name = fmt::format("kernel {}", step.kernel);
  record.nodes = step.origins;
}

void Profile::record(const HostCall& step, Clock::time_point start, Clock::time_point end,
                     std::int64_t bytes) {
  KernelProfile& record = add_call(&step, start, end, 0, bytes);
  if (record.calls > 1) return;
  record.name = step.name;
  if (!step.origin.empty()) record.nodes = {step.origin};
}

}  // namespace tensorkiln::runtime
