#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace tensorkiln {

/// What one kernel of a program did in one run. The figures are totals over its calls.
struct KernelProfile {
  /// "kernel 3", as `Program::explain` has it, or the name of a precompiled operator.
  std::string name;
  /// The graph's nodes that it computes.
  std::vector<std::string> nodes;
  /// More than one in the body of a loop.
  std::int64_t calls = 0;
  double seconds = 0;
  /// The arithmetic that it did, where a multiply-add is two. It is 0 for a precompiled operator.
  std::int64_t flops = 0;
  /// The part of that which 8-bit dot instructions did.
  std::int64_t integer_ops = 0;
  /// The memory that it read and wrote, with each element counted once in each call.
  std::int64_t bytes = 0;
  /// When each of its first thousand calls began and ended, in seconds from the start of the run.
  std::vector<std::pair<double, double>> spans;
};

}  // namespace tensorkiln
