// Functions that work along some axes: reductions, running sums and softmax.
#include <algorithm>

#include "expr/complex.h"
#include "frontends/array/request.h"
#include "ops/reduction.h"
#include "ops/views.h"

namespace tensorkiln::array {
namespace {

/// Merges neighbouring axes that are both chosen or both not, so that the rank and the position of the axes
/// hardly matter to the kernel. The result starts with an axis that is not chosen, and has one that is.
Rearranged merge_around(const Tensor& x, const ops::Axes& axes, Attributes attributes, Ints result_shape) {
  Ints shape = {1}, chosen;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (ops::contains(axes, axis) != (shape.size() % 2 == 0)) shape.push_back(1);
    shape.back() = (Dim(shape.back()) * x.size(axis)).value();
  }
  if (shape.size() == 1) shape.push_back(1);
  for (std::int64_t axis = 1; axis < std::ssize(shape); axis += 2) chosen.push_back(axis);
  attributes["axes"] = std::move(chosen);
  return {{x.contiguous().reshape(shape)}, std::move(attributes), std::move(result_shape)};
}

/// The options that reach the formula unchanged.
Attributes passed_on(const Request& request) {
  Attributes attributes;
  if (request.has("dtype")) attributes["dtype"] = request.get<std::string>("dtype", "");
  if (request.get("correction", 0.0) != 0) attributes["correction"] = request.get("correction", 0.0);
  if (request.flag("include_initial")) attributes["include_initial"] = true;
  return attributes;
}

ops::Axes axes_of(const Call& call) { return ops::to_axes(call.integers("axes"), call.input(0).rank()); }

/// The operand, in the dtype that was asked for or else the one that `rule` gives.
expr::Tensor operand_for(const Call& call, DType (*rule)(DType)) {
  const expr::Tensor& x = call.input(0);
  return ops::cast_to(call.has("dtype") ? dtype_from_name(call.text("dtype")) : rule(x.dtype()), x);
}

// Reductions. Each formula keeps the reduced axes.

Operands call_reduction(Request& request) {
  const ops::Axes axes = request.axes();
  const bool keeps = request.flag("keepdims");
  Attributes attributes = passed_on(request);
  if (!request.is_traced()) {
    Ints shape;
    for (int axis = 0; axis < request.rank(); ++axis) {
      if (!ops::contains(axes, axis)) shape.push_back(request.tensor().size(axis));
      if (ops::contains(axes, axis) && keeps) shape.push_back(1);
    }
    if (auto result =
            request.try_rearranged(merge_around(request.tensor(), axes, attributes, std::move(shape))))
      return {std::move(*result)};
  }
  attributes["axes"] = Ints(axes.begin(), axes.end());
  attributes["keepdims"] = keeps;
  return {request.compute(std::move(attributes))};
}

expr::Tensor reduce_with(Call& call, const char* type, const expr::Tensor& x) {
  return use_operator(call, type, {x}, {{"axes", call.integers("axes")}, {"noop_with_empty_axes", true}});
}

/// The operand of a reduction that has no identity.
const expr::Tensor& not_empty(Call& call, const ops::Over& over) {
  call.shape_env.require_le(1, over.count(), "there are no elements to reduce");
  return call.input(0);
}

/// From the centred elements: the one-pass formula cancels badly.
expr::Tensor variance(Call& call, const ops::Over& over, bool root) {
  const expr::Tensor given = operand_for(call, for_quotients),
                     x = ops::cast_to(ops::widen(given.dtype()), given);
  const expr::Tensor mean = reduce_with(call, "ReduceMean", x);
  const auto squared = [&](const expr::Indices& i) {
    const PrimExpr centred = x(i) - over.read(mean, i), re = expr::real_part(centred),
                   im = expr::imag_part(centred);
    return is_complex(x.dtype()) ? re * re + im * im : re * re;
  };
  const auto averaged = [&](const PrimExpr& total) {
    const PrimExpr value =
        total / maximum(expr::cast(total.dtype(), over.count()) - call.real("correction", 0), 0);
    return cast(expr::part_dtype(given.dtype()), root ? sqrt(value) : value);
  };
  return ops::map(over.reduce(expr::sum, squared, "squares"), averaged, "variance");
}

// Functions along one axis, which keep it

Operands call_along(Request& request, int axis) {
  Attributes attributes = passed_on(request);
  if (!request.is_traced()) {
    Ints shape(request.tensor().shape().begin(), request.tensor().shape().end());
    if (request.flag("include_initial")) ++shape[axis];
    if (auto result =
            request.try_rearranged(merge_around(request.tensor(), {axis}, attributes, std::move(shape))))
      return {std::move(*result)};
  }
  attributes["axes"] = Ints{axis};
  return {request.compute(std::move(attributes))};
}

Operands call_softmax(Request& request) { return call_along(request, request.axis(-1)); }

Operands call_running(Request& request) {
  if (!request.has("axis") && request.rank() > 1)
    fail(ErrorKind::value, "axis is needed, since there are several");
  return call_along(request, request.axis(0));
}

Formula softmax(const char* type) {
  return [type](Call& call) {
    return use_operator(call, type, {operand_for(call, for_quotients)}, {{"axis", axes_of(call)[0]}});
  };
}

Formula running(const char* type, int identity) {
  return [=](Call& call) {
    const int axis = axes_of(call)[0];
    expr::Tensor totals = use_operator(call, type, {operand_for(call, for_sums), ops::filled({}, axis)});
    if (!call.flag("include_initial")) return totals;
    const Shape& shape = totals.shape();
    return ops::embed(totals, with(shape, axis, shape[axis] + 1), with(Shape(shape.size()), axis, 1),
                      identity);
  };
}

}  // namespace

