// Choosing a contraction's dot instruction, and arranging its operands in the words that the instruction
// takes.
#include <algorithm>
#include <bit>

#include "expr/build.h"
#include "expr/compute.h"
#include "ir/estimate.h"
#include "passes/stage_list.h"

namespace tensorkiln::passes {
namespace {

constexpr std::int64_t least_terms = 8;

/// The position of the index that is just `k`, and runs over its whole axis, if no other index has `k`.
std::optional<std::size_t> own_axis(const PrimExpr& read, const Dim& k) {
  const auto has_k = [&](const PrimExpr& index) { return expr::uses(index, k); };
  const std::size_t i = std::ranges::find_if(read->args, has_k) - read->args.begin();
  const bool is_own = std::ranges::count_if(read->args, has_k) == 1 && read.arg(i).same_as(k) &&
                      filled_shape(read->tensor)[i] == extent_of(k);
  return is_own ? std::optional(i) : std::nullopt;
}

/// Whether each run of so many elements along `k` is an aligned word, in any tile of the tensor too.
bool lies_in_words(const PrimExpr& read, const Dim& k, int terms) {
  if (read->args.empty() || stride_along(read, k) != 1) return false;
  const Dim rest = read->args.back()->index - k;
  const auto is_multiple = [&](const Dim& x) { return x == 0 || divide_exactly(x, terms).has_value(); };
  return !depends_on(rest, k) && is_multiple(rest) && is_multiple(extent_of(k)) &&
         is_multiple(read->tensor.shape().back());
}

/// Whether no two neighbours along `k`, from an even place, sum to more than 128 in magnitude.
bool has_small_pairs(const PrimExpr& read, const Dim& k) {
  if (read.op() != Op::read || read.dtype() != DType::int8 || !read->tensor->is_data() ||
      !expr::is_provably_inside(read)) {
    return false;
  }
  struct Walk {
    std::int64_t count, stride;
  };
  const Dim offset = expr::offset_of(read)->index;
  std::vector<Walk> walks;
  std::int64_t neighbour = 0;
  for (const Dim& axis : expr::free_variables(read)) {
    const auto stride = stride_of(offset, axis);
    if (!stride || !stride->is_constant() || !extent_of(axis).is_constant()) return false;
    const int step = axis == k ? 2 : 1;
    walks.push_back({extent_of(axis).value() / step, stride->value() * step});
    if (axis == k) neighbour = stride->value();
  }
  if (neighbour == 0) return false;
  std::ranges::sort(walks, std::greater(), [](const Walk& walk) { return std::abs(walk.stride); });
  const Tensor data = materialised(read->tensor->data());
  const auto are_small = [&](const auto& self, const std::int8_t* first, std::span<const Walk> rest) -> bool {
    const auto [count, stride] = rest[0];
    bool holds = true;
    for (std::int64_t i = 0; i < count && holds; ++i, first += stride)
      holds =
          rest.size() > 1 ? self(self, first, rest.subspan(1)) : std::abs(first[0] + first[neighbour]) <= 128;
    return holds;
  };
  return are_small(are_small, static_cast<const std::int8_t*>(data.raw_data()) + constant_term(offset),
                   walks);
}

/// Whether no pair of products with these weights can leave int16, whatever bytes they meet.
bool cannot_saturate(const PrimExpr& b, const Dim& k) {
  if (b.op() != Op::cast) return has_small_pairs(b, k);
  return expr::possible_bits(b.arg(0)).value_or(64) < 64;
}

expr::DotType choose_type(const PrimExpr& a, const PrimExpr& b, const Dim& k, const Target& target) {
  const expr::DotType bytes{a.dtype(), b.dtype()};
  if (target.find_dot(bytes.a, bytes.b) != nullptr) return bytes;
  if (target.find_dot(bytes.a, bytes.b, true) != nullptr && cannot_saturate(b, k))
    return {bytes.a, bytes.b, true};
  return target.find_dot(DType::int16, DType::int16) != nullptr ? expr::DotType{DType::int16, bytes.b}
                                                                : bytes;
}

/// The axis whose neighbours share a word. Weights that are packed tighter than bytes decide it first.
Dim word_axis(const Contraction& form) {
  const auto plain = as_padded_operand(form.a.value);
  return *std::ranges::max_element(form.products()->axes, {}, [&](const Dim& k) {
    const bool is_free = plain && !(plain->guard.defined() && expr::uses(plain->guard, k));
    const std::int64_t length = size_hint(extent_of(k));
    return std::tuple(unpacks_in_words(form.b.value, k), is_free && lies_in_words(plain->read, k, 4),
                      is_free && length > 2 && own_axis(plain->read, k), length);
  });
}

class Arranger {
 public:
  Arranger(StageList& stages, const Contraction& form, const Target& target)
      : stages_(stages),
        form_(form),
        k_(word_axis(form)),
        type_(choose_type(form.a.value.arg(0), form.b.value.arg(0), k_, target)),
        words_(ceildiv(extent_of(k_), type_.terms())),
        word_(words_ == 1 ? 0 : make_variable("k", words_)),
        term_(make_variable("term", type_.terms())) {}

