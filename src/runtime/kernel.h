// The calling convention of generated kernels, and their machine code as data.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace tensorkiln::runtime {

inline const std::atomic<bool> never_cancelled{false};

/// A kernel's error details and cancellation flag. Each thread of a launch has its own.
struct KernelContext {
  std::int64_t bad_index = 0;  ///< With a positive status: the index that was out of range,
  std::int64_t extent = 0;     ///< and the size of the axis; or `zero_divisor`.
  /// Loops that may be very long watch this, and give up once it is set.
  const std::atomic<bool>* is_cancelled = &never_cancelled;
};

/// Does chunks [first, last) of a launch. Chunks are independent, and their results do not depend on how they
/// are grouped. `buffers` may be unaligned; `scratch` is this thread's own, aligned to `buffer_alignment`.
/// Returns 0, 1 + the number of the check that failed, or -1 if it gave up. It never throws.
using Kernel = std::int32_t (*)(KernelContext* context, void* const* buffers, const std::int64_t* dims,
                                std::int64_t first, std::int64_t last, void* scratch);

inline constexpr std::int64_t buffer_alignment = 64;

/// Position-independent machine code and its constants, already linked. Loading it is: copy the bytes to a
/// page boundary, write each import's address into its slot, and make the pages executable.
struct CodeImage {
  struct Import {
    std::string name;    ///< A C library function from the loader's fixed table.
    std::uint64_t slot;  ///< The offset of its eight-byte address.
  };

  std::string target;  ///< The name of a `Target`.
  std::vector<std::byte> bytes;
  std::vector<std::uint64_t> entries;  ///< The offset of each kernel.
  std::vector<Import> imports;
};

}  // namespace tensorkiln::runtime
