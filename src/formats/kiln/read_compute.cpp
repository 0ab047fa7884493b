// A computed tensor. Every node goes through the builder that made it, which checks its types.
#include <algorithm>
#include <set>

#include "expr/build.h"
#include "expr/complex.h"
#include "expr/compute.h"
#include "expr/operation.h"
#include "expr/read_checks.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "formats/kiln/functions.h"

namespace tensorkiln::kiln {
namespace {

using expr::Exprs;
using expr::Op;
using expr::PrimExpr;

struct ScalarFields {
  Op op = Op::constant;
  DType dtype = DType::int64;
  Exprs args;
  std::uint64_t value = 0;
  Dim index;
  std::vector<Dim> axes;
  std::string_view label;
};

Op op_named(std::string_view name) {
  const auto found = std::ranges::find(expr::all_ops, name, &expr::OpInfo::name);
  if (found != expr::all_ops.end() && found->op != Op::dot) return found->op;
  fail(ErrorKind::unsupported, "an expression has the operation '{}', which this release does not know",
       name);
}

PrimExpr make_literal(DType dtype, std::uint64_t bits) {
  const int width = dtype == DType::bool_ ? 1 : 8 * static_cast<int>(itemsize(dtype));
  require(!is_complex(dtype) && (width == 64 || bits >> width == 0), "a constant does not fit its dtype");
  return expr::make_constant(expr::Scalar{dtype, bits});
}

/// A parameter means something only in the formulas of a reducer.
void require_no_parameter(const PrimExpr& root) {
  expr::visit(root, [](const PrimExpr& e) {
    require(e.op() != Op::parameter, "a reducer's operand is used outside it");
    return e.op() != Op::reduce;
  });
}

PrimExpr make_reduction(const ScalarFields& node) {
  const std::size_t count = node.args.size() / 3;
  require(
      node.args.size() % 3 == 0 && node.value < count && node.axes.size() <= 2 * std::size_t{expr::max_rank},
      "a reduction is malformed");
  const auto part = [&](std::size_t i) {
    const std::span<const PrimExpr> args = std::span(node.args).subspan(i * count, count);
    return Exprs(args.begin(), args.end());
  };
  for (const PrimExpr& arg : std::span(node.args).first(2 * count)) require_no_parameter(arg);
  const auto combine = [&](const Exprs& so_far, const Exprs& next) {
    for (const PrimExpr& formula : part(2)) {
      expr::visit(formula, [&](const PrimExpr& e) {
        const auto is_it = [&](const PrimExpr& parameter) { return parameter.same_as(e); };
        require(
            e.op() != Op::parameter || std::ranges::any_of(so_far, is_it) || std::ranges::any_of(next, is_it),
            "a reducer uses an operand that it does not have");
        return true;
      });
    }
    return part(2);
  };
  return expr::reduce(part(0), node.axes, part(1), combine)[node.value];
}

PrimExpr make_scalar(const ScalarFields& node, const expr::Tensors& tensors) {
  const Exprs& x = node.args;
  const int arity = info(node.op).arity;
  require(arity == expr::OpInfo::variadic || arity == std::ssize(x),
          "an operation has the wrong number of operands");
  switch (node.op) {
    case Op::constant: return make_literal(node.dtype, node.value);
    case Op::index: return node.index;
    case Op::parameter: return expr::intern({.op = Op::parameter, .dtype = node.dtype, .bits = node.value});
    case Op::read: return entry_of(tensors, static_cast<std::int64_t>(node.value), "tensor")(x);
    case Op::reduce: return make_reduction(node);
    case Op::checked_index:
    case Op::wrapped_index: {
      require(x[1].op() == Op::index, "an index is checked against something other than a size");
      const expr::OriginScope already_in_label("");
      const auto check = node.op == Op::checked_index ? expr::checked_index : expr::wrapped_index;
      return check(x[0], x[1]->index, node.label);
    }
    case Op::checked_divisor: {
      const expr::OriginScope already_in_label("");
      return expr::checked_divisor(x[0], node.label);
    }
    case Op::select: return expr::select(x[0], x[1], x[2]);
    case Op::if_then_else: return expr::if_then_else(x[0], x[1], x[2]);
    case Op::make_complex: return expr::make_complex(x[0], x[1]);
    case Op::real: return expr::real_part(x[0]);
    case Op::imag: return expr::imag_part(x[0]);
    case Op::cast: return expr::cast(node.dtype, x[0]);
    case Op::bitcast: return expr::bitcast(node.dtype, x[0]);
    default: return expr::apply(node.op, x);
  }
}

PrimExpr read_scalar(std::string_view message, const Exprs& earlier, const Shape& variables,
                     const expr::Tensors& tensors) {
  ScalarFields node;
  for (Fields fields(message); fields.next();) {
    switch (fields.tag()) {
      case 1: node.op = op_named(fields.bytes()); break;
      case 2: node.dtype = dtype_from_name(fields.bytes()); break;
      case 3: append_entries(fields, earlier, "operation", node.args); break;
      case 4: node.value = fields.integer(); break;
      case 5: node.index = read_dim(fields.bytes(), variables); break;
      case 6: append_entries(fields, variables, "variable", node.axes); break;
      case 7: node.label = fields.bytes(); break;
      default: break;
    }
  }
  PrimExpr e = make_scalar(node, tensors);
  require(e.dtype() == node.dtype, "an operation does not give the dtype that it declares");
  return e;
}

}  // namespace

expr::Tensor read_compute(std::string_view message, const std::string& name, const Shape& variables,
                          const expr::Tensors& tensors, std::vector<Guard>& guards) {
  std::vector<Dim> axes;
  Exprs scalars, stand_in;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) append_entries(fields, variables, "variable", axes);
    if (fields.tag() == 2) scalars.push_back(read_scalar(fields.bytes(), scalars, variables, tensors));
    if (fields.tag() == 3) stand_in.push_back(read_scalar(fields.bytes(), stand_in, variables, tensors));
  }
  require(!scalars.empty(), "a tensor has no formula");
  std::set<std::uint64_t> seen;
  for (const Dim& axis : axes) require(seen.insert(as_atom(axis)->id).second, "a tensor has an axis twice");
  const auto checked = [&](const PrimExpr& formula) {
    require_no_parameter(formula);
    for (const Dim& variable : expr::free_variables(formula))
      require(seen.contains(as_atom(variable)->id), "a tensor uses an index that is not its own");
    return expr::compute_over(axes, expr::check_reads(axes, formula, name, guards), name);
  };
  expr::Tensor tensor = checked(scalars.back());
  return stand_in.empty() ? tensor : expr::differentiated_as(tensor, checked(stand_in.back()));
}

}  // namespace tensorkiln::kiln
