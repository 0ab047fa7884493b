// Choosing the reader for a model's file.
#pragma once

#include <filesystem>

#include "formats/onnx/overrides.h"
#include "graph/graph.h"

namespace tensorkiln {

/// Reads a file in the format that its extension names, and otherwise as ONNX. `weight_files` is given the
/// paths of any other files that hold its weights.
graph::Graph read_model_file(const std::filesystem::path& path,
                             std::vector<std::string>* weight_files = nullptr,
                             const onnx::Overrides& overrides = {});

}  // namespace tensorkiln
