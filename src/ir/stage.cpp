#include "ir/stage.h"

#include <algorithm>
#include <bit>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/reduce.h"
#include "expr/traverse.h"

namespace tensorkiln::ir {
namespace {

std::optional<Estimate> as_estimate(const PrimExpr& e) {
  if (e.op() != Op::select || e.arg(1).op() != Op::select || e.arg(2).op() != Op::reduce) return std::nullopt;
  const PrimExpr &strict = e.arg(1).arg(1), &own = strict.arg(1);
  return Estimate{.value = own.arg(1),
                  .exact = e.arg(2),
                  .suits_point = e.arg(0),
                  .suits_block = e.arg(1).arg(0),
                  .is_ordinary = strict.arg(0),
                  .suits_point_strictly = strict.arg(2).arg(0),
                  .is_clear = own.arg(0),
                  .has_support = own.arg(2).arg(0)};
}

}  // namespace

std::span<const Dim> Definition::unrolled_axes() const {
  const auto* unrolled = std::get_if<Unrolled>(&form);
  return unrolled != nullptr ? std::span<const Dim>(unrolled->axes) : std::span<const Dim>();
}

void Definition::rewrite(Rewrite rule) {
  const PrimExpr before = std::exchange(body, rule(body));
  if (body.same_as(before)) return;
  if (auto* transform = std::get_if<Butterflies>(&form)) transform->operand = rule(transform->operand);
  if (attention() != nullptr) {
    auto again = Attention::match(axes, body);
    form = again ? Form(std::move(*again)) : Generic{"its attention was simplified after it was recognised"};
  }
  if (contraction() == nullptr) return;
  Contraction product = std::get<Contraction>(std::move(form));
  product.rewrite(rule);
  set_form(std::move(product));
}

void Definition::set_form(Contraction product) {
  if (product.describes(body)) {
    form = std::move(product);
  } else {
    form = Generic{"its product was simplified after it was recognised"};
  }
}

void Definition::replace_contraction(Contraction product) {
  body = expr::replace(body, contraction()->reduce, product.reduce);
  set_form(std::move(product));
}

void Definition::replace_axis(Dim axis, const Dim& replacement, const Dim& value) {
  rewrite([&](const PrimExpr& e) { return expr::substitute(e, {{axis, value}}); });
  if (auto* product = std::get_if<Contraction>(&form)) product->replace_axis(axis, replacement);
  std::ranges::replace(axes, axis, replacement);
}

PrimExpr Definition::usual_body() const {
  if (butterflies() != nullptr) return butterflies()->operand + butterflies()->operand;
  if (const Attention* sweep = attention()) {
    const PrimExpr one = expr::make_constant(DType::float32, 1);
    return sweep->epilogue(
        body, {one, one, expr::sum(expr::apply(Op::sigmoid, {sweep->logit}) * sweep->value, sweep->keys())});
  }
  return unrolled_axes().empty() ? body : Estimate::taking(body, &Estimate::value);
}

Dim Definition::evaluations() const {
  if (butterflies() != nullptr)
    return volume(axes) * std::countr_zero(static_cast<std::uint64_t>(extent_of(axes.back()).value()));
  return floordiv(volume(axes), volume(unrolled_axes())) *
         std::max<std::int64_t>(1, std::ssize(unrolled_axes()));
}

Stage derive_stage(const Stage& owner, std::string name, Axes axes, PrimExpr body, int result) {
  const bool is_constant =
      result < 0 && expr::is_constant(axes, body) && !(owner.block > main_block && expr::may_fail(body));
  expr::Tensor tensor = expr::make_tensor({.name = std::move(name),
                                           .origin = owner.tensor->origin,
                                           .dtype = body.dtype(),
                                           .shape = extents_of(axes),
                                           .is_constant = is_constant});
  return {{std::move(axes), std::move(body)}, std::move(tensor), owner.origins, result, owner.block};
}

bool can_stand_alone(const PrimExpr& part, std::span<const Dim> omitted) {
  const Dim points = volume(omitted);
  if (range_of(points).low > 0) return true;
  if (points != 0 && expr::is_constant(expr::free_variables(part), part)) return true;
  return std::ranges::all_of(expr::reads_of(part), expr::is_provably_inside);
}

PrimExpr Estimate::formula() const {
  const PrimExpr own = expr::select(is_clear, value, expr::select(has_support, value, exact));
  const PrimExpr strict = expr::select(is_ordinary, own, expr::select(suits_point_strictly, own, exact));
  return expr::select(suits_point, expr::select(suits_block, strict, exact), exact);
}

std::optional<Estimate> Estimate::find(const PrimExpr& body) {
  std::optional<Estimate> found;
  expr::visit(body, [&](const PrimExpr& e) {
    if (!found) found = as_estimate(e);
    return !found && e->has_reduce;
  });
  return found;
}

PrimExpr Estimate::taking(const PrimExpr& body, PrimExpr Estimate::* part) {
  return expr::replace(body, [&](const PrimExpr& e) {
    const auto estimate = as_estimate(e);
    return estimate ? *estimate.*part : PrimExpr();
  });
}

}  // namespace tensorkiln::ir
