// What the files that bind tk.Graph and tk.Operator share.
//
// Every call into a graph gives up the GIL first: the thread that has the graph may be inferring a custom
// operator, which needs it.
#pragma once

#include "bindings.h"
#include "tensorkiln/graph.h"

namespace tensorkiln::python {

/// A value is its name, or an operator that has one output. None leaves a port out.
std::string as_value(nb::handle object);
/// The same, but refuses an operator of another graph, whose output might share a name with a value of
/// `graph`.
std::string as_value_in(const std::shared_ptr<detail::GraphState>& graph, nb::handle object);

}  // namespace tensorkiln::python
