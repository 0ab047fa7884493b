// `compile`, with what the Python package needs beyond the public interface.
#pragma once

#include <functional>
#include <variant>

#include "runtime/report.h"
#include "tensorkiln/attribute.h"
#include "tensorkiln/program.h"

namespace tensorkiln::api {

using Source =
    std::variant<std::filesystem::path, std::span<const std::byte>, std::shared_ptr<const graph::Graph>>;

/// Told, on the calling thread, that `done` of the `total` parts of a phase are finished. It may throw to
/// cancel, and may be empty.
using Progress = std::function<void(std::string_view phase, std::int64_t done, std::int64_t total)>;

TENSORKILN_API Program compile(const Source& source, const CompileOptions& options, const Progress& progress);

/// Compiles every kernel with NVRTC for an architecture such as 90, which needs no GPU, and gives the text of
/// `Program::explain`.
TENSORKILN_API runtime::Report report_for_cuda(const Source& source, const CompileOptions& options,
                                               int architecture);

}  // namespace tensorkiln::api
