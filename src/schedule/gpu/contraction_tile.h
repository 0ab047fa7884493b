// How a contraction is cut up for a device: among workgroups, among their threads, and along its depth.
#pragma once

#include "schedule/loop_ir.h"
#include "target/device_info.h"

namespace tensorkiln::schedule::gpu {

/// Threads read shared memory four elements at a time.
inline constexpr std::int64_t quad = 4;

struct ContractionTile {
  std::int64_t rows, columns;                ///< Of a workgroup's outputs,
  std::int64_t thread_rows, thread_columns;  ///< and of those that one thread holds in registers.
  /// The terms that a workgroup takes at a step.
  std::int64_t depth;
  /// How many threads share each output, and each of those steps.
  std::int64_t slices;
  /// In how many turns the totals go through shared memory.
  std::int64_t passes = 1;
  /// Whether the sums are so long that their terms are added up in blocks.
  bool has_blocks = false;

  int threads() const { return static_cast<int>(rows / thread_rows * (columns / thread_columns) * slices); }
};

/// The fastest tile, if the contraction has enough rows, columns and terms for one.
std::optional<ContractionTile> choose_tile(const Contraction& form, const DeviceInfo& device);

/// Among how many workgroups the terms of each output are best shared, at the price of a second kernel.
std::int64_t parts_of_contraction(const Contraction& form, const DeviceInfo& device);

/// Whether it is a sum of the operands' products, to which a pair of zeros adds nothing.
bool is_plain_product(const Contraction& form);

/// The columns in a panel of constant weights.
std::int64_t panel_width(const Contraction& form);

}  // namespace tensorkiln::schedule::gpu