void define_reductions(FunctionTable& table) {
  using Over = const ops::Over&;
  const auto add = [&](std::string_view name, expr::Tensor (*reduce)(Call&, Over)) {
    table.add(name, "x", call_reduction, "axes correction dtype keepdims", [reduce](Call& call) {
      const ops::Over over(call.input(0).shape(), axes_of(call));
      const expr::Tensor reduced = reduce(call, over);
      return call.flag("keepdims") ? reduced : ops::reshape(call, reduced, over.others());
    });
  };
  add("sum", [](Call& call, Over) { return reduce_with(call, "ReduceSum", operand_for(call, for_sums)); });
  add("prod", [](Call& call, Over) { return reduce_with(call, "ReduceProd", operand_for(call, for_sums)); });
  add("mean", [](Call& call, Over over) {
    const expr::Tensor x = operand_for(call, for_quotients);
    return ops::cast_to(x.dtype(), over.average(over.reduce(expr::sum, x, "sum")));
  });
  add("logsumexp", [](Call& call, Over) {
    return reduce_with(call, "ReduceLogSumExp", operand_for(call, for_quotients));
  });
  add("var", [](Call& call, Over over) { return variance(call, over, false); });
  add("std", [](Call& call, Over over) { return variance(call, over, true); });
  add("max", [](Call& call, Over over) { return reduce_with(call, "ReduceMax", not_empty(call, over)); });
  add("min", [](Call& call, Over over) { return reduce_with(call, "ReduceMin", not_empty(call, over)); });
  add("argmax", [](Call& call, Over over) {
    return over.position_of_extreme(not_empty(call, over), expr::reduce_max, false);
  });
  add("argmin", [](Call& call, Over over) {
    return over.position_of_extreme(not_empty(call, over), expr::reduce_min, false);
  });
  add("any", [](Call& call, Over) { return reduce_with(call, "ReduceMax", truths_of(call.input(0))); });
  add("all", [](Call& call, Over) { return reduce_with(call, "ReduceMin", truths_of(call.input(0))); });
  add("count_nonzero", [](Call& call, Over) {
    return reduce_with(call, "ReduceSum", ops::cast_to(DType::int64, truths_of(call.input(0))));
  });

  table.add("softmax", "x", call_softmax, "axes", softmax("Softmax"));
  table.add("log_softmax", "x", call_softmax, "axes", softmax("LogSoftmax"));
  table.add("cumulative_sum", "x", call_running, "axes dtype include_initial", running("CumSum", 0));
  table.add("cumulative_prod", "x", call_running, "axes dtype include_initial", running("CumProd", 1));
}

}  // namespace tensorkiln::array
