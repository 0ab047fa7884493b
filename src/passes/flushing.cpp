// Two analyses. Forwards: which values are moderate, and which are too large to feel a tiny error. Backwards:
// where a tiny error would be magnified, as it is by a division, a logarithm, a comparison or a huge factor.
#include "passes/flushing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <unordered_set>

#include "core/dtype.h"
#include "core/magnitudes.h"
#include "core/mapped_files.h"
#include "expr/node_map.h"
#include "expr/redirect.h"
#include "expr/traverse.h"
#include "schedule/contraction_form.h"
#include "schedule/unrolled.h"

namespace tensorkiln::passes {
namespace {

using TensorSet = std::unordered_set<const expr::TensorNode*>;

/// Such a weight is subnormal, or its product with an ordinary activation is.
constexpr float most_decayed = 0x1p-110F;
/// Below the epsilon of any common normalisation, and far above every error that flushing makes.
constexpr double least_absorbing = 0x1p-44;

Magnitudes magnitudes_in(const Tensor& data, std::int64_t first, std::int64_t count) {
  return magnitudes_of(static_cast<const std::byte*>(data.raw_data()) + first * itemsize(data.dtype()),
                       data.dtype(), count);
}

/// Looks at a sample: reading every weight would slow each compile, and a few subnormals cost little.
bool has_decayed(const Tensor& weights) {
  constexpr std::int64_t windows = 64, window = 256;
  const std::int64_t count = weights.numel(), step = std::max(window, count / windows + 1);
  bool found = false;
  for (std::int64_t first = 0; first < count && !found; first += step)
    found = magnitudes_in(weights, first, std::min(window, count - first)).least_nonzero < most_decayed;
  release_mapped_pages(weights.raw_data(), weights.nbytes());
  return found;
}

bool has_decayed_weights(std::span<const Unit> units) {
  TensorSet seen;
  for (const Unit& unit : units) {
    for (const schedule::Stage& stage : unit.group.stages) {
      for (const PrimExpr& read : expr::reads_of(stage.body)) {
        const Tensor& data = read->tensor->data;
        if (data.defined() && has_float32_range(data.dtype()) && seen.insert(read->tensor.get()).second &&
            has_decayed(data)) {
          return true;
        }
      }
    }
  }
  return false;
}

bool is_zero(const PrimExpr& e) {
  const auto value = expr::as_constant(e);
  return value && value->to_double() == 0;
}

bool is_plain_fold(const PrimExpr& reduce) {
  const expr::Reduction reduction(reduce);
  return reduction.is_fold(Op::add) || reduction.is_fold(Op::min) || reduction.is_fold(Op::max);
}

/// Whether a `pow` has a small constant exponent of at least 1.
bool is_power(const PrimExpr& e) {
  const auto exponent = expr::as_constant(e.arg(1));
  return exponent && exponent->to_double() >= 1 && exponent->to_double() <= 4;
}

/// What is known of the size of a value.
struct Facts {
  bool is_moderate = false;
  /// It has a term that is not tiny, so a tiny error in it is lost in its rounding.
  bool absorbs = false;
  /// It is exp(x - max(x)): at most 1, and 1 somewhere in each row.
  bool is_softmax_term = false;
};

class Bounds {
 public:
  Bounds(std::span<const Unit> units, const expr::Function& function) {
    for (const expr::Input& input : function.inputs)
      tensors_[input.tensor.get()].is_moderate =
          has_float32_range(input.tensor.dtype()) || is_short(input.tensor);
    for (const Unit& unit : units) {
      for (const schedule::Stage& stage : unit.group.stages) {
        const PrimExpr& body = bodies_[stage.tensor.get()] = schedule::usual_body(stage);
        tensors_[stage.tensor.get()] = of(body);
      }
    }
  }

  const PrimExpr& body_of(const schedule::Stage& stage) const { return bodies_.at(stage.tensor.get()); }

  Facts of(const PrimExpr& e) {
    if (const auto known = nodes_.find(e.get()); known != nodes_.end()) return known->second;
    const Facts facts = derive(e);
    return nodes_[e.get()] = facts;
  }

 private:
  static bool is_short(const expr::Tensor& x) {
    return itemsize(x.dtype()) <= 2 && x.dtype() != DType::bfloat16 && x.dtype() != DType::float8_e8m0fnu;
  }

