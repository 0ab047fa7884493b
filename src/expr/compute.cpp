#include "expr/compute.h"

#include <algorithm>

#include "base/error.h"
#include "expr/build.h"
#include "expr/elements.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {
namespace {

thread_local std::string current_origin;

TensorNode make_placeholder(Shape shape, DType dtype, std::string name) {
  if (shape.size() > max_rank)
    fail(ErrorKind::value, "'{}' has {} axes; the limit is {}", name, shape.size(), max_rank);
  for (const Dim& extent : shape) {
    if (range_of(extent).high < 0 || has_variables(extent)) {
      fail(ErrorKind::value, "'{}' has the shape {}, where {} is not a size", name, to_string(shape),
           extent.str());
    }
  }
  // Fails now, with the tensor's operator on the stack, if the size in bytes overflows.
  (void)(product(shape) * itemsize(dtype));
  return {.name = std::move(name),
          .origin = current_origin,
          .dtype = dtype,
          .shape = std::move(shape),
          .kind = TensorNode::Placeholder{}};
}

PrimExpr choose_among(const Dim& position, std::span<const PrimExpr> values, std::int64_t first) {
  if (values.size() == 1) return values[0];
  const std::size_t half = values.size() / 2;
  const std::int64_t middle = first + static_cast<std::int64_t>(half);
  return select(lt(position, middle), choose_among(position, values.first(half), first),
                choose_among(position, values.subspan(half), middle));
}

thread_local int open_scopes = 0;

/// Whether the index comes from a tensor whose elements are all known, and all in range.
bool passes(const PrimExpr& check) {
  const PrimExpr& index = check.arg(0).op() == Op::cast ? check.arg(0).arg(0) : check.arg(0);
  if (index.op() != Op::read || !is_integer(index.dtype())) return false;
  const Dim& extent = check.arg(1)->index;
  const Dim lowest = check.op() == Op::wrapped_index ? -extent : Dim(0);
  const auto elements = known_elements(index->tensor, 1 << 16);
  return elements && std::ranges::all_of(*elements, [&](const PrimExpr& element) {
           const auto value = try_dim(element);
           return value && provably_le(lowest, *value) && provably_lt(*value, extent);
         });
}

}  // namespace

Tensor placeholder(Shape shape, DType dtype, std::string name) {
  return make_tensor(make_placeholder(std::move(shape), dtype, std::move(name)));
}

Tensor constant(const tensorkiln::Tensor& data, std::string name) {
  TensorNode node =
      make_placeholder(Shape(data.shape().begin(), data.shape().end()), data.dtype(), std::move(name));
  node.kind = TensorNode::Data{data.contiguous()};
  node.is_constant = true;
  return make_tensor(std::move(node));
}

Tensor compute(Shape shape, FunctionRef<PrimExpr(const Indices&)> element, std::string name) {
  std::vector<Dim> axes = std::move(shape);
  Indices indices;
  for (Dim& axis : axes) {
    axis = make_variable(fmt::format("i{}", indices.size()), axis);
    indices.push_back(extent_of(axis) == 1 ? Dim(0) : axis);
  }
  return compute_over(std::move(axes), element(indices), std::move(name));
}

Tensor compute_over(std::vector<Dim> axes, const PrimExpr& body, std::string name) {
  Shape shape;
  Substitution unit_axes;
  for (const Dim& axis : axes) {
    shape.push_back(extent_of(axis));
    if (shape.back() == 1) unit_axes.emplace_back(axis, 0);
  }
  TensorNode node = make_placeholder(std::move(shape), body.dtype(), std::move(name));
  auto& computed = node.kind.emplace<TensorNode::Computed>(
      TensorNode::Computed{std::move(axes), substitute(body, unit_axes)});
  node.is_constant =
      is_constant(computed.axes, computed.body) && !(ConditionalScope::is_open() && may_fail(computed.body));
  computed.elements = evaluate_elements(node);
  return make_tensor(std::move(node));
}

