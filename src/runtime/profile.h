// The time that one run spends in each launch and host call.
#pragma once

#include <chrono>
#include <unordered_map>
#include <vector>

#include "runtime/plan.h"
#include "tensorkiln/profile.h"

namespace tensorkiln::runtime {

class Profile {
 public:
  using Clock = std::chrono::steady_clock;

  void record(const Launch& step, Clock::time_point start, Clock::time_point end, std::int64_t flops,
              std::int64_t bytes, std::int64_t integer_ops = 0);
  void record(const HostCall& step, Clock::time_point start, Clock::time_point end, std::int64_t bytes);

  /// In the order of their first calls.
  std::vector<KernelProfile> records() && { return std::move(records_); }

 private:
  /// On a step's first call, the caller must name the record.
  KernelProfile& add_call(const void* step, Clock::time_point start, Clock::time_point end,
                          std::int64_t flops, std::int64_t bytes);

  Clock::time_point origin_ = Clock::now();
  std::unordered_map<const void*, std::size_t> positions_;
  std::vector<KernelProfile> records_;
};

}  // namespace tensorkiln::runtime
