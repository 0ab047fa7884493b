// How a contraction is cut up for a device: among workgroups, among their threads, and along its depth.
#pragma once

#include "schedule/gpu/threads.h"

namespace tensorkiln::schedule::gpu {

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
  /// Whether each warp multiplies matrices on tensor cores.
  bool has_matrices = false;

  bool operator==(const ContractionTile&) const = default;
  int threads() const { return static_cast<int>(rows / thread_rows * (columns / thread_columns) * slices); }
};

/// The fastest tile, if the contraction has enough rows, columns and terms for one.
std::optional<ContractionTile> choose_tile(const Contraction& form, const DeviceInfo& device);

/// For a GPU and symbolic sides: the fastest for short ones and for long ones that have the same threads.
std::optional<std::pair<ContractionTile, ContractionTile>> choose_two_tiles(const Contraction& form,
                                                                            const DeviceInfo& device);

/// Among how many workgroups the terms of each output are best shared, at the price of a second kernel.
/// With symbolic sides, it is a divisor of the terms while they are short, and then 1.
Dim parts_of_contraction(const Contraction& form, const DeviceInfo& device);

/// Whether it is a sum of the operands' products, to which a pair of zeros adds nothing.
bool is_plain_product(const Contraction& form);

/// The float16 or bfloat16 formula that an operand widens, or nothing.
PrimExpr as_half(const PrimExpr& operand);

/// The columns in a panel of constant weights.
std::int64_t panel_width(const Contraction& form);

}  // namespace tensorkiln::schedule::gpu
