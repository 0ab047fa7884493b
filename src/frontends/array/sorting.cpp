// Sorting, searching, and sets.
#include <algorithm>

#include "frontends/array/common.h"
#include "ops/selection.h"
#include "ops/views.h"

namespace tensorkiln::array {
namespace {

expr::Tensor flat(Call& call, const expr::Tensor& x) { return ops::reshape(call, x, {product(x.shape())}); }

/// With data, an operand whose shape does not matter is flattened, so that one kernel serves every rank.
Operand flat_if_known(const Operand& x) { return x.is_traced() ? x : flattened(x); }

Operands call_sort(Request& request) {
  const int axis = request.axis(-1);
  const bool descending = request.flag("descending");
  if (!request.is_traced()) {
    if (auto result = request.try_rearranged({{around_axis(request.tensor(), axis)},
                                              {{"axis", 1}, {"descending", descending}},
                                              integers_of(shape_of(request.tensor()))}))
      return {std::move(*result)};
  }
  return {request.compute({{"axis", axis}, {"descending", descending}})};
}

template <auto Sort>
expr::Tensor sorted(Call& call) {
  return Sort(call.input(0), static_cast<int>(call.integer("axis")), call.flag("descending"));
}

Operands call_nonzero(Request& request) {
  if (request.rank() == 0) fail(ErrorKind::value, "x must have at least 1 axis");
  return detail::call_function("unstack", {request.compute()});
}

Operands call_searchsorted(Request& request) {
  const auto side = request.get<std::string>("side", "left");
  if (side != "left" && side != "right")
    fail(ErrorKind::value, "side is '{}', expected 'left' or 'right'", side);
  if (request.rank() == 0) fail(ErrorKind::value, "x1 must have at least 1 axis");
  settle_for_comparison(std::span(request.operands).first(2));
  const Attributes attributes = {{"right", side == "right"}};
  if (request.is_traced() || request.rank() > 1) return {request.compute(attributes)};
  const Operands& x = request.operands;
  return {reshaped(request.on({x[0], flattened(x[1]), x[2]}).compute(attributes), shape_of(x[1]))};
}

expr::Tensor searchsorted(Call& call) {
  const DType dtype = promote({call.input(0), call.input(1)});
  expr::Tensor table = call.input(0);
  if (call.has_input(2)) {
    ops::integer_input(call, 2);
    table = use_operator(call, "GatherElements", {table, ops::input_of_shape(call, 2, table.shape())},
                         {{"axis", -1}});
  }
  return ops::search_sorted(call, ops::cast_to(dtype, table), ops::cast_to(dtype, call.input(1)),
                            call.flag("right"));
}

Operands call_isin(Request& request) {
  settle_for_comparison(request.operands);
  const Operands& x = request.operands;
  const Operand found =
      request.on({flat_if_known(x[0]), flat_if_known(x[1])}).compute({{"invert", request.flag("invert")}});
  return {reshaped(found, shape_of(x[0]))};
}

expr::Tensor isin(Call& call) {
  const DType dtype = promote(call.inputs());
  // No dtype holds both a uint64 and a signed integer. Their bits are compared, and a set top bit never
  // matches.
  const bool by_bits =
      is_integer(call.input(0).dtype()) && is_integer(call.input(1).dtype()) && !is_integer(dtype);
  const Tensors given = inputs_as(call, by_bits ? DType::int64 : dtype);
  expr::Tensor values = given[0], members = flat(call, given[1]);
  const Dim size = members.shape()[0];
  if (is_complex(dtype)) {
    // They have no order, so each is replaced by its number among the distinct ones.
    const expr::Tensor both = ops::concat(call, {members, flat(call, values)}, 0);
    const expr::Tensor numbers = ops::unique(call, both, 0, {.nans_differ = true})[2];
    members = ops::slice_axis(numbers, 0, 0, size);
    values = ops::reshape(call, ops::slice_axis(numbers, 0, size, product(values.shape())), values.shape());
  }
  constexpr std::int64_t few = 8;
  const auto equals_any = [&](const PrimExpr& value) {
    PrimExpr any = ops::truth(false);
    for (std::int64_t k = 0; k < size.value(); ++k) any = any | eq(value, members(k));
    return any;
  };
  const expr::Tensor listed = size.is_constant() && size.value() <= few
                                  ? ops::map(values, equals_any, "listed")
                                  : ops::is_in(values, members);
  const auto element = [&](const expr::Indices& i) {
    const PrimExpr found = by_bits ? listed(i) & ge(values(i), 0) : listed(i);
    return call.flag("invert") ? ~found : found;
  };
  return expr::compute(values.shape(), element, "found");
}

/// The results of `ops::unique`, by position.
enum Part : std::uint8_t { values, indices, inverse, counts };

void define_unique(FunctionTable& table, std::string_view name, const std::vector<Part>& parts) {
  const auto body = [parts](Request& request) {
    const Operand& x = request.operands[0];
    Operands results = request.on({flattened(x)}).compute_all(parts.size());
    for (std::size_t k = 0; k < parts.size(); ++k) {
      if (parts[k] == inverse) results[k] = reshaped(results[k], shape_of(x));
    }
    return results;
  };
  table.add_several(name, "x", body, [parts](Call& call) {
    const expr::Tensor& x = call.input(0);
    if (std::ranges::count(parts, inverse) == 0 && !is_complex(x.dtype())) {
      const Tensors both = ops::unique_counts(call, x);
      return Tensors(both.begin(), both.begin() + std::ssize(parts));
    }
    const Tensors all = ops::unique(call, x, 0, {.nans_differ = true});
    Tensors wanted;
    for (const Part part : parts) wanted.push_back(all[part]);
    return wanted;
  });
}

}  // namespace

void define_sorting(FunctionTable& table) {
  table.add("sort", "x", call_sort, "axis descending", sorted<ops::sort>);
  table.add("argsort", "x", call_sort, "axis descending", sorted<ops::argsort>);
  table.add("nonzero", "x", call_nonzero, "",
            [](Call& call) { return use_operator(call, "NonZero", {truths_of(call.input(0))}); });
  table.add("searchsorted", "x1 x2 sorter?", call_searchsorted, "right", searchsorted);
  table.add("isin", "x1 x2", call_isin, "invert", isin);
  define_unique(table, "unique_all", {values, indices, inverse, counts});
  define_unique(table, "unique_counts", {values, counts});
  define_unique(table, "unique_inverse", {values, inverse});
  define_unique(table, "unique_values", {values});
}

}  // namespace tensorkiln::array
