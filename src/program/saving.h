// A program as the sections of a .kiln file.
#pragma once

#include "program/program_source.h"

namespace tensorkiln::api {

/// Compiles the graph again with its packing deferred, so that the file holds each weight once: in the
/// graph's form, which any CPU and any later release can use.
std::vector<runtime::Section> program_sections(const graph::Graph& graph, const Request& request,
                                               const SaveOptions& options);

}  // namespace tensorkiln::api