  Contraction arranged() {
    const PrimExpr a = rows(),
                   b = padded(expr::substitute(form_.b.value.arg(0), {{k_, position()}}), position());
    // The other axes walk `a` forwards, with those that its guard tests outermost.
    Axes depth = form_.products()->axes;
    std::erase(depth, k_);
    const PlainOperand plain = as_padded_operand(a).value();
    std::ranges::stable_sort(depth, std::greater(), [&](const Dim& axis) {
      const auto stride = stride_along(plain.read, axis);
      return std::pair(plain.guard.defined() && expr::uses(plain.guard, axis),
                       stride ? std::abs(size_hint(*stride)) : INT64_MAX);
    });
    if (words_ != 1) depth.push_back(word_);
    // The codes that share a byte are used one after the other.
    const Exprs weights = expr::reads_of(b);
    std::ranges::stable_partition(
        depth, [&](const Dim& axis) { return weights.empty() || expr::uses(weights[0], axis); });
    depth.push_back(term_);
    Contraction form = form_;
    form.guard = {};
    form = form.with_operands({expr::cast(DType::int32, a)}, {expr::cast(DType::int32, b)}, depth);
    form.dot = type_;
    return form;
  }

 private:
  Dim position() const { return word_ * type_.terms() + term_; }

  /// Zero past the end of the axis, in its last word.
  PrimExpr padded(const PrimExpr& e, const Dim& index) const {
    if (mod(extent_of(k_), type_.terms()) == 0) return e;
    return expr::if_then_else(expr::lt(index, extent_of(k_)), e, expr::make_constant(e.dtype(), 0));
  }

  /// `a` as a read of whole words: in place, from a copy of its tensor, or else from a copy of the operand.
  PrimExpr rows() {
    const PrimExpr& a = form_.a.value.arg(0);
    const Dim k = make_variable("k", words_ * type_.terms());
    const auto plain = as_padded_operand(a);
    if (plain && plain->guarded.same_as(a) && !(plain->guard.defined() && expr::uses(plain->guard, k_))) {
      const bool is_in_words = lies_in_words(plain->read, k_, type_.terms());
      if (is_in_words && a.dtype() == type_.a) return expr::substitute(a, {{k_, position()}});
      if (is_in_words || own_axis(plain->read, k_)) {
        const PrimExpr read = is_in_words ? widened(plain->read) : with_k_last(plain->read, k);
        return plain->guard.defined() ? expr::if_then_else(plain->guard, read, expr::cast(type_.a, a.arg(2)))
                                      : read;
      }
    }
    Axes axes = axes_used(a, form_.batch + form_.rows + form_.depth());
    std::erase(axes, k_);
    PrimExpr element = padded(expr::cast(type_.a, expr::substitute(a, {{k_, k}})), k);
    if (!can_stand_alone(a, form_.columns))
      element =
          expr::if_then_else(expr::lt(0, volume(form_.columns)), element, expr::make_constant(type_.a, 0));
    return expr::substitute(stages_.add(".words", axes + Axes{k}, element, true), {{k, position()}});
  }

  static Axes axes_of(const expr::Tensor& tensor) {
    Axes axes;
    for (const Dim& extent : filled_shape(tensor)) axes.push_back(make_variable("i", extent));
    return axes;
  }

  PrimExpr widened(const PrimExpr& read) {
    const Axes axes = axes_of(read->tensor);
    const PrimExpr copy = stages_.add(".widened", axes, expr::cast(type_.a, read->tensor(axes)));
    return expr::substitute(expr::substitute(copy, axes, read->args), {{k_, position()}});
  }

  PrimExpr with_k_last(const PrimExpr& read, const Dim& k) {
    const auto moved = static_cast<std::ptrdiff_t>(own_axis(read, k_).value());
    Axes axes = axes_of(read->tensor);
    Exprs indices = read->args;
    axes[moved] = k;
    indices[moved] = position();
    const PrimExpr element = padded(expr::cast(type_.a, read->tensor(axes)), k);
    Axes stored = axes;
    std::rotate(stored.begin() + moved, stored.begin() + moved + 1, stored.end());
    return expr::substitute(stages_.add(".words", stored, element, true), axes, indices);
  }

  StageList& stages_;
  const Contraction& form_;
  Dim k_;
  expr::DotType type_;
  Dim words_, word_, term_;
};

}  // namespace

bool unpacks_in_words(const PrimExpr& b, const Dim& term) {
  return expr::is_constant({}, b) &&
         expr::in_words(b, term, [](const PrimExpr&) { return Contraction::group_total(); }).defined();
}

void choose_dots(Module& module, const Target& target) {
  StageList::rewrite_all(module, [&](StageList& stages, Stage& stage) {
    const Contraction* form = stage.contraction();
    if (form == nullptr || !form->multiplies_bytes()) return;
    const Dim terms = volume(form->products()->axes);
    if (size_hint(terms) < least_terms || range_of(terms).high < least_terms ||
        form->depth().size() + stage.axes.size() + 2 > expr::max_rank) {
      return;
    }
    stage.replace_contraction(Arranger(stages, *form, target).arranged());
  });
}

}  // namespace tensorkiln::passes
