// A short run with its sizes fixed: what is left of a plan once every check has passed.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/prepared.h"

namespace tensorkiln::runtime {

/// The launches of a run, with their arguments worked out. It runs on its caller's thread and stack, which
/// saves most of the time of a run on a few elements. It points into its executor, which must outlive it.
class TENSORKILN_API Replay {
 public:
  static constexpr std::size_t most_ports = 16;

  /// For inputs of these shapes, which the plan has accepted. Nothing if the run is long, or if it does more
  /// than launch kernels on the CPU.
  static std::optional<Replay> record(const Plan& plan, const prepared::Prepared& prepared,
                                      std::span<const Tensor> inputs);

  /// Each input is contiguous, and of the type that was recorded. Each output is contiguous memory for the
  /// plan's. False if a kernel's check fails; a full run then says why.
  bool run(std::span<const void* const> inputs, std::span<const Tensor> outputs) const;

  /// The shape of an output.
  IntList shape(std::size_t output) const { return shapes_[output]; }

 private:
  class Recorder;

  /// An offset from a port, from the frame that holds the intermediates, or for a constant from null.
  struct Buffer {
    std::size_t base;
    std::intptr_t offset;
  };

  struct Launch {
    Kernel kernel;
    std::vector<Buffer> buffers;
    std::vector<std::int64_t> dims;
    std::int64_t chunks;
    std::intptr_t scratch;  ///< An offset in the frame.
  };

  std::vector<Launch> launches_;
  std::vector<std::vector<std::int64_t>> shapes_;
};

}  // namespace tensorkiln::runtime
