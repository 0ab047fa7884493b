// The state behind seeded random operators.
//
// A node's generator starts each run from its seed and the number of that run, and advances through the run's
// loops. Concurrent runs therefore share nothing but a count, and a run that is started again, as when it
// selects a compiled case, draws the same numbers again.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace tensorkiln::kernels {

/// While one lives, the plans that start on this thread belong to that run of a program. Otherwise it is run
/// 0.
class RunNumber {
 public:
  explicit RunNumber(std::uint64_t number);
  ~RunNumber();
  RunNumber(const RunNumber&) = delete;
  RunNumber& operator=(const RunNumber&) = delete;

 private:
  std::uint64_t outer_;
};

/// Those of one pass through a plan. Each is made when its node first draws.
struct Generators {
  /// While one lives, the kernels called on this thread draw from the node's generator.
  class Use {
   public:
    Use(Generators& generators, std::string_view node);
    ~Use();
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

    Generators& generators;
    std::string_view node;

   private:
    const Use* outer_;
  };

  struct Engines;
  std::shared_ptr<Engines> engines;
};

}  // namespace tensorkiln::kernels
