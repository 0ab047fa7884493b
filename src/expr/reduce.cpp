#include "expr/reduce.h"

#include <algorithm>

#include "base/error.h"
#include "expr/build.h"
#include "expr/complex.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {
namespace {

PrimExpr parameter(DType dtype, std::size_t position) {
  return intern({.op = Op::parameter, .dtype = dtype, .bits = position});
}

PrimExpr fold(Op op, const PrimExpr& source, const std::vector<Dim>& axes, const PrimExpr& identity) {
  const DType wide = arithmetic_type(source.dtype());
  const auto combine = [&](const Exprs& a, const Exprs& b) { return Exprs{apply(op, {a[0], b[0]})}; };
  return cast(source.dtype(), reduce({cast(wide, source)}, axes, {cast(wide, identity)}, combine)[0]);
}

/// `args` are the sources, identities and combined values. Axes of extent 1 go, and with none left so does
/// the node.
PrimExpr make_reduce(Exprs args, std::vector<Dim> axes, std::size_t member) {
  const std::size_t count = args.size() / 3;
  Substitution unit_axes;
  for (const Dim& axis : axes) {
    if (extent_of(axis) == 0) return args[count + member];
    if (extent_of(axis) == 1) unit_axes.emplace_back(axis, 0);
  }
  std::erase_if(axes, [](const Dim& axis) { return extent_of(axis) == 1; });
  for (std::size_t i = 0; i < count; ++i) args[i] = substitute(args[i], unit_axes);
  if (axes.empty()) return args[member];
  const DType dtype = args[member].dtype();
  return intern(
      {.op = Op::reduce, .dtype = dtype, .args = std::move(args), .bits = member, .axes = std::move(axes)});
}

/// The tuple with each member that `like` has complex replaced by its two parts.
Exprs split_members(const Exprs& tuple, const Exprs& like) {
  if (tuple.size() != like.size())
    fail(ErrorKind::value, "reduce: {} sources, but {} identities or combined values", like.size(),
         tuple.size());
  Exprs parts;
  for (std::size_t i = 0; i < like.size(); ++i) {
    parts.push_back(is_complex(like[i].dtype()) ? real_part(tuple[i]) : tuple[i]);
    if (is_complex(like[i].dtype())) parts.push_back(imag_part(tuple[i]));
  }
  return parts;
}

Exprs join_members(const Exprs& parts, const Exprs& like) {
  Exprs tuple;
  auto part = parts.begin();
  for (const PrimExpr& member : like) {
    tuple.push_back(is_complex(member.dtype()) ? make_complex(part[0], part[1]) : part[0]);
    part += is_complex(member.dtype()) ? 2 : 1;
  }
  return tuple;
}

/// A part of a complex product is two real products, each of which then has the form of a contraction.
PrimExpr sum_of_part(const PrimExpr& part, const std::vector<Dim>& axes) {
  if ((part.op() == Op::add || part.op() == Op::sub) && part.arg(0).op() == Op::mul &&
      part.arg(1).op() == Op::mul)
    return apply(part.op(), {sum(part.arg(0), axes), sum(part.arg(1), axes)});
  return sum(part, axes);
}

}  // namespace

Reduction::Reduction(const PrimExpr& node) : axes(node->axes) {
  TK_ASSERT(node.op() == Op::reduce);
  const std::span<const PrimExpr> args = node->args;
  const std::size_t count = args.size() / 3;
  sources = args.first(count);
  identities = args.subspan(count, count);
  combined = args.last(count);
}

bool Reduction::is_fold(Op op) const {
  return combined.size() == 1 && combined[0].op() == op && combined[0].arg(0).op() == Op::parameter &&
         combined[0].arg(1).op() == Op::parameter && !combined[0].arg(0).same_as(combined[0].arg(1));
}

