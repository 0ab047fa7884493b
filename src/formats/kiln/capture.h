// Operators that users wrote as expressions, turned into data and back.
//
// A custom operator is code that gives an expression once it knows its inputs' types and its attributes. What
// is saved is what it gave at one node.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "graph/definition.h"
#include "graph/graph.h"

namespace tensorkiln::kiln {

using graph::Definition, graph::Graph, graph::Operator;

/// A function for each set of input types that a node was given. A loop's body may see several.
using Cases = std::vector<std::shared_ptr<const expr::Function>>;
using Captured = std::unordered_map<const Operator*, Cases>;

/// Has each such node, in subgraphs too, keep the cases that it gives from now on. Compiling or saving the
/// graph again then gives the same expressions, whatever has become of the variables that the code captured.
/// False if there is no such node.
bool remember_expressions(Graph& graph);

/// The cases of each such node, in subgraphs too, but for those in a branch that can never be taken.
Captured capture_expressions(const Graph& graph);

/// Completes a definition that has its name and ports, for a node with these attributes.
std::shared_ptr<const Definition> define_by_cases(Definition named, Attributes attributes, Cases cases);

}  // namespace tensorkiln::kiln
