// Two analyses. Forwards: the range of each value. Backwards: by how much a tiny error in it could be
// magnified, as it is by a division, a logarithm, a comparison or a large factor.

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <tuple>

#include "base/dtype.h"
#include "base/magnitudes.h"
#include "expr/node_map.h"
#include "expr/traverse.h"
#include "os/mapped_files.h"
#include "passes/passes.h"

namespace tensorkiln::passes {
namespace {

/// Such a weight is subnormal, or its product with an ordinary activation is.
constexpr float most_decayed = 0x1p-110F;
/// Below the epsilon of any common normalisation, and far above every error that flushing makes.
constexpr double least_absorbing = 0x1p-44;
/// That makes a subnormal 1e-20.
constexpr double most_gain = 0x1p60, unbounded = std::numeric_limits<double>::infinity();
/// Weights up to this count as 1. A trained layer keeps the scale of its input, and the worst case of fifty
/// would say nothing.
constexpr double most_ordinary_weight = 0x1p10;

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

bool has_decayed_weights(std::span<Kernel* const> kernels) {
  TensorSet seen;
  for (const Kernel* kernel : kernels) {
    for (const Stage& stage : kernel->stages) {
      for (const PrimExpr& read : expr::reads_of(stage.body)) {
        const Tensor& data = read->tensor->data();
        if (data.defined() && has_float32_range(data.dtype()) && seen.insert(read->tensor.get()).second &&
            has_decayed(sample_of(data))) {
          return true;
        }
      }
    }
  }
  return false;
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

/// What is known of a value. Sums count as their largest term, which is what they come to in practice.
struct Range {
  double least = 0, most = unbounded;  ///< Of its magnitude.
  bool is_nonnegative = false;
  /// It is exp(x - max(x)): at most 1, and 1 somewhere in each row.
  bool is_softmax_term = false;
  /// It grows as this power of the norm of the rows of `norm_of`, so it may serve to normalise them.
  const expr::TensorNode* norm_of = nullptr;
  int norm_power = 0;
};

class Ranges {
 public:
  Ranges(std::span<Kernel* const> kernels, const expr::Function& function) {
    for (const expr::Input& input : function.inputs) {
      if (has_float32_range(input.tensor.dtype())) tensors_[input.tensor.get()].most = most_moderate;
    }
    for (const Kernel* kernel : kernels) {
      for (const Stage& stage : kernel->stages) {
        const PrimExpr& body = bodies_[stage.tensor.get()] = stage.usual_body();
        tensors_[stage.tensor.get()] = of(body);
      }
    }
  }

  const PrimExpr& body_of(const Stage& stage) const { return bodies_.at(stage.tensor.get()); }

  Range of(const PrimExpr& e) {
    if (const auto known = nodes_.find(e.get()); known != nodes_.end()) return known->second;
    const Range range = e.dtype() == DType::bool_ ? Range{0, 1, true} : derive(e);
    return nodes_[e.get()] = range;
  }

  Range of_reciprocal(const PrimExpr& e) {
    const Range x = of(e);
    // A size of 0 leaves nothing to divide.
    const double least = e.op() == Op::cast && e.arg(0).op() == Op::index ? 1 : x.least;
    return {0, 1 / least, x.is_nonnegative, false, x.norm_of, -x.norm_power};
  }

 private:
  Range of(const expr::Tensor& x) {
    const auto [entry, is_new] = tensors_.try_emplace(x.get());
    if (const Tensor& data = x->data(); is_new && data.defined() && has_float32_range(x.dtype())) {
      const Tensor elements = materialised(data);
      const Magnitudes all = magnitudes_in(elements, 0, data.numel());
      release_mapped_pages(elements.raw_data(), data.nbytes());
      entry->second = {all.least, all.most, !all.has_negative};
    } else if (is_new && itemsize(x.dtype()) <= 2 && !has_float32_range(x.dtype()) &&
               x.dtype() != DType::float8_e8m0fnu) {
      entry->second.most = x->is_constant && is_float(x.dtype()) ? 1 : most_moderate;
    }
    Range range = entry->second;
    if (x->is_constant && range.most <= most_ordinary_weight) range.most = 1;
    return range;
  }

  bool is_less_its_maximum(const PrimExpr& e) const {
    if (e.op() != Op::sub || e.arg(0).op() != Op::read || e.arg(1).op() != Op::read) return false;
    const auto found = bodies_.find(e.arg(1)->tensor.get());
    if (found == bodies_.end() || found->second.op() != Op::reduce) return false;
    const expr::Reduction maximum(found->second);
    return maximum.is_fold(Op::max) && maximum.sources[0]->tensor == e.arg(0)->tensor;
  }

  Range reduced(const PrimExpr& e) {
    if (!is_plain_fold(e)) return {};
    const PrimExpr& term = expr::Reduction(e).sources[0];
    const Range each = of(term);
    Range all{0, each.most, each.is_nonnegative};
    if (!expr::Reduction(e).is_fold(Op::add)) return all;
    if (each.is_softmax_term) all.least = 1;
    if (term.op() == Op::mul && term.arg(0).same_as(term.arg(1)) && term.arg(0).op() == Op::read)
      std::tie(all.norm_of, all.norm_power) = std::pair(term.arg(0)->tensor.get(), 2);
    return all;
  }

  static Range product(const PrimExpr& left, const Range& a, const Range& b) {
    if (left.op() == Op::read && b.norm_of == left->tensor.get() && b.norm_power == -1)
      return {0, most_ordinary_weight};
    Range both{a.least * b.least, std::max(a.most, 1.0) * std::max(b.most, 1.0),
               a.is_nonnegative && b.is_nonnegative};
    // As in a mean, or a reciprocal.
    if (const Range &norm = a.norm_of != nullptr ? a : b, &factor = a.norm_of != nullptr ? b : a;
        factor.most <= 1)
      std::tie(both.norm_of, both.norm_power) = std::pair(norm.norm_of, norm.norm_power);
    return both;
  }

  Range derive(const PrimExpr& e) {
    if (const auto value = expr::as_constant(e)) {
      const double number = value->to_double(), size = std::isnan(number) ? unbounded : std::fabs(number);
      return {size, size, number >= 0};
    }
    if (e.op() == Op::index) return {0, most_moderate, range_of(e->index).low >= 0};
    if (e.op() == Op::read) return of(e->tensor);
    if (e.op() == Op::reduce) return reduced(e);
    if (e->args.empty()) return {};
    const PrimExpr& x = e.arg(e.op() == Op::select || e.op() == Op::if_then_else ? 1 : 0);
    const Range a = of(x), b = of(e->args.back());
    const double larger = std::max(a.most, b.most);
    const bool are_nonnegative = a.is_nonnegative && b.is_nonnegative;
    switch (e.op()) {
      case Op::select:
      case Op::if_then_else: return {std::min(a.least, b.least), larger, are_nonnegative};
      case Op::add:
        if (!are_nonnegative) return {0, larger};
        return {a.least + b.least, larger, true, false, a.norm_of, a.norm_power};
      case Op::sub: return {0, larger};
      case Op::max: return {b.is_nonnegative ? b.least : 0, larger, a.is_nonnegative || b.is_nonnegative};
      case Op::min: return {0, are_nonnegative ? std::min(a.most, b.most) : larger, are_nonnegative};
      case Op::mul: {
        Range both = product(x, a, b);
        both.is_nonnegative = both.is_nonnegative || x.same_as(e.arg(1));
        return both;
      }
      case Op::div: return product(x, a, of_reciprocal(e.arg(1)));
      case Op::fma: return {0, std::max(product(x, a, of(e.arg(1))).most, b.most)};
      case Op::pow: return {0, is_power(e) ? std::pow(std::max(a.most, 1.0), b.most) : unbounded};
      case Op::sqrt: return {std::sqrt(a.least), std::sqrt(a.most), true, false, a.norm_of, a.norm_power / 2};
      case Op::abs: return {a.least, a.most, true};
      case Op::neg: return {a.least, a.most};
      case Op::cast: return is_float(e.dtype()) && itemsize(e.dtype()) >= 4 ? a : Range{0, a.most};
      case Op::floor:
      case Op::ceil:
      case Op::trunc:
      case Op::round: return {0, a.most};
      case Op::log1p: return a.is_nonnegative ? Range{0, a.most, true} : Range();
      case Op::erf:
      case Op::tanh:
      case Op::sin:
      case Op::cos: return {0, 1};
      case Op::sigmoid: return {0, 1, true};
      case Op::exp: {
        const bool is_term = is_less_its_maximum(x);
        return {0, is_term || (x.op() == Op::neg && of(x.arg(0)).is_nonnegative) ? 1 : unbounded, true,
                is_term};
      }
      default: return {};
    }
  }

  expr::TensorMap<PrimExpr> bodies_;
  expr::TensorMap<Range> tensors_;
  std::unordered_map<const expr::ExprNode*, Range> nodes_;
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
  if (!expr::is_comparison(test.op()) || std::ranges::none_of(test->args, expr::is_zero)) return false;
  const PrimExpr& x = test.arg(is_zero(test.arg(0)) ? 1 : 0);
  return vanishes_with(choice.arg(1), x) && vanishes_with(choice.arg(2), x);
}

/// Follows the gain, the most by which an error may be multiplied later on, through the stages, last first.
class Gains {
 public:
  explicit Gains(Ranges& ranges) : ranges_(ranges) {}

  void require(const expr::Tensor& x, double gain) {
    double& most = tensors_[x.get()];
    most = std::max(most, gain);
  }

  /// Whether a tiny error anywhere in the stage stays tiny.
  bool tolerates_errors(const Stage& stage) {
    const auto found = tensors_.find(stage.tensor.get());
    // It only helps to decide whether another stage computes something again.
    if (found == tensors_.end()) return true;
    nodes_ = {};
    tolerates_ = true;
    walk(ranges_.body_of(stage), found->second);
    return tolerates_;
  }

 private:
  /// Whether a tiny error beside this is lost in rounding.
  bool absorbs(const PrimExpr& e) { return ranges_.of(e).least >= least_absorbing; }

  void walk(const PrimExpr& e, double gain) {
    const bool is_exact =
        !is_float(e.dtype()) || is_zero(e) || (e.op() == Op::cast && !is_float(e.arg(0).dtype()));
    const bool has_bias =
        (e.op() == Op::add || e.op() == Op::sub) && (absorbs(e.arg(0)) || absorbs(e.arg(1)));
    if (is_exact || has_bias || absorbs(e)) gain = 1;
    // There are few powers of two, so a node is met few times.
    gain = gain <= most_gain ? std::exp2(std::ceil(std::log2(gain))) : unbounded;
    if (gain <= nodes_[e.get()]) return;
    nodes_[e.get()] = gain;
    tolerates_ = tolerates_ && gain != unbounded;
    if (e.op() == Op::read) require(e->tensor, gain);
    const bool chooses = e.op() == Op::select || e.op() == Op::if_then_else;
    const std::size_t first = chooses && is_continuous(e) ? 1 : 0;
    const std::size_t end = e.op() == Op::reduce ? expr::Reduction(e).sources.size() : e->args.size();
    for (std::size_t i = first; i < end; ++i) walk(e.arg(i), std::max(gain_of_argument(e, i, gain), 1.0));
  }

  double gain_of_argument(const PrimExpr& e, std::size_t i, double gain) {
    if (expr::is_comparison(e.op()))
      return e.arg(0).same_as(e.arg(1)) || absorbs(e.arg(1 - i)) ? 1 : unbounded;
    switch (e.op()) {
      case Op::mul:
      case Op::fma: return i < 2 ? gain * std::max(ranges_.of(e.arg(1 - i)).most, 1.0) : gain;
      case Op::div: return i == 0 ? gain * ranges_.of_reciprocal(e.arg(1)).most : unbounded;
      case Op::pow: return gain * ranges_.of(e).most;
      case Op::cast: return e.dtype() == DType::bool_ ? unbounded : gain;
      case Op::reduce: return is_plain_fold(e) ? gain : unbounded;
      // Near zero, these do not change at all.
      case Op::exp:
      case Op::sigmoid:
      case Op::cos:
      case Op::round:
      case Op::trunc: return 1;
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
      case Op::tanh: return gain;
      default: return unbounded;
    }
  }

  Ranges& ranges_;
  expr::TensorMap<double> tensors_;
  expr::NodeMap<double> nodes_;
  bool tolerates_ = true;
};

/// Whether it multiplies float32 numbers inside a reduction, where subnormals would cost the most.
bool has_float32_product(const Stage& stage) {
  const auto is_product = [](const PrimExpr& e) { return e.op() == Op::mul && e.dtype() == DType::float32; };
  return std::ranges::any_of(expr::reductions_of(stage.usual_body()),
                             [&](const PrimExpr& reduce) { return has_node(reduce, is_product); });
}

}  // namespace

void mark_flushing(Module& module, const Target&) {
  const std::vector<Kernel*> kernels = module.kernels();
  if (!has_decayed_weights(kernels)) return;
  Ranges ranges(kernels, module.function);
  Gains gains(ranges);
  TensorSet operands;
  for (const Block& block : module.blocks) operands.merge(block.read_whole());
  for (Kernel* kernel : std::views::reverse(kernels)) {
    bool tolerates = true;
    for (const Stage& stage : std::views::reverse(kernel->stages)) {
      if (stage.result >= 0) {
        const bool is_output = stage.result < std::ssize(module.function.outputs);
        gains.require(stage.tensor,
                      is_output && !operands.contains(module.stored_by(stage).get()) ? 1 : unbounded);
      }
      tolerates = gains.tolerates_errors(stage) && tolerates;
    }
    kernel->flushes_subnormals = tolerates && !kernel->root().is_foldable() &&
                                 std::ranges::any_of(kernel->stages, has_float32_product);
  }
}

}  // namespace tensorkiln::passes
