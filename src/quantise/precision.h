// `precision="int8"`: quantising a float model.
#pragma once

#include <functional>

#include "lower/lower.h"
#include "tensorkiln/program.h"

namespace tensorkiln::quantise {

/// As `compiler::Settings::progress`.
using Progress = std::function<void(std::string_view phase, std::int64_t done, std::int64_t total)>;

/// If the options name a precision, replaces the graph's large weights with `QuantizedWeights` operators.
/// Each says how the products with it may round their activations, so the graph alone then defines the
/// program, and can be saved or compiled again like any other.
void apply_precision(graph::Graph& graph, const CompileOptions& options, const graph::LowerOptions& lowering,
                     const Progress& progress);

}  // namespace tensorkiln::quantise
