#include "devices/launcher.h"

#include <algorithm>

namespace tensorkiln::drivers {
namespace {

/// A replay with its ports' addresses updated costs the host about as much as this many launches.
constexpr std::size_t fewest_calls = 4;
/// Host calls, branches and loops cut a run into several batches.
constexpr std::size_t most_known = 64;

}  // namespace

void Launcher::launch(const Batch& batch) {
  if (can_record_ && batch.size() >= fewest_calls && try_replay(batch)) return;
  for (std::size_t i = 0; i < batch.size(); ++i) driver_.launch(batch[i]);
}

bool Launcher::try_replay(const Batch& batch) {
  const auto found =
      std::ranges::find_if(known_, [&](const Known& known) { return known.batch.has_kernels_of(batch); });
  if (found == known_.end()) {
    if (known_.size() == most_known) known_.pop_back();
    known_.push_front({batch, nullptr});
    return false;
  }
  known_.splice(known_.begin(), known_, found);
  // Held here until it is up to date, so that an error leaves no half-updated recording.
  std::unique_ptr<Recording> recording = std::move(found->recording);
  if (recording) {
    for (std::size_t i = 0; i < batch.size(); ++i) {
      if (const Call call = batch[i]; call != found->batch[i]) recording->update(i, call);
    }
  } else {
    recording = driver_.record(batch);
  }
  can_record_ = recording != nullptr;
  if (!can_record_) return false;
  found->batch = batch;
  found->recording = std::move(recording);
  found->recording->replay();
  return true;
}

}  // namespace tensorkiln::drivers
