// Operators that pass values on, or choose between graphs.
#include "graph/scope.h"
#include "ops/common.h"

namespace tensorkiln::ops {
namespace {

Tensors branch(Call& call) {
  const graph::Graph& taken = call.graph(call.constant(0) != 0 ? "then_branch" : "else_branch");
  if (taken.outputs.size() != call.output_count()) {
    fail(ErrorKind::value, "the branch has {} outputs, expected {}", taken.outputs.size(),
         call.output_count());
  }
  return call.scope.run_body(taken, {}, call.sizes);
}

}  // namespace

void define_control(Table& table) {
  table.add({"Identity", 1, "input -> output"}, [](Call& call) { return call.input(0); });
  table.add({"If", 1, "cond -> outputs*", "else_branch then_branch", "`cond` known at compile time"}, branch);
}

}  // namespace tensorkiln::ops
