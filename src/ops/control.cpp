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

Tensors dropout(Call& call) {
  const expr::Tensor& x = call.input(0);
  if (call.has_input(2)) {
    const PrimExpr drops =
        ne(cast(DType::int64, call.scalar(2)), 0) & (call.has_input(1) ? ne(call.scalar(1), 0) : truth(true));
    constexpr std::string_view what = "dropping elements at random, in training mode, is not supported";
    const Dim random = call.sizes.value(drops);
    if (random == 1) fail(ErrorKind::unsupported, "{}", what);
    call.sizes.require_equal(random, 0, what);
  }
  return {x, filled(x.shape(), expr::make_constant(call.version() < 10 ? x.dtype() : DType::bool_, 1))};
}

}  // namespace

void define_control(Table& table) {
  table.add({"Identity", 1, "input -> output"}, [](Call& call) { return call.input(0); });
  table.add({"If", 1, "cond -> outputs*", "else_branch then_branch", "`cond` known at compile time"}, branch);
  table.add(
      {"Dropout", 1, "data ratio? training_mode? -> output mask?", "is_test ratio seed", "Inference only"},
      dropout);
}

}  // namespace tensorkiln::ops
