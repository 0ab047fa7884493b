// The epilogues of integer products. As a file writes them they divide, and scale several times over.
#include <cmath>

#include "expr/build.h"
#include "expr/quantise.h"
#include "passes/stage_list.h"

namespace tensorkiln::passes {
namespace {

using expr::Quantisation;

bool is_constant(const PrimExpr& e) { return !e->has_reduce && expr::is_constant({}, e); }

bool has_integer_product(const PrimExpr& body) {
  bool found = false;
  expr::visit(body, [&](const PrimExpr& e) {
    found = found || (e.op() == Op::reduce && e.dtype() == DType::int32 && e.arg(0).op() == Op::mul &&
                      e.arg(0).arg(0).op() == Op::cast && expr::is_byte(e.arg(0).arg(0).arg(0).dtype()));
    return e->has_reduce;
  });
  return found;
}

/// Whether regrouping factors around this one can neither overflow nor underflow.
bool is_moderate(const PrimExpr& factor) {
  const auto number = expr::as_constant(factor);
  return number && std::abs(std::log2(std::abs(number->to_double()))) < 60;
}

PrimExpr simplified(const PrimExpr& root);

/// A sum of terms with constant factors, and a constant.
class Affine {
 public:
  explicit Affine(const PrimExpr& e, const PrimExpr& factor = expr::make_constant(DType::float32, 1)) {
    add(e, factor);
  }

  /// Each step rounds, on every target alike.
  PrimExpr value() const {
    PrimExpr sum = offset_;
    if (terms_.defined()) sum = is_zero(offset_) ? terms_ : terms_ + offset_;
    return sum;
  }

 private:
  void add(const PrimExpr& e, const PrimExpr& factor) {
    if (is_constant(e)) {
      offset_ = is_zero(offset_) ? e * factor : offset_ + e * factor;
    } else if ((e.op() == Op::add || e.op() == Op::sub) && is_coarse(e)) {
      add(e.arg(0), factor);
      add(e.arg(1), e.op() == Op::add ? factor : -factor);
    } else if (e.op() == Op::mul && (is_constant(e.arg(0)) || is_constant(e.arg(1)))) {
      const int known = is_constant(e.arg(0)) ? 0 : 1;
      add(e.arg(1 - known), e.arg(known) * factor);
    } else if (e.op() == Op::div && is_moderate(e.arg(1))) {
      add(e.arg(0), factor / e.arg(1));
    } else if ((e.op() == Op::max || e.op() == Op::min) && expr::as_constant(e.arg(1)) &&
               is_moderate(factor) && expr::as_constant(factor)->to_double() > 0) {
      add_term(expr::apply(e.op(), {Affine(e.arg(0), factor).value(), e.arg(1) * factor}));
    } else if (auto codes = e.op() == Op::cast ? Quantisation::of(e.arg(0)) : std::nullopt;
               codes && is_constant(codes->zero_point)) {
      codes->scaled = Affine(codes->scaled).value();
      add_term(codes->centred() * factor);
      add(codes->zero_point, factor);
    } else {
      add_term(simplified(e) * factor);
    }
  }

  /// Whether the sum is already rounded at the size of its operands, or is of small integers. Otherwise it
  /// may cancel exactly, and must come before its factor.
  static bool is_coarse(const PrimExpr& sum) {
    return sum->has_reduce || (sum.arg(0).op() == Op::cast && expr::is_byte(sum.arg(0).arg(0).dtype()));
  }

  void add_term(const PrimExpr& term) { terms_ = terms_.defined() ? terms_ + term : term; }

  PrimExpr terms_;
  PrimExpr offset_ = expr::make_constant(DType::float32, 0);
};

PrimExpr simplified(const PrimExpr& root) {
  return expr::replace(root, [](const PrimExpr& e) -> PrimExpr {
    if (e.op() == Op::reduce || !e->has_reduce) return e;
    if (auto codes = Quantisation::of(e)) {
      codes->scaled = Affine(codes->scaled).value();
      return codes->formula();
    }
    // Integer sums may be regrouped freely.
    if (e.op() == Op::add && e.dtype() == DType::int32 && is_constant(e.arg(1)) && e.arg(0).op() == Op::add &&
        is_constant(e.arg(0).arg(1))) {
      return simplified(e.arg(0).arg(0)) + (e.arg(0).arg(1) + e.arg(1));
    }
    // Codes that are read as numbers at once need not become bytes.
    const bool centres = e.op() == Op::sub && e.dtype() == DType::float32 && e.arg(0).op() == Op::cast;
    auto codes = centres ? Quantisation::of(e.arg(0).arg(0)) : std::nullopt;
    if (!codes && e.op() == Op::cast && e.dtype() == DType::float32) codes = Quantisation::of(e.arg(0));
    if (!codes || !codes->zero_point.same_as(centres ? e.arg(1) : expr::make_constant(DType::float32, 0)))
      return {};
    codes->scaled = Affine(codes->scaled).value();
    return codes->centred();
  });
}

}  // namespace

void simplify_requantising(Module& module, const Target&) {
  StageList::rewrite_all(module, [](StageList& stages, Stage& stage) {
    if (stage.tensor->is_constant || !has_integer_product(stage.body)) return;
    stage.body = expr::replace(simplified(stage.body), [&](const PrimExpr& e) -> PrimExpr {
      if (e.op() == Op::reduce || e.op() == Op::if_then_else || e.op() == Op::read || !e->has_read) return e;
      if (!is_constant(e) || !std::ranges::all_of(expr::reads_of(e), expr::is_provably_inside)) return {};
      // Broadcasting two constants against each other would make a larger one.
      const Axes axes = axes_used(e, stage.axes);
      const auto has_all = [&](const PrimExpr& read) { return axes_used(read, axes) == axes; };
      if (!volume(axes).is_constant() || std::ranges::none_of(expr::reads_of(e), has_all)) return {};
      return stages.add(".folded", axes, e);
    });
  });
}

}  // namespace tensorkiln::passes
