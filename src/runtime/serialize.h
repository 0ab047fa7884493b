// A plan as protobuf bytes. The encoding is internal, and may change from one release to the next.
#pragma once

#include <string>
#include <string_view>

#include "runtime/saved_program.h"

namespace tensorkiln::runtime {

std::string serialize(const Plan& plan);

/// Bytes that are not a plan are an Error. Those that are hold machine code, so running them takes the same
/// trust as loading a shared library.
Plan deserialize(std::string_view bytes);

/// The elements of its tensors are added to `weights`, which may have them already.
std::string serialize(const SavedCode& code, Section& weights);
/// The constants and fallbacks of its plans point into `weights`.
SavedCode deserialize_code(std::string_view bytes, const Bytes& weights);

/// One kernel before it is linked, with what a launch needs to know of it.
struct KernelObject {
  std::string code;
  std::vector<Dim> symbols;  ///< Its integer arguments, which the next five are formulas of.
  Dim chunks, scratch_bytes, cost, flops, bytes;
  KernelSummary summary;
  int workgroup_size = 1;  ///< On a device.
};

std::string serialize(const KernelObject& kernel);
KernelObject deserialize_kernel(std::string_view bytes);

}  // namespace tensorkiln::runtime
