#include "lower/call.h"

#include <algorithm>

#include "base/error.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "tensor/attribute.h"

namespace tensorkiln::graph {
namespace {

/// More than any list of sizes needs: the longest is that of a split's parts.
constexpr std::int64_t most_elements = 1 << 16;
/// Each element that is read at run time becomes a symbol, and adding up symbols takes superlinear time.
constexpr int most_from_data = 600;

/// Looks through the views, concatenations and casts behind `e`, so that the known entries of a list stay
/// known when others depend on data.
expr::PrimExpr look_through(const expr::PrimExpr& e, int depth = 16) {
  if (e.op() == expr::Op::cast) return expr::cast(e.dtype(), look_through(e.arg(0), depth));
  if (depth == 0 || e.op() != expr::Op::read || !e->tensor->is_computed() || e->tensor->body()->has_reduce)
    return e;
  const expr::PrimExpr inner = expr::substitute(e->tensor->body(), e->tensor->axes(), e->args);
  const bool passes_on = inner.op() == expr::Op::read || inner.op() == expr::Op::cast || !inner->has_read;
  return passes_on && inner->depth <= 32 ? look_through(inner, depth - 1) : e;
}

}  // namespace

const expr::Tensor& Call::input(std::size_t i) const {
  if (!has_input(i)) fail(ErrorKind::value, "the input {} is missing", label(i));
  return inputs_[i];
}

Tensors Call::inputs_from(std::size_t first) const {
  Tensors rest;
  for (std::size_t i = first; i < inputs_.size(); ++i) rest.push_back(input(i));
  return rest;
}

void Call::require_attribute(std::string_view name) const { find_attribute(attributes(), name); }

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  return otherwise && !has(name) ? *otherwise : required_attribute<std::int64_t>(attributes(), name);
}

double Call::real(std::string_view name, std::optional<double> otherwise) const {
  return otherwise && !has(name) ? *otherwise : required_attribute<double>(attributes(), name);
}

std::string Call::text(std::string_view name) const {
  return required_attribute<std::string>(attributes(), name);
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> options) const {
  if (!has(name)) return *options.begin();
  const auto* found = std::ranges::find(options, text(name));
  if (found != options.end()) return *found;
  fail(ErrorKind::value, "the attribute '{}' is '{}', expected one of {}", name, text(name), join(options));
}

std::vector<std::int64_t> Call::integers(std::string_view name) const {
  return has(name) ? required_attribute<std::vector<std::int64_t>>(attributes(), name)
                   : std::vector<std::int64_t>();
}

std::vector<double> Call::reals(std::string_view name) const {
  return has(name) ? required_attribute<std::vector<double>>(attributes(), name) : std::vector<double>();
}

std::vector<std::string> Call::texts(std::string_view name) const {
  return has(name) ? required_attribute<std::vector<std::string>>(attributes(), name)
                   : std::vector<std::string>();
}

Tensor Call::tensor(std::string_view name) const { return required_attribute<Tensor>(attributes(), name); }

const Graph& Call::graph(std::string_view name) const {
  return *required_attribute<std::shared_ptr<const Graph>>(attributes(), name);
}

expr::Exprs Call::elements(std::size_t i) const {
  const expr::Tensor& list = input(i);
  const std::int64_t count = shape_env.specialise(product(list.shape()), "the length of " + label(i));
  if (count > most_elements) {
    fail(ErrorKind::value, "{} has {} elements; the limit is {}", label(i), count, most_elements);
  }
  expr::Exprs result;
  for (std::int64_t position = 0; position < count; ++position) {
    result.push_back(look_through(list(unflatten_index(position, list.shape()))));
  }
  return result;
}

expr::PrimExpr Call::scalar(std::size_t i) const {
  const expr::Tensor& tensor = input(i);
  shape_env.require_equal(product(tensor.shape()), 1, label(i) + " must have one element");
  return tensor(expr::Indices(tensor.shape().size()));
}

std::vector<Dim> Call::values(std::size_t i) const {
  std::vector<Dim> result;
  int from_data = 0;
  for (const expr::PrimExpr& element : elements(i)) {
    if (element->has_read && ++from_data > most_from_data) {
      fail(ErrorKind::unsupported, "more than {} elements of {} are known only at run time", most_from_data,
           label(i));
    }
    result.push_back(shape_env.value(element));
  }
  return result;
}

std::vector<std::int64_t> Call::constants(std::size_t i) const {
  return shape_env.specialise(elements(i), label(i));
}

std::int64_t Call::constant(std::size_t i) const {
  const std::vector<std::int64_t> list = constants(i);
  if (list.size() != 1) fail(ErrorKind::value, "{} must have one element", label(i));
  return list[0];
}

std::vector<Dim> Call::values(std::size_t i, std::string_view name) const {
  if (has_input(i)) return values(i);
  const std::vector<std::int64_t> list = integers(name);
  return {list.begin(), list.end()};
}

std::vector<std::int64_t> Call::constants(std::size_t i, std::string_view name) const {
  return has_input(i) ? constants(i) : integers(name);
}

}  // namespace tensorkiln::graph
