// The machines that code is compiled for. All that differs between them is in one table, in target.cpp.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "os/cpu.h"
#include "target/device_info.h"
#include "tensorkiln/dtype.h"

namespace tensorkiln {

inline constexpr std::int64_t cache_line_bytes = 64;

/// An integer dot-product instruction on whole vectors. In each 32-bit lane it multiplies `terms()` elements
/// of one operand by as many of the other, and sums the products modulo 2^32.
struct Dot {
  DType a, b;
  /// Whether it also adds to an accumulator, which is then the first operand.
  bool accumulates;
  std::string_view mnemonic;
  std::string_view intrinsic;  ///< LLVM's. If it is empty, generated code has the portable expansion.
  /// Whether it instead sums pairs of products to int16, with saturation. The int16 instruction finishes
  /// that.
  bool saturates = false;

  int terms() const { return 4 / static_cast<int>(itemsize(a)); }
};

struct Target {
  std::string name;
  Isa isa;
  Features features;  ///< What a CPU needs to run the code.
  struct Llvm {
    const char *triple, *cpu, *features;
  } llvm;

  int vector_bytes;
  int vector_registers;
  /// The registers that a step of a matrix product needs for the elements that it broadcasts.
  int broadcast_registers;
  std::int64_t l1_bytes;  ///< Data cache, for each core.
  std::int64_t l2_bytes;

  std::vector<Dot> dots;

  /// If there is one, kernels run on it, and the CPU above only folds constants.
  std::optional<DeviceInfo> device{};

  /// The instruction for those elements, in either order, or null.
  const Dot* find_dot(DType a, DType b, bool saturates = false) const;

  /// Elements in a vector. Narrower types are computed four bytes wide, so they count as that.
  int lanes(DType dtype = DType::float32) const { return vector_bytes / (itemsize(dtype) > 4 ? 8 : 4); }
};

/// The table. Within an instruction set, the better targets come later.
std::span<const Target> all_targets();

/// Whether there is a target of that name, and this CPU has its features.
bool host_runs(std::string_view name);

/// The best target that this CPU runs, with its cache sizes.
Target host_target();

/// The same target less the extensions that only add dot instructions. Code that has none is labelled so, and
/// then does not demand them of the CPU that loads it.
Target without_dot_extensions(const Target& target);

/// The target of that name. It has this CPU's cache sizes if it is the host's, with or without dot
/// instructions, and otherwise the table's. An empty name means code to run here: `TENSORKILN_TARGET` if that
/// is set, or else `host_target()`.
Target choose_target(std::string_view name);

/// Whether the target is the host's only because nothing named another.
bool is_default_target(std::string_view name, const Target& target);

/// Whether code for that target runs here, and compiling again for `choose_target("")` would not improve it.
bool is_best_for_host(std::string_view name, bool has_dots);

/// All of the description but the device, for keys of caches.
std::string fingerprint(const Target& target);

}  // namespace tensorkiln
