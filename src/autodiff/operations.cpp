// The gradients of precompiled kernels.
#include "autodiff/parts.h"
#include "base/error.h"
#include "expr/build.h"
#include "expr/complex.h"
#include "tensor/attribute.h"

namespace tensorkiln::autodiff {
namespace {

/// For a result that takes each element from the position along `axis` that `order` gives.
Adjoints through_ordering(const expr::Tensor& x, const expr::Tensor& order, std::size_t axis,
                          const expr::Tensor& g) {
  Axes axes;
  for (const Dim& extent : g.shape()) axes.push_back(make_variable("i", extent));
  const PrimExpr read = expr::make_read(x, with(Exprs(axes.begin(), axes.end()), axis, order(axes)));
  return {{x, transpose({read, {g(axes), always()}}, axes)}};
}

Adjoints through_scatter(const expr::HostCall& call, const Tensors& operands, const expr::Tensor& y,
                         const expr::Tensor& g) {
  const expr::Tensor &x = operands[0], &places = operands[1], &updates = operands[2];
  const std::string& kernel = call.name;
  const auto scatter = [&](const char* name, const expr::Tensor& data, const expr::Tensor& at,
                           const expr::Tensor& rows) {
    return expr::host_call({name, call.attributes}, {data, at, rows}, {{data.dtype(), data.shape()}})[0];
  };
  const int keys = x.rank() - (updates.rank() - places.rank());
  const int batch = call.attributes.contains("batch") ? call.attributes.at("batch").as<int>() : 0;
  // The element of a tensor like the result, that an update goes to.
  const auto target = [&](const expr::Tensor& like, const Indices& u) {
    const auto row = u.begin() + places.rank();
    Indices at(u.begin(), row);
    Exprs indices(keys);
    for (int axis = 0; axis < batch; ++axis) {
      indices[axis] = u[axis];
      if (places.shape()[axis] != x.shape()[axis]) at[axis] = 0;
    }
    PrimExpr place = places(at);
    for (int axis = keys - 1; axis >= batch; --axis) {
      indices[axis] = axis == batch ? place : apply(Op::floormod, {place, x.shape()[axis]});
      place = apply(Op::floordiv, {place, x.shape()[axis]});
    }
    indices.insert(indices.end(), row, u.end());
    // A masked update has the place 0, even if there is none.
    return expr::if_then_else(expr::lt(0, product(like.shape())), like(indices),
                              expr::make_constant(like.dtype(), 0));
  };
  using Element = FunctionRef<PrimExpr(const Indices&)>;
  const auto both = [&](Element of_data, Element of_updates) {
    return Adjoints{{x, expr::compute(x.shape(), of_data, "data.grad")},
                    {updates, expr::compute(updates.shape(), of_updates, "updates.grad")}};
  };
  const PrimExpr zero = expr::make_constant(x.dtype(), 0);

  if (kernel == "scatter_add")
    return both([&](const Indices& i) { return g(i); }, [&](const Indices& u) { return target(g, u); });
  if (kernel == "scatter") {
    const auto number = [&](const Indices& u) -> PrimExpr { return flatten_index(u, updates.shape()); };
    const expr::Tensor last = scatter("scatter", expr::filled(x.shape(), -1), places,
                                      expr::compute(updates.shape(), number, "numbers"));
    return both([&](const Indices& i) { return select(lt(last(i), 0), g(i), zero); },
                [&](const Indices& u) { return select(eq(target(last, u), number(u)), target(g, u), zero); });
  }
  if (kernel == "scatter_mul") {
    const expr::Tensor positions = expr::compute(
        x.shape(), [&](const Indices& i) -> PrimExpr { return flatten_index(i, x.shape()); }, "positions");
    return through_scattered_product(
        x, updates,
        expr::compute(updates.shape(), [&](const Indices& u) { return target(positions, u); }, "targets"), g);
  }
  // Equal extremes share the adjoint.
  const auto is_extreme = [](const PrimExpr& term, const PrimExpr& result) {
    return eq(term, result) | is_nan(term);
  };
  const auto in_data = [&](const Indices& i) { return is_extreme(x(i), y(i)); };
  const auto in_updates = [&](const Indices& u) { return is_extreme(updates(u), target(y, u)); };
  const auto ones = [&](const Shape& shape, Element holds) {
    return expr::compute(shape, [&](const Indices& i) { return expr::cast(x.dtype(), holds(i)); });
  };
  const expr::Tensor counts =
      scatter("scatter_add", ones(x.shape(), in_data), places, ones(updates.shape(), in_updates));
  return both(
      [&](const Indices& i) { return select(in_data(i), g(i) / counts(i), zero); },
      [&](const Indices& u) { return select(in_updates(u), target(g, u) / target(counts, u), zero); });
}

/// The transpose of a Fourier transform is the one in the other direction, with the same factor.
Adjoints through_fft(expr::HostCall call, const Tensors& operands, const expr::Tensor& g) {
  const expr::Tensor& x = operands[0];
  const auto axis = static_cast<std::size_t>(required_attribute<std::int64_t>(call.attributes, "axis"));
  call.attributes["inverse"] = required_attribute<std::int64_t>(call.attributes, "inverse") == 0;
  const Dim length = expr::try_dim(operands[1]()).value();
  // A real result has the second half of a Hermitian signal too, which mirrors the first.
  const bool mirrors = !is_complex(g.dtype());
  const Dim kept = mirrors ? floordiv(length, 2) + 1 : length;
  const expr::Tensor back = expr::host_call(
      std::move(call), {g, operands[1]}, {{mirrors ? x.dtype() : g.dtype(), with(x.shape(), axis, kept)}})[0];
  const auto element = [&](const Indices& i) {
    PrimExpr value = expr::cast(x.dtype(), back(i));
    if (mirrors) value = select(expr::lt(0, i[axis]) & expr::lt(2 * i[axis], length), value + value, value);
    return Guarded{value, expr::lt(i[axis], kept)}.or_zero();
  };
  return {{x, expr::compute(x.shape(), element, x->name + ".grad")}};
}

Adjoints through_concat(const Tensors& parts, std::size_t axis, const expr::Tensor& g) {
  Adjoints adjoints;
  Dim start = 0;
  for (const expr::Tensor& x : parts) {
    const auto element = [&](const Indices& i) { return g(with(i, axis, start + i[axis])); };
    adjoints.push_back({x, expr::compute(x.shape(), element, x->name + ".grad")});
    start = start + x.shape()[axis];
  }
  return adjoints;
}

}  // namespace

Adjoints through_call(const Tensors& outputs, const Tensors& adjoints) {
  const expr::Operation& operation = *outputs[0]->operation();
  const auto& call = std::get<expr::HostCall>(operation.action);
  const expr::Tensor& x = operation.operands[0];
  const auto axis = [&] {
    return static_cast<std::size_t>(required_attribute<std::int64_t>(call.attributes, "axis"));
  };
  if (call.kernel) refuse(fmt::format("the C++ operator '{}'", call.name));
  if (const auto products = expr::RunningProducts::of(outputs[0]))
    return through_running_products(*products, adjoints[0]);
  if (call.name.starts_with("scatter"))
    return through_scatter(call, operation.operands, outputs[0], adjoints[0]);
  if (call.name == "concat") return through_concat(operation.operands, axis(), adjoints[0]);
  if (call.name == "fft") return through_fft(call, operation.operands, adjoints[0]);
  if (call.name == "top_k") return through_ordering(x, outputs[1], axis(), adjoints[0]);
  if (call.name != "sort") refuse(fmt::format("the kernel '{}'", call.name));
  return through_ordering(x,
                          expr::host_call({"argsort", call.attributes}, {x}, {{DType::int64, x.shape()}})[0],
                          axis(), adjoints[0]);
}

}  // namespace tensorkiln::autodiff