  Facts of(const expr::Tensor& x) {
    const auto [entry, is_new] = tensors_.try_emplace(x.get(), Facts{is_short(x)});
    if (const Tensor& data = x->data; is_new && data.defined() && has_float32_range(x.dtype())) {
      const Magnitudes all = magnitudes_in(data, 0, data.numel());
      release_mapped_pages(data.raw_data(), data.nbytes());
      entry->second = {all.most <= most_moderate, all.least >= least_absorbing};
    }
    return entry->second;
  }

  bool is_less_its_maximum(const PrimExpr& e) const {
    if (e.op() != Op::sub || e.arg(0).op() != Op::read || e.arg(1).op() != Op::read) return false;
    const auto found = bodies_.find(e.arg(1)->tensor.get());
    if (found == bodies_.end() || found->second.op() != Op::reduce) return false;
    const expr::Reduction maximum(found->second);
    return maximum.is_fold(Op::max) && maximum.sources[0]->tensor == e.arg(0)->tensor;
  }

  Facts derive(const PrimExpr& e) {
    const auto all = [&](bool Facts::* fact, std::size_t first = 0) {
      return std::ranges::all_of(std::span(e->args).subspan(first),
                                 [&](const PrimExpr& x) { return of(x).*fact; });
    };
    const auto is_positive = [&](const PrimExpr& x) {
      return x.op() == Op::constant && expr::as_constant(x)->to_double() >= least_absorbing;
    };
    if (e.dtype() == DType::bool_) return {true};
    switch (e.op()) {
      case Op::constant: {
        const double size = std::fabs(expr::as_constant(e)->to_double());
        return {size <= most_moderate, size >= least_absorbing};
      }
      case Op::index: return {true, true};
      case Op::read: return of(e->tensor);
      case Op::reduce: {
        if (!is_plain_fold(e)) return {};
        const Facts term = of(expr::Reduction(e).sources[0]);
        return {term.is_moderate, term.is_softmax_term && expr::Reduction(e).is_fold(Op::add)};
      }
      case Op::select:
      case Op::if_then_else: return {all(&Facts::is_moderate, 1), all(&Facts::absorbs, 1)};
      case Op::add:
      case Op::sub: return {all(&Facts::is_moderate), of(e.arg(0)).absorbs || of(e.arg(1)).absorbs};
      case Op::max: return {all(&Facts::is_moderate), std::ranges::any_of(e->args, is_positive)};
      case Op::cast:
      case Op::neg:
      case Op::abs:
      case Op::sqrt:
      case Op::mul: return {all(&Facts::is_moderate), all(&Facts::absorbs)};
      case Op::div: return {of(e.arg(0)).is_moderate && of(e.arg(1)).absorbs};
      case Op::pow: return {all(&Facts::is_moderate) && is_power(e)};
      case Op::min:
      case Op::fma:
      case Op::floor:
      case Op::ceil:
      case Op::trunc:
      case Op::round:
      case Op::log:
      case Op::log1p: return {all(&Facts::is_moderate)};
      case Op::erf:
      case Op::sigmoid:
      case Op::tanh:
      case Op::sin:
      case Op::cos: return {true};
      case Op::exp: {
        const PrimExpr& x = e.arg(0);
        const bool is_term = is_less_its_maximum(x);
        return {is_term || (x.op() == Op::neg && x.arg(0).op() == Op::abs), false, is_term};
      }
      default: return {};
    }
  }

  expr::TensorMap<PrimExpr> bodies_;
  expr::TensorMap<Facts> tensors_;
  std::unordered_map<const expr::ExprNode*, Facts> nodes_;
};

/// Whether `e` goes to zero with `x`.
bool vanishes_with(const PrimExpr& e, const PrimExpr& x, int depth = 4) {
  if (e.same_as(x) || is_zero(e)) return true;
  return depth > 0 && (e.op() == Op::mul || e.op() == Op::expm1) &&
         std::ranges::any_of(e->args, [&](const PrimExpr& arg) { return vanishes_with(arg, x, depth - 1); });
}

/// Whether a choice by the sign of a value has no jump at zero, as LeakyRelu has none.
bool is_continuous(const PrimExpr& choice) {
  const PrimExpr& test = choice.arg(0);
  if (!expr::is_comparison(test.op()) || std::ranges::none_of(test->args, is_zero)) return false;
  const PrimExpr& x = test.arg(is_zero(test.arg(0)) ? 1 : 0);
  return vanishes_with(choice.arg(1), x) && vanishes_with(choice.arg(2), x);
}

/// Visits stages last first.
class Magnification {
 public:
  explicit Magnification(Bounds& bounds) : bounds_(bounds) {}

