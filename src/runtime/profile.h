// The time spent in each launch of a plan.
#pragma once

#include <atomic>
#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "runtime/plan.h"

namespace tensorkiln::runtime {

class Profile {
 public:
  explicit Profile(std::span<const Launch* const> launches);

  /// Many runs may record at once.
  void record(std::size_t launch, std::chrono::nanoseconds time, std::int64_t cost);

  /// A line for each launch that ran: mean and least microseconds, share, kernel, cost and origins.
  std::string table() const;

 private:
  struct Record {
    const Launch* launch = nullptr;
    std::atomic<std::int64_t> calls{0}, total_nanoseconds{0}, least_nanoseconds{0}, cost{0};
  };

  std::vector<Record> records_;
};

}  // namespace tensorkiln::runtime
