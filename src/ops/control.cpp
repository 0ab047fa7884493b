// Operators that pass any value on, or choose between graphs, or between a value and none.
#include "lower/control.h"
#include "lower/aggregate.h"
#include "lower/scope.h"
#include "ops/common.h"

namespace tensorkiln::ops {
namespace {

Tensors branch(Call& call) {
  const auto body = [&](bool holds, graph::ShapeEnv& shape_env) {
    return call.scope.run_body(call.graph(holds ? "then_branch" : "else_branch"), {}, shape_env);
  };
  for (const char* name : {"then_branch", "else_branch"}) {
    const std::size_t count = call.graph(name).outputs.size();
    if (count != call.output_count())
      fail(ErrorKind::value, "{} has {} outputs, expected {}", name, count, call.output_count());
  }
  return graph::make_branch(call.shape_env, call.shape_env.value(cast(DType::bool_, call.scalar(0))), body);
}

expr::Tensor one_bool(bool value) { return filled({}, truth(value)); }

expr::Tensor optional(Call& call) {
  if (!call.has_input(0)) return graph::as_value({graph::Optional{one_bool(false), {}}});
  return graph::as_value({graph::Optional{one_bool(true), graph::unwrap(call.input(0), call.shape_env)}});
}

expr::Tensor has_element(Call& call) {
  const auto* optional = call.has_input(0) ? graph::form_if<graph::Optional>(call.input(0)) : nullptr;
  return optional != nullptr ? optional->is_present : one_bool(call.has_input(0));
}

}  // namespace

void define_control(Table& table) {
  const auto on_any_value = [](Row row) {
    row.takes_aggregates = true;
    return row;
  };
  table.add(on_any_value({"Identity", 1, "input -> output"}), [](Call& call) { return call.input(0); });
  table.add({"If", 1, "cond -> outputs*", "else_branch then_branch"}, branch);
  table.add(on_any_value({"Optional", 15, "input? -> output", "type"}), optional);
  table.add(on_any_value({"OptionalHasElement", 15, "input? -> output"}), has_element);
  table.add(on_any_value({"OptionalGetElement", 15, "input -> output"}),
            [](Call& call) { return graph::unwrap(call.input(0), call.shape_env); });
}

}  // namespace tensorkiln::ops