Tensor over(const std::vector<Dim>& axes, const PrimExpr& body, const std::string& name) {
  return compute(
      extents_of(axes), [&](const Indices& i) { return substitute(body, axes, Exprs(i.begin(), i.end())); },
      name);
}

Tensor with_activation_ranges(const Tensor& weights, ActivationRanges ranges) {
  TensorNode node = *weights.get();
  std::get<TensorNode::Computed>(node.kind).activation_ranges = ranges;
  return make_tensor(std::move(node));
}

Tensor differentiated_as(const Tensor& tensor, const PrimExpr& formula) {
  TensorNode node = *tensor.get();
  std::get<TensorNode::Computed>(node.kind).stand_in = formula;
  return make_tensor(std::move(node));
}

Tensor differentiated_as(const Tensor& tensor, const Tensor& other) {
  const Exprs indices(tensor->axes().begin(), tensor->axes().end());
  return differentiated_as(tensor, substitute(other->body(), other->axes(), indices));
}

Tensor remade(const Tensor& tensor, FunctionRef<Tensor(const PrimExpr&)> make) {
  const Tensor result = make(tensor->body());
  return tensor->stand_in().defined() ? differentiated_as(result, make(tensor->stand_in())) : result;
}

Tensor from_elements(Shape shape, const Exprs& values, DType dtype, std::string name) {
  TK_ASSERT(product(shape) == values.size());
  Exprs typed;
  for (const PrimExpr& value : values) typed.push_back(cast(dtype, value));
  const auto element = [&](const Indices& i) {
    return typed.empty() ? make_constant(dtype, 0) : choose_among(flatten_index(i, shape), typed, 0);
  };
  return compute(shape, element, std::move(name));
}

PrimExpr by_piece(const Dim& position, std::span<const Dim> starts,
                  FunctionRef<PrimExpr(std::size_t)> element, std::size_t first) {
  if (starts.size() == 1) return element(first);
  const std::size_t half = starts.size() / 2;
  return if_then_else(lt(position, starts[half]), by_piece(position, starts.first(half), element, first),
                      by_piece(position, starts.subspan(half), element, first + half));
}

PrimExpr make_read(const Tensor& tensor, Exprs indices) {
  if (PrimExpr known = known_element(tensor, indices); known.defined()) return known;
  return intern({.op = Op::read, .dtype = tensor.dtype(), .args = std::move(indices), .tensor = tensor});
}

PrimExpr Tensor::operator()(std::span<const PrimExpr> indices) const {
  if (indices.size() != shape().size()) {
    fail(ErrorKind::index, "'{}' is {}, but is read with {} indices", node_->name, type_str(),
         indices.size());
  }
  Exprs safe(indices.begin(), indices.end());
  for (std::size_t i = 0; i < safe.size(); ++i) {
    if (safe[i].op() == Op::index || (is_index_check(safe[i].op()) && safe[i].arg(1)->index == shape()[i]))
      continue;
    safe[i] = checked_index(safe[i], shape()[i], fmt::format("axis {} of '{}'", i, node_->name));
  }
  return make_read(*this, std::move(safe));
}

PrimExpr Tensor::operator()(std::span<const Dim> indices) const {
  return (*this)(Exprs(indices.begin(), indices.end()));
}

OriginScope::OriginScope(std::string origin) : outer_(std::exchange(current_origin, std::move(origin))) {}
OriginScope::~OriginScope() { current_origin = std::move(outer_); }
const std::string& OriginScope::current() { return current_origin; }

ConditionalScope::ConditionalScope() { ++open_scopes; }
ConditionalScope::~ConditionalScope() { --open_scopes; }
bool ConditionalScope::is_open() { return open_scopes > 0; }

bool may_fail(const PrimExpr& e) {
  return has_node(e, [](const PrimExpr& node) {
    return node.op() == Op::checked_divisor || (is_index_check(node.op()) && !passes(node));
  });
}

Tensor filled(Shape shape, const PrimExpr& value) {
  return compute(std::move(shape), [&](const Indices&) { return value; }, "filled");
}

}  // namespace tensorkiln::expr
