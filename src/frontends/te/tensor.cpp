// Making tensors, and reading them.
#include <algorithm>

#include "base/error.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/printer.h"
#include "expr/traverse.h"
#include "frontends/te/requirements.h"

namespace tensorkiln::te {
namespace {

using detail::Access;
using detail::ExprState;
using detail::state_of;
using detail::TensorState;
using detail::Typing;

/// More than any list of sizes needs.
constexpr std::int64_t most_exprs = 1 << 16;

thread_local int open_formulas = 0;

std::string index_name(std::size_t axis, std::size_t rank) {
  return rank <= 3 ? std::string(1, static_cast<char>('i' + axis)) : fmt::format("i{}", axis);
}

/// "'a' is f32[4, 5]", and then "index it: a[i, j]".
std::pair<std::string, std::string> describe(const Tensor& tensor) {
  const TensorState& state = state_of(tensor);
  std::vector<std::string> indices(tensor.ndim());
  for (std::size_t axis = 0; axis < indices.size(); ++axis) indices[axis] = index_name(axis, indices.size());
  const bool is_named = state.made_from.empty();
  return {fmt::format(fmt::runtime(is_named ? "'{}' is {}" : "a tensor computed from '{}' is {}"),
                      is_named ? tensor.name() : state.made_from, state.value.type_str()),
          fmt::format("index it: {}[{}]", is_named ? tensor.name() : state.made_from,
                      indices.empty() ? "()" : join(indices))};
}

PrimExpr read_further(const Tensor& tensor, Exprs indices, const PrimExpr& next) {
  indices.push_back(next);
  if (std::ssize(indices) >= tensor.ndim()) return tensor(indices);
  return Access::make(ExprState{.tensor = tensor, .indices = std::move(indices)});
}

Exprs call_formula(const detail::Elements& elements, const Exprs& indices) {
  struct Open {
    Open() { ++open_formulas; }
    ~Open() { --open_formulas; }
  } const open;
  return elements(indices);
}

}  // namespace

PrimExpr::PrimExpr(const Tensor& tensor) {
  if (!api::has_one_element(tensor)) {
    const auto [what, fix] = describe(tensor);
    fail(ErrorKind::type, "{}, but only a tensor of one element can stand for a number; {}", what, fix);
  }
  *this = tensor(Exprs(tensor.ndim(), 0));
}

PrimExpr PrimExpr::operator[](const PrimExpr& index) const {
  if (!defined() || !state_->tensor.defined())
    fail(ErrorKind::index, "{} is one element, so it takes no further index", str());
  return read_further(state_->tensor, state_->indices, index);
}

const std::string& Tensor::name() const { return api::unwrap(*this)->name; }
DType Tensor::dtype() const { return api::unwrap(*this).dtype(); }
int Tensor::ndim() const { return api::unwrap(*this).rank(); }
std::string Tensor::str() const { return expr::to_string(api::unwrap(*this)); }

bool Tensor::same_as(const Tensor& other) const noexcept {
  return defined() && other.defined() ? state_->value == other.state_->value : state_ == other.state_;
}

Exprs Tensor::shape() const {
  Exprs sizes;
  for (const Dim& size : api::unwrap(*this).shape()) {
    const bool is_data = !size.is_constant() && state_->needs.has_symbols();
    sizes.push_back(Access::make(ExprState{.value = size,
                                           .typing = size.is_constant() ? Typing::number : Typing::index,
                                           .needs = is_data ? state_->needs : api::Needs()}));
  }
  return sizes;
}

PrimExpr Tensor::operator()(const Exprs& indices) const {
  const TensorState& state = state_of(*this);
  if (std::ssize(indices) != ndim()) {
    const auto [what, fix] = describe(*this);
    fail(std::ssize(indices) < ndim() ? ErrorKind::type : ErrorKind::index, "{}, but is read with {} {}; {}",
         what, indices.size(), indices.size() == 1 ? "index" : "indices", fix);
  }
  // Every index starts with a check. `compute` then removes those that its conditions make needless.
  expr::Exprs positions;
  for (const PrimExpr& index : indices) {
    const std::size_t axis = positions.size();
    positions.push_back(expr::checked_index(api::unwrap(index), state.value.shape()[axis],
                                            fmt::format("axis {} of '{}'", axis, name())));
  }
  api::Needs needs = detail::needs_of(indices);
  return Access::make(
      ExprState{.value = expr::make_read(state.value, std::move(positions)), .needs = needs |= state.needs});
}

PrimExpr Tensor::operator[](const PrimExpr& index) const { return read_further(*this, {}, index); }

PrimExpr var(const std::string& name) {
  return detail::derive(unique_symbol(AtomKind::size, name.empty() ? "n" : name), {}, Typing::index);
}

Tensor placeholder(const Exprs& shape, DType dtype, const std::string& name) {
  detail::Requirements requirements;
  return requirements.finish({expr::placeholder(requirements.shape_of(shape, name), dtype, name)})[0];
}

Tensor constant(const tensorkiln::Tensor& data, const std::string& name) {
  return api::wrap(expr::constant(data.to(Device(), {.copy = true}), name));
}

Exprs as_exprs(const Tensor& tensor) {
  if (api::has_one_element(tensor)) return {tensor};
  const Shape& shape = api::unwrap(tensor).shape();
  if (shape.size() != 1 || !shape[0].is_constant()) {
    const auto [what, fix] = describe(tensor);
    fail(ErrorKind::type, "{}, but only one axis of known length can stand for a list of numbers; {}", what,
         fix);
  }
  if (shape[0].value() > most_exprs) {
    fail(ErrorKind::value, "as_exprs: {}; the limit is {} elements", describe(tensor).first, most_exprs);
  }
  Exprs elements;
  for (std::int64_t i = 0; i < shape[0].value(); ++i) elements.push_back(tensor(i));
  return elements;
}

void detail::check_arity(std::size_t parameters, std::size_t axes, const std::string& name) {
  if (parameters == axes) return;
  fail(ErrorKind::type, "compute: the shape of '{}' has {} {}, but its function takes {} {}", name, axes,
       axes == 1 ? "axis" : "axes", parameters, parameters == 1 ? "index" : "indices");
}

Tensors detail::compute(const Exprs& shape, const Elements& elements, const std::string& name,
                        const std::vector<std::string>& index_names) {
  const expr::OriginScope origin(origin_for(name));
  Requirements requirements;
  std::vector<Dim> axes;
  Exprs indices;
  for (const Dim& size : requirements.shape_of(shape, name)) {
    const std::size_t axis = axes.size();
    axes.push_back(
        make_variable(axis < index_names.size() ? index_names[axis] : index_name(axis, shape.size()), size));
  }
  for (const Dim& axis : axes) indices.push_back(derive(axis, {}, Typing::index));

  const Exprs bodies = call_formula(elements, indices);
  if (bodies.empty()) fail(ErrorKind::value, "compute: the function of '{}' gives no value", name);
  requirements.add(needs_of(bodies));
  graph::Tensors tensors;
  for (const PrimExpr& body : bodies) {
    const std::string own = bodies.size() == 1 ? name : fmt::format("{}.v{}", name, tensors.size());
    for (const Dim& variable : expr::free_variables(api::unwrap(body))) {
      if (std::ranges::count(axes, variable) > 0) continue;
      fail(
          ErrorKind::value,
          "compute: '{}' uses the index '{}', which is neither its own nor the axis of a reduction around it",
          own, variable.str());
    }
    tensors.push_back(requirements.checked_tensor(axes, settled(body), own));
  }
  return requirements.finish(tensors);
}

}  // namespace tensorkiln::te

bool tensorkiln::api::is_in_formula() { return te::open_formulas > 0; }