  void require(const expr::Tensor& x, bool is_magnified) { is_magnified_[x.get()] |= is_magnified; }

  /// Whether a tiny error anywhere in the stage stays tiny.
  bool tolerates_errors(const schedule::Stage& stage) {
    const auto found = is_magnified_.find(stage.tensor.get());
    // It only helps to decide whether another stage computes something again.
    if (found == is_magnified_.end()) return true;
    seen_ = {};
    tolerates_ = true;
    walk(bounds_.body_of(stage), found->second);
    return tolerates_;
  }

 private:
  void walk(const PrimExpr& e, bool is_magnified) {
    is_magnified = is_magnified && is_float(e.dtype()) && !is_zero(e) && !bounds_.of(e).absorbs;
    if (std::exchange(seen_[e.get()][is_magnified ? 1 : 0], true)) return;
    tolerates_ = tolerates_ && !is_magnified;
    if (e.op() == Op::read) require(e->tensor, is_magnified);
    const bool chooses = e.op() == Op::select || e.op() == Op::if_then_else;
    const std::size_t first = chooses && is_continuous(e) ? 1 : 0;
    const std::size_t end = e.op() == Op::reduce ? expr::Reduction(e).sources.size() : e->args.size();
    for (std::size_t i = first; i < end; ++i) walk(e.arg(i), magnifies(e, i, is_magnified));
  }

  /// Whether an error in the argument `i` is magnified, given whether one in `e` is.
  bool magnifies(const PrimExpr& e, std::size_t i, bool later) {
    if (expr::is_comparison(e.op())) return !e.arg(0).same_as(e.arg(1)) && !bounds_.of(e.arg(1 - i)).absorbs;
    switch (e.op()) {
      case Op::mul:
      case Op::fma: return later || (i < 2 && !bounds_.of(e.arg(1 - i)).is_moderate);
      case Op::div: return later || i == 1 || !bounds_.of(e.arg(1)).absorbs;
      case Op::pow: return later || !is_power(e) || !bounds_.of(e).is_moderate;
      case Op::cast: return later || e.dtype() == DType::bool_;
      case Op::reduce: return later || !is_plain_fold(e);
      // Near zero, these do not change at all.
      case Op::exp:
      case Op::sigmoid:
      case Op::cos:
      case Op::round:
      case Op::trunc: return false;
      // These pass an error on as it is.
      case Op::select:
      case Op::if_then_else:
      case Op::neg:
      case Op::abs:
      case Op::add:
      case Op::sub:
      case Op::min:
      case Op::max:
      case Op::expm1:
      case Op::log1p:
      case Op::erf:
      case Op::sin:
      case Op::tanh: return later;
      default: return true;
    }
  }

  Bounds& bounds_;
  expr::TensorMap<bool> is_magnified_;
  expr::NodeMap<std::array<bool, 2>> seen_;
  bool tolerates_ = true;
};

bool has_float32_product(const schedule::Stage& stage) {
  return std::ranges::any_of(expr::reductions_of(schedule::usual_body(stage)), [](const PrimExpr& reduce) {
    return reduce.dtype() == DType::float32 && schedule::summed_product(reduce).defined();
  });
}

/// The tensors that go to something other than a kernel.
TensorSet operands_of_steps(const Outline& outline) {
  TensorSet operands;
  for (const Outline::Block& block : outline.blocks) operands.merge(read_whole(block));
  return operands;
}

}  // namespace

void mark_flushing(std::span<Unit> units, const Outline& outline, const expr::Function& function) {
  if (!has_decayed_weights(units)) return;
  Bounds bounds(units, function);
  Magnification errors(bounds);
  const TensorSet operands = operands_of_steps(outline);
  for (Unit& unit : std::views::reverse(units)) {
    if (unit.result >= 0) {
      const bool is_output = unit.result < std::ssize(function.outputs);
      errors.require(unit.tensor(), !is_output || operands.contains(outline.results[unit.result].get()));
    }
    bool tolerates = true;
    for (const schedule::Stage& stage : std::views::reverse(unit.group.stages))
      tolerates = errors.tolerates_errors(stage) && tolerates;
    unit.flushes_subnormals = tolerates && unit.block != constant_block &&
                              std::ranges::any_of(unit.group.stages, has_float32_product);
  }
}

}  // namespace tensorkiln::passes
