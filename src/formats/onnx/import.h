// Reading ONNX models.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "formats/onnx/overrides.h"
#include "graph/graph.h"

namespace tensorkiln::onnx {

/// Maps the file, and any external weight files in its folder. The graph's constants point into the mappings
/// and keep them open. `weight_files` is given the paths of those.
graph::Graph import_file(const std::string& path, std::vector<std::string>* weight_files = nullptr,
                         const Overrides& overrides = {});

/// The graph's constants point into `bytes` and keep `owner` alive. With no folder to look in, a model with
/// external weights is refused.
graph::Graph import_bytes(std::span<const std::byte> bytes, std::shared_ptr<const void> owner,
                          const Overrides& overrides = {});

/// The bytes of a model, with every node's result in the main graph added to its outputs, so that another
/// runtime will show them. External weights stay where they are.
std::string with_every_value_exposed(const std::string& path);

}  // namespace tensorkiln::onnx
