// What no formula for one element can say: a loop with a condition, and a scatter.
#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "expr/build.h"
#include "expr/traverse.h"
#include "frontends/te/requirements.h"
#include "lower/control.h"
#include "lower/inline_function.h"
#include "tensorkiln/ops.h"

namespace tensorkiln::te {
namespace {

/// A function of states, with all else that it uses as further inputs, so that it can be inlined anywhere.
class Closure {
 public:
  Closure(const Tensors& initial, FunctionRef<Tensors(const Tensors&)> call) {
    const expr::BodyStart start;
    Tensors states;
    for (const Tensor& first : initial)
      states.push_back(placeholder(first.shape(), first.dtype(), first.name()));
    function_ = detail::collect(states, call(states));
    start.capture(function_, captured_);
    // A size comes from the shape of some input.
    std::vector<Dim> sizes;
    const auto note = [&](const Dim& x) {
      for_each_atom(x, [&](const AtomPtr& atom) {
        if (atom->kind == AtomKind::size && std::ranges::count(sizes, to_dim(atom)) == 0)
          sizes.push_back(to_dim(atom));
      });
    };
    for (const expr::Tensor& tensor : expr::topological_order(
             expr::roots_of(function_), [&](const expr::Tensor& t) { return !start.precedes(t); })) {
      std::ranges::for_each(tensor.shape(), note);
      if (start.precedes(tensor) && tensor->is_computed()) expr::for_each_dim(tensor->body(), note);
    }
    for (const Guard& guard : function_.guards) note(guard.condition);
    for (const Dim& size : sizes) {
      if (std::ranges::count(function_.symbols, size, &expr::SymbolSource::symbol) == 0)
        captured_.push_back(expr::placeholder({size}, DType::bool_, "size"));
    }
    for (const expr::Tensor& tensor : captured_) function_.inputs.push_back({tensor});
  }

  expr::Tensors operator()(expr::Tensors states, graph::ShapeEnv& sizes) const {
    states.insert(states.end(), captured_.begin(), captured_.end());
    return graph::inline_function(function_, states, sizes);
  }

 private:
  expr::Function function_;
  expr::Tensors captured_;
};

}  // namespace

Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& step, const Tensors& initial) {
  if (initial.empty()) fail(ErrorKind::value, "while_loop: there are no states");
  const expr::OriginScope origin(detail::origin_for("while_loop"));
  const Closure test(initial, [&](const Tensors& states) {
    return Tensors{api::as_tensor((PrimExpr(condition(states)) != 0).astype(DType::int64))};
  });
  const Closure body(initial, [&](const Tensors& states) {
    Tensors next = step(states);
    if (next.size() != states.size())
      fail(ErrorKind::value, "while_loop: there are {} states, but the body gives {}", states.size(),
           next.size());
    for (std::size_t k = 0; k < next.size(); ++k) {
      if (next[k].dtype() == states[k].dtype() && next[k].ndim() == states[k].ndim()) continue;
      fail(ErrorKind::type, "while_loop: state {} starts as {}, but the body makes it {}", k,
           api::unwrap(states[k]).type_str(), api::unwrap(next[k]).type_str());
    }
    return next;
  });
  return api::lower_with(initial, [&](const graph::Tensors& first, graph::ShapeEnv& outer) {
    const auto holds = [&](const graph::Tensors& states, graph::ShapeEnv& sizes) {
      return sizes.value(test(states, sizes)[0]());
    };
    return graph::make_loop(outer, std::numeric_limits<std::int64_t>::max(), holds(first, outer), first,
                            [&](const Dim&, const graph::Tensors& states, graph::ShapeEnv& inner) {
                              graph::Iteration next{body(states, inner)};
                              for (std::size_t k = 0; k < states.size(); ++k) {
                                for (int axis = 0; axis < states[k].rank(); ++axis)
                                  inner.require_equal(
                                      next.states[k].shape()[axis], states[k].shape()[axis],
                                      fmt::format("while_loop: state {} must keep its shape", k));
                              }
                              next.continues = holds(next.states, inner);
                              return next;
                            });
  });
}

Tensor scatter(const Tensor& data, const Tensors& indices, const Tensor& updates,
               const std::string& reducer) {
  using Names = std::pair<std::string_view, const char*>;
  constexpr auto reducers =
      std::to_array<Names>({{"", "none"}, {"sum", "add"}, {"prod", "mul"}, {"min", "min"}, {"max", "max"}});
  const auto* found = std::ranges::find(reducers, reducer, &Names::first);
  if (found == reducers.end())
    fail(ErrorKind::value, "scatter: the reducer is '{}', expected 'sum', 'prod', 'min' or 'max'", reducer);
  if (indices.empty() || std::ssize(indices) > data.ndim())
    fail(ErrorKind::value, "scatter: '{}' has {} axes, but there are indices for {}", data.name(),
         data.ndim(), indices.size());
  Tensors wide;
  for (const Tensor& index : indices) {
    if (!is_integer(index.dtype()))
      fail(ErrorKind::type, "scatter: an index is {}, expected integers", dtype_name(index.dtype()));
    wide.push_back(astype(index, DType::int64));
  }
  wide = tensorkiln::detail::take_results<Tensor>(
      tensorkiln::detail::call_function("broadcast_arrays", {wide.begin(), wide.end()}));
  Shape shape = api::unwrap(wide[0]).shape();
  const Shape& all = api::unwrap(data).shape();
  shape.insert(shape.end(), all.begin() + std::ssize(indices), all.end());
  const Tensor rows = broadcast_to(astype(updates, data.dtype()), shape);
  return op("ScatterND", {data, stack(wide, -1), rows}, {{"reduction", found->second}})[0].traced();
}

}  // namespace tensorkiln::te
