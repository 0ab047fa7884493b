// What the fuzz targets share.
#pragma once

#include "base/function_ref.h"
#include "frontends/llm/checkpoint.h"
#include "graph/graph.h"

namespace tensorkiln::fuzz {

/// Reads a graph and takes it as far as verified tensor expressions. The only acceptable failure is an Error
/// that blames the input; any other aborts.
void read_and_lower(FunctionRef<graph::Graph()> read);
/// The same for the decoder of a language model.
void read_and_trace(FunctionRef<llm::Checkpoint()> read);

}  // namespace tensorkiln::fuzz
