// Compiling and pickling, with what the Python package and the front ends need beyond the public interface.
#pragma once

#include <functional>
#include <variant>

#include "base/function_ref.h"
#include "formats/onnx/overrides.h"
#include "runtime/report.h"
#include "tensorkiln/attribute.h"
#include "tensorkiln/program.h"

namespace tensorkiln::program {

using Source =
    std::variant<std::filesystem::path, std::span<const std::byte>, std::shared_ptr<const graph::Graph>>;

/// Told, on the calling thread, that `done` of the `total` parts of a phase are finished. It may throw to
/// cancel, and may be empty.
using Progress = std::function<void(std::string_view phase, std::int64_t done, std::int64_t total)>;

TENSORKILN_API Program compile(const Source& source, const CompileOptions& options, const Progress& progress,
                               const onnx::Overrides& overrides = {});

/// Compiles every kernel with NVRTC for an architecture such as 90, which needs no GPU, and gives the text of
/// `Program::explain`.
TENSORKILN_API runtime::Report report_for_cuda(const Source& source, const CompileOptions& options,
                                               int architecture);

/// Writes the program's .kiln file to the memory that `allocate` gives for its size. Returns the options with
/// which `load` makes an equal program from it.
TENSORKILN_API LoadOptions pickle(const Program& program, FunctionRef<char*(std::size_t)> allocate);

/// The program's graph, with its own inputs and outputs, and an unpacked copy of its weights.
graph::Graph unpacked_graph(const Program& program);

}  // namespace tensorkiln::program
