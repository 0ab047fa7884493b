// Precompiled operators, by name: those that have no sensible tensor expression.
#pragma once

#include <string>

#include "kernels/host_kernel.h"

namespace tensorkiln::kernels {

/// Built in. It has no outputs, and says that its inputs will not be read again soon: see
/// `release_mapped_pages`.
inline constexpr const char* release_pages = "release_pages";

/// Defining a name again replaces it for plans loaded afterwards.
void define(const std::string& name, HostKernel kernel);

/// The error for an unknown name lists the known ones.
HostKernel find(const std::string& name);

}  // namespace tensorkiln::kernels