Exprs Reduction::combine(std::span<const PrimExpr> so_far, std::span<const PrimExpr> next) const {
  Exprs result;
  for (const PrimExpr& formula : combined) {
    result.push_back(replace(formula, [&](const PrimExpr& e) {
      if (e.op() != Op::parameter) return PrimExpr();
      return e->bits < so_far.size() ? so_far[e->bits] : next[e->bits - so_far.size()];
    }));
  }
  return result;
}

Dim reduce_axis(const Dim& extent, std::string_view name) {
  if (has_variables(extent) || range_of(extent).high < 0) {
    fail(ErrorKind::value, "reduce_axis '{}': the extent is {}, expected a size that depends on no index",
         name, extent.str());
  }
  return make_variable(name, extent);
}

Exprs reduce(const Exprs& sources, const std::vector<Dim>& axes, const Exprs& identities, Combiner combine) {
  for (const Dim& axis : axes) {
    const Atom* atom = as_atom(axis);
    if (atom == nullptr || atom->kind != AtomKind::variable || std::ranges::count(axes, axis) > 1) {
      fail(ErrorKind::value, "reduce: the axes are {}, expected distinct results of reduce_axis",
           to_string(axes));
    }
  }
  if (std::ranges::any_of(sources, is_complex, &PrimExpr::dtype)) {
    const auto combine_parts = [&](const Exprs& so_far, const Exprs& next) {
      return split_members(combine(join_members(so_far, sources), join_members(next, sources)), sources);
    };
    return join_members(
        reduce(split_members(sources, sources), axes, split_members(identities, sources), combine_parts),
        sources);
  }
  const std::size_t count = sources.size();
  Exprs so_far, next;
  for (std::size_t i = 0; i < count; ++i) {
    so_far.push_back(parameter(sources[i].dtype(), i));
    next.push_back(parameter(sources[i].dtype(), count + i));
  }
  const Exprs combined = combine(so_far, next);
  if (identities.size() != count || combined.size() != count) {
    fail(ErrorKind::value, "reduce: {} sources, but {} identities and {} combined values", count,
         identities.size(), combined.size());
  }
  Exprs args = sources;
  for (std::size_t i = 0; i < count; ++i) args.push_back(cast(sources[i].dtype(), identities[i]));
  for (std::size_t i = 0; i < count; ++i) {
    if (combined[i].dtype() != sources[i].dtype()) {
      fail(ErrorKind::type, "reduce: source {} is {}, but the reducer gives {}", i,
           dtype_name(sources[i].dtype()), dtype_name(combined[i].dtype()));
    }
    if (combined[i]->has_reduce || args[count + i]->has_reduce) {
      fail(ErrorKind::value, "reduce: a reducer and its identity cannot contain a reduction");
    }
    args.push_back(combined[i]);
  }
  Exprs results;
  for (std::size_t i = 0; i < count; ++i) results.push_back(make_reduce(args, axes, i));
  return results;
}

PrimExpr sum(const PrimExpr& source, const std::vector<Dim>& axes) {
  if (!is_complex(source.dtype())) return fold(Op::add, source, axes, 0);
  return make_complex(sum_of_part(real_part(source), axes), sum_of_part(imag_part(source), axes));
}

PrimExpr prod(const PrimExpr& source, const std::vector<Dim>& axes) { return fold(Op::mul, source, axes, 1); }

PrimExpr reduce_max(const PrimExpr& source, const std::vector<Dim>& axes) {
  return fold(Op::max, source, axes, lowest_value(source.dtype()));
}

PrimExpr reduce_min(const PrimExpr& source, const std::vector<Dim>& axes) {
  return fold(Op::min, source, axes, highest_value(source.dtype()));
}

PrimExpr with_sources(const PrimExpr& e, const Exprs& sources, std::vector<Dim> axes) {
  Exprs args = e->args;
  std::ranges::copy(sources, args.begin());
  return make_reduce(std::move(args), std::move(axes), e->bits);
}

}  // namespace tensorkiln::expr
