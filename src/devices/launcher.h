// Starting batches of kernels, as recordings where they come again.
#pragma once

#include <list>

#include "devices/driver.h"

namespace tensorkiln::drivers {

/// For one thread at a time.
class Launcher {
 public:
  explicit Launcher(Driver& driver) : driver_(driver) {}

  /// Queues the calls. The second time that it sees a sequence of kernels it has the driver record them. From
  /// then on it replays that, after updating just those calls that have changed.
  void launch(const Batch& batch);

 private:
  struct Known {
    Batch batch;
    std::unique_ptr<Recording> recording;
  };

  bool try_replay(const Batch& batch);

  Driver& driver_;
  bool can_record_ = true;
  std::list<Known> known_;  ///< The most recently used first.
};

}  // namespace tensorkiln::drivers
