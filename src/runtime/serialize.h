// Plans and kernels as protobuf bytes. The encoding is internal, and may change from one release to the next.
#pragma once

#include <string>
#include <string_view>

#include "runtime/saved_program.h"

namespace tensorkiln::runtime {

/// Memory that the reader will have too.
using Sources = std::span<const std::string_view>;

/// The elements of its tensors are added to `weights`, which may have them already, unless they lie in
/// `sources`.
std::string serialize(const SavedCode& code, Section& weights, Sources sources = {});
/// The constants and default values of its plans point into `weights` and `sources`. Malformed bytes are an
/// Error. Others hold machine code, so running them takes the same trust as loading a shared library.
SavedCode deserialize_code(std::string_view bytes, std::string_view weights, Sources sources = {});

/// One kernel before it is linked, with what a launch needs to know of it.
struct KernelObject {
  std::string code;
  std::vector<Dim> symbols;  ///< Its integer arguments, which the next five are formulas of.
  Dim chunks, scratch_bytes, cost, flops, integer_ops, bytes;
  KernelSummary summary;
  int workgroup_size = 1;                                       ///< On a device.
  std::vector<std::pair<std::string, std::string>> routines{};  ///< The name and code of each that it calls.
};

std::string serialize(const KernelObject& kernel);
KernelObject deserialize_kernel(std::string_view bytes);

}  // namespace tensorkiln::runtime
