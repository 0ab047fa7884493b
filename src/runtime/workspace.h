// The memory that one run works in, kept for the next.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "os/pages.h"
#include "runtime/prepared.h"

namespace tensorkiln::runtime {

/// A buffer that grows on demand.
class Region {
 public:
  /// Never null, and aligned to a page. Growing loses the contents.
  std::byte* reserve(std::int64_t bytes, std::string_view purpose);
  /// The same, but growing keeps the contents.
  std::byte* extend(std::int64_t bytes, std::string_view purpose);

 private:
  Pages pages_;
};

struct DeviceWorkspace;

struct Workspace {
  Workspace(const Plan& plan, const prepared::Prepared& prepared);

  std::vector<std::int64_t> values;  ///< By slot.
  std::vector<std::byte*> bases;
  std::vector<Region> segments;
  Region scratch;
  /// Each thread's share of `scratch`. It only grows, so that a share stays in one core's cache.
  std::int64_t scratch_stride = 0;
  /// By kernel: the estimated chunk cost below which it is known to need no separate thread to poll for
  /// cancellation.
  std::vector<double> short_chunk_costs;
  /// By port, inputs first: a contiguous staging buffer for a strided tensor of the caller's.
  std::vector<Region> staging;
  std::vector<Tensor> results;                 ///< By output; all undefined between runs.
  std::shared_ptr<DeviceWorkspace> on_device;  ///< Made by the first run, if the plan is not for the CPU.

  // The arguments of the step in progress.
  std::vector<void*> pointers;
  std::vector<std::int64_t> integers;
  std::vector<kernels::Argument> operands;
};

/// Idle workspaces. It takes no lock, so a `fork` in the middle of another thread's run leaves it usable.
class WorkspacePool {
 public:
  ~WorkspacePool() { clear(); }

  /// Null if none is idle.
  std::unique_ptr<Workspace> take() noexcept;
  void give(std::unique_ptr<Workspace> workspace) noexcept;
  void clear() noexcept;

 private:
  std::array<std::atomic<Workspace*>, 64> idle_{};
};

}  // namespace tensorkiln::runtime
