#include "frontends/te/frontend.h"

#include <ranges>

#include "base/error.h"
#include "expr/build.h"
#include "expr/complex.h"
#include "expr/compute.h"
#include "expr/operation.h"
#include "frontends/te/requirements.h"
#include "lower/inline_function.h"

namespace tensorkiln::api {

using te::detail::Requirements;
using te::detail::state_of;

void as_node(const std::string& node, FunctionRef<void()> build) {
  const expr::OriginScope origin(node);
  build();
}

te::PrimExpr make_complex(const te::PrimExpr& real, const te::PrimExpr& imag) {
  return te::detail::derive(expr::make_complex(unwrap(real), unwrap(imag)), te::Exprs{real, imag});
}

te::PrimExpr checked_index(const te::PrimExpr& index, const te::PrimExpr& extent, const std::string& what) {
  Requirements requirements;
  requirements.add(state_of(index).needs);
  expr::PrimExpr checked = expr::checked_index(unwrap(index), requirements.value_of(extent, what), what);
  return te::detail::Access::make(
      te::detail::ExprState{.value = std::move(checked), .needs = requirements.finish()});
}

te::Tensor requirement(const te::PrimExpr& condition, const std::string& message) {
  Requirements requirements;
  requirements.sizes().require(requirements.value_of(condition.astype(DType::int64), message), message);
  return requirements.finish({expr::from_elements({0}, {}, DType::bool_, "requirement")})[0];
}

te::Tensors iterate(const te::PrimExpr& count, const te::Tensors& initial,
                    FunctionRef<te::Tensors(const te::Tensors&)> step) {
  Requirements requirements;
  const auto values_of = [&](const te::Tensors& handles) {
    expr::Tensors values;
    for (const te::Tensor& handle : handles) {
      requirements.add(state_of(handle).needs);
      values.push_back(unwrap(handle));
    }
    return values;
  };
  const auto body = [&](const Dim&, const expr::Tensors& states) {
    te::Tensors handles;
    for (const expr::Tensor& state : states) handles.push_back(wrap(state));
    expr::Tensors next = values_of(step(handles));
    const auto is_alike = [](const expr::Tensor& a, const expr::Tensor& b) {
      return a.dtype() == b.dtype() && a.shape() == b.shape();
    };
    if (!std::ranges::equal(next, states, is_alike))
      fail(ErrorKind::value, "a loop's states must keep their dtypes and shapes");
    return next;
  };
  const Dim limit = max(requirements.value_of(count, "the number of iterations"), 0);
  if (limit == 0) return initial;
  return requirements.finish(expr::counted_loop(limit, values_of(initial), body));
}

std::shared_ptr<const graph::Graph> graph_with_constants(const te::Tensors& inputs,
                                                         const te::Tensors& outputs,
                                                         const te::Tensors& requirements,
                                                         const std::map<std::size_t, Tensor>& constants) {
  te::Tensors roots = outputs;
  roots.insert(roots.end(), requirements.begin(), requirements.end());
  expr::Function function = te::detail::collect(inputs, roots);
  function.outputs.resize(outputs.size());
  graph::Graph graph = te::detail::graph_of(std::move(function));
  for (const auto& [position, value] : constants | std::views::reverse) {
    graph.constants.emplace(graph.inputs.at(position).desc.name, value);
    graph.inputs.erase(graph.inputs.begin() + static_cast<std::ptrdiff_t>(position));
  }
  return std::make_shared<const graph::Graph>(std::move(graph));
}

te::Tensors substituted(const te::Tensors& inputs, const te::Tensors& outputs, const te::Tensors& arguments) {
  return lower_with(arguments, [&](const graph::Tensors& given, graph::ShapeEnv& sizes) {
    return graph::inline_function(te::detail::collect(inputs, outputs), given, sizes);
  });
}

std::string current_node() { return expr::OriginScope::current(); }

}  // namespace tensorkiln::api
