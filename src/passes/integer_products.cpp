// The one rewrite that takes every quantised product to integers:
//
//   sum((a - za) * sa * (b - zb) * sb) = (sum(a * b) - za * sum(b - zb) - zb * sum(a)) * sa * sb
#include <algorithm>
#include <cmath>
#include <cstring>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/quantise.h"
#include "expr/reduce.h"
#include "expr/simplify.h"
#include "ir/estimate.h"
#include "passes/split_axes.h"
#include "passes/stage_list.h"

namespace tensorkiln::passes {
namespace {

using expr::is_byte;

/// A float sum of more products of centred bytes might not fit an int32.
constexpr std::int64_t most_terms = INT32_MAX / (255 * 255);
constexpr std::int64_t least_columns = 4, least_group = 16;
constexpr int deepest_operand = 48;

PrimExpr int32(const PrimExpr& x) { return expr::cast(DType::int32, x); }
bool is_constant(const PrimExpr& e) { return expr::is_constant({}, e); }
DType other_byte(DType dtype) { return dtype == DType::uint8 ? DType::int8 : DType::uint8; }

/// The byte of the other signedness that has the same place in the order: 128 less, or 128 more.
PrimExpr flipped(const PrimExpr& code) {
  return expr::bitcast(other_byte(code.dtype()), expr::bitcast(DType::uint8, code) ^ 0x80);
}

/// (code - zero) * scale + offset.
struct Quantised {
  PrimExpr code;  ///< A byte.
  PrimExpr zero = expr::make_constant(DType::int32, 0);
  PrimExpr scale = expr::make_constant(DType::float32, 1);
  PrimExpr offset = expr::make_constant(DType::float32, 0);
  bool has_zero_point = false;
  bool is_small = false;  ///< Whether the code is below 128, and so of either signedness.
  bool pads = true;       ///< Whether `zero` is known to be one of the codes.

  /// The same values in codes of that dtype.
  void recode(DType dtype, Rewrite flip) {
    if (code.dtype() == dtype) return;
    if (!is_small) zero = zero + (dtype == DType::uint8 ? 128 : -128);
    code = is_small ? expr::cast(dtype, code.arg(0)) : flip(code);
  }
};

/// Recognises quantised operands, through the stages that define them.
class Reader {
 public:
  /// If `dtype` is set, codes have that type, and a stored copy is made of those that do not.
  Reader(StageList& stages, const TensorSet& from_bytes, std::optional<DType> dtype = {})
      : stages_(stages), from_bytes_(from_bytes), dtype_(dtype) {}

  /// The tensors that were copied, and their copies.
  std::vector<std::pair<expr::Tensor, expr::Tensor>> copies;

  std::optional<Quantised> read(const PrimExpr& e, int depth = 0) {
    if (depth > deepest_operand || (is_float(e.dtype()) && e.dtype() != DType::float32)) return std::nullopt;
    switch (e.op()) {
      case Op::read: return read_tensor(e, depth);
      case Op::cast: return read_cast(e, depth);
      case Op::bitcast: return is_byte(e.dtype()) ? std::optional(coded(e)) : read_packed(e);
      case Op::bit_and:
      case Op::bit_or: return read_field(e);
      case Op::add: return read_offset(e, depth);
      case Op::sub: return read_centred(e, depth);
      case Op::mul: return read_scaled(e, depth);
      case Op::if_then_else: return is_zero_padded(e) ? read_padded(e, depth) : std::nullopt;
      default: return std::nullopt;
    }
  }

 private:
  Quantised coded(const PrimExpr& code, bool is_small = false) {
    Quantised q{.code = code, .is_small = is_small};
    if (dtype_) q.recode(*dtype_, [&](const PrimExpr& x) { return flip_stored(x); });
    return q;
  }

  PrimExpr flip_stored(const PrimExpr& code) {
    if (code.op() != Op::read) return flipped(code);
    Axes axes;
    for (const Dim& extent : filled_shape(code->tensor)) axes.push_back(make_variable("i", extent));
    const PrimExpr element = flipped(code->tensor(axes));
    const PrimExpr copy = element->has_read ? stages_.add(".recoded", axes, element) : element;
    if (copy.op() != Op::read) return flipped(code);
    copies.emplace_back(code->tensor, copy->tensor);
    return expr::make_read(copy->tensor, code->args);
  }

  std::optional<Quantised> read_tensor(const PrimExpr& e, int depth) {
    const Stage* stage = from_bytes_.contains(e->tensor.get()) ? stages_.producer(e) : nullptr;
    if (stage != nullptr &&
        (!is_byte(e.dtype()) || stage->body.op() == Op::read || is_zero_padded(stage->body))) {
      if (auto q = read(stage->body, depth + 1)) {
        // Padding stays a stage, for fusion to decide on.
        if (q->code.op() == Op::if_then_else) q->code = stages_.add(".padded", stage->axes, q->code);
        for (PrimExpr* part : {&q->code, &q->zero, &q->scale, &q->offset})
          *part = expr::substitute(*part, stage->axes, e->args);
        return q;
      }
    }
    if (is_byte(e.dtype())) return coded(e);
    if (!is_integer(e.dtype()) || !is_narrow(e.dtype())) return std::nullopt;
    return coded(expr::cast(is_signed_integer(e.dtype()) ? DType::int8 : DType::uint8, e));
  }

  std::optional<Quantised> read_cast(const PrimExpr& e, int depth) {
    const DType from = e.arg(0).dtype(), to = e.dtype();
    if (is_byte(to)) return coded(e);
    // A centred byte has nine bits and a sign.
    const bool keeps_value =
        is_integer(from) && (to == DType::float32 || (is_signed_integer(to) && itemsize(to) > 1));
    return keeps_value ? read(e.arg(0), depth + 1) : std::nullopt;
  }

  std::optional<Quantised> read_field(const PrimExpr& e) {
    const auto bits = expr::possible_bits(e);
    return bits ? std::optional(coded(expr::cast(DType::uint8, e), *bits < 128)) : std::nullopt;
  }

  /// Only weights have one, for each group of terms.
  std::optional<Quantised> read_offset(const PrimExpr& e, int depth) {
    auto q = e.dtype() == DType::float32 && is_constant(e) ? read(e.arg(0), depth + 1) : std::nullopt;
    if (!q || !is_zero(q->offset)) return std::nullopt;
    q->offset = e.arg(1);
    return q;
  }

  /// A field of a byte, as an integer of that many bits. A signed one is in excess form once its top bit
  /// flips.
  std::optional<Quantised> read_packed(const PrimExpr& e) {
    if (!is_narrow_integer(e.dtype()) || e.arg(0).op() != Op::cast) return std::nullopt;
    const PrimExpr& field = e.arg(0).arg(0);
    const int codes = 1 << bit_width(e.dtype()), excess = is_signed_integer(e.dtype()) ? codes / 2 : 0;
    if (field.op() != Op::bit_and || !field.arg(1).same_as(expr::make_constant(DType::int32, codes - 1)))
      return std::nullopt;
    Quantised q = coded(expr::cast(DType::uint8, excess > 0 ? field ^ excess : field), true);
    q.zero = expr::make_constant(DType::int32, excess);
    return q;
  }

  std::optional<Quantised> read_centred(const PrimExpr& e, int depth) {
    if (is_unsigned_integer(e.dtype()) || itemsize(e.dtype()) < 2) return std::nullopt;
    auto q = read(e.arg(0), depth + 1);
    PrimExpr zero = e.arg(1).op() == Op::cast ? e.arg(1).arg(0) : e.arg(1);
    zero = uniform_value(zero);
    if (!q || q->has_zero_point || !is_zero(q->offset) ||
        expr::as_constant(q->scale) != expr::Scalar::from_int(DType::float32, 1))
      return std::nullopt;
    const DType stored = is_zero(q->zero) ? q->code.dtype() : other_byte(q->code.dtype());
    if (const auto known = expr::as_constant(zero)) {
      const double value = known->to_double();
      if (value != std::trunc(value) || value < -128 || value > 255) return std::nullopt;
      q->pads = known->cast(stored).to_double() == value;
    } else {
      if (!is_integer(zero.dtype()) || itemsize(zero.dtype()) != 1) return std::nullopt;
      q->pads = expr::is_lossless_cast(zero.dtype(), stored);
    }
    if (!q->pads && !q->is_small) return std::nullopt;
    q->pads = q->pads && (!q->is_small || is_zero(q->zero));
    q->zero = is_zero(q->zero) ? int32(zero) : int32(zero) + q->zero;
    q->has_zero_point = true;
    return q;
  }

  std::optional<Quantised> read_scaled(const PrimExpr& e, int depth) {
    if (e.dtype() != DType::float32) return std::nullopt;
    // The codes are the operand that has more axes.
    const bool is_swapped = expr::free_variables(e.arg(1)).size() > expr::free_variables(e.arg(0)).size();
    auto q = read(e.arg(is_swapped ? 1 : 0), depth + 1);
    if (!q || !is_zero(q->offset)) return std::nullopt;
    q->scale = q->scale * e.arg(is_swapped ? 0 : 1);
    return q;
  }

  std::optional<Quantised> read_padded(const PrimExpr& e, int depth) {
    auto q = read(e.arg(1), depth + 1);
    // These two will be read outside the guard.
    const auto is_safe = [](const PrimExpr& part) {
      return !expr::may_fail(part) && std::ranges::all_of(expr::reads_of(part), expr::is_provably_inside);
    };
    if (!q || !q->pads || !is_zero(q->offset) || !is_safe(q->zero) || !is_safe(q->scale)) return std::nullopt;
    q->code = expr::if_then_else(e.arg(0), q->code, expr::cast(q->code.dtype(), q->zero));
    q->is_small = false;
    return q;
  }

  /// Files often give each column the same zero point.
  PrimExpr uniform_value(const PrimExpr& zero) const {
    const PrimExpr read = stages_.through_views(zero);
    constexpr std::int64_t most_elements = 1 << 20;
    if (read.op() != Op::read || !expr::are_plain(read->args) || !read->tensor->is_data() ||
        !is_integer(read.dtype()) || itemsize(read.dtype()) != 1) {
      return zero;
    }
    const Tensor data = read->tensor->data();
    if (data.numel() == 0 || data.numel() > most_elements) return zero;
    const auto* bytes = static_cast<const char*>(data.raw_data());
    if (std::memcmp(bytes, bytes + 1, data.numel() - 1) != 0) return zero;
    return expr::make_constant(expr::Scalar::load(read.dtype(), bytes));
  }

  StageList& stages_;
  const TensorSet& from_bytes_;
  std::optional<DType> dtype_;
};

/// The byte type that the target's dot instruction takes beside that one. With no such instruction, any
/// serves.
std::optional<DType> partner_of(DType dtype, const Target& target) {
  for (const DType other : {DType::uint8, DType::int8}) {
    if (target.find_dot(other, dtype) != nullptr || target.find_dot(other, dtype, true) != nullptr)
      return other;
  }
  return std::nullopt;
}

/// A product of two quantised operands, over axes that show its structure.
struct Product {
  Product(const Stage& stage, Quantised row, Quantised column)
      : a(std::move(row)), b(std::move(column)), axes(stage.axes), inner(stage.body->axes) {
    Exprs parts = {a.code, a.zero, a.scale, b.code, b.zero, b.scale, b.offset};
    indices = split_variables(axes, parts);
    split_variables(inner, parts);
    std::tie(a.code, a.zero, a.scale, b.code, b.zero, b.scale, b.offset) =
        std::tie(parts[0], parts[1], parts[2], parts[3], parts[4], parts[5], parts[6]);
    std::erase_if(inner, [&](const Dim& k) {
      const auto uses_it = [&](const PrimExpr& part) { return expr::uses(part, k); };
      const bool is_group = std::ranges::any_of(Exprs{a.zero, a.scale, b.zero, b.scale, b.offset}, uses_it);
      if (is_group) groups.push_back(k);
      return is_group;
    });
    for (const Dim& axis : axes_used(b.code, axes))
      columns = columns * (expr::uses(a.code, axis) ? 1 : extent_of(axis));
  }

  bool has_columns() const { return size_hint(columns) >= least_columns; }

  bool is_worth_rewriting(DType dtype) const {
    const Dim terms = volume(inner);
    if (inner.empty() || (is_float(dtype) && range_of(terms).high > most_terms)) return false;
    if (!groups.empty()) {
      return is_float(dtype) && has_columns() && is_constant(b.code) && is_constant(b.scale) &&
             is_constant(b.zero) && terms.is_constant() && terms.value() >= least_group;
    }
    if (!is_zero(b.offset)) return false;
    return has_columns() || (is_constant(b.code) && is_constant(b.zero));
  }

  Quantised a, b;
  Axes axes, indices;  ///< The stage's axes once they are split, and each in terms of its own.
  Axes groups, inner;  ///< K: the axes that some scale or zero point varies along, and the rest.
  Dim columns = 1;
};

class Rewriter {
 public:
  explicit Rewriter(const Target& target) : target_(target) {}

  /// Tensors of codes that a product reads in the other signedness.
  std::vector<std::pair<expr::Tensor, expr::Tensor>> copies;

  void visit(StageList& stages, Stage& stage) {
    const auto has_bytes = [&](const PrimExpr& read) {
      return (is_integer(read.dtype()) && itemsize(read.dtype()) == 1) ||
             from_bytes_.contains(read->tensor.get());
    };
    const auto factors = factors_of(stage.body);
    const auto reads_bytes = [&](const PrimExpr& e) {
      return std::ranges::any_of(expr::reads_of(e), has_bytes);
    };
    if (!stage.body->has_reduce && reads_bytes(stage.body)) from_bytes_.insert(stage.tensor.get());
    const DType dtype = stage.body.dtype();
    if (factors && !stage.tensor->is_constant && (dtype == DType::float32 || dtype == DType::int32) &&
        reads_bytes(factors->first) && reads_bytes(factors->second)) {
      rewrite(stages, stage, factors->first, factors->second);
    }
  }

 private:
  void rewrite(StageList& stages, Stage& stage, PrimExpr x, PrimExpr y) {
    const Dim* last = innermost_axis(stage.axes);
    if (is_constant(x) != is_constant(y) ? is_constant(x) : last != nullptr && !expr::uses(y, *last))
      std::swap(x, y);
    const auto a = Reader(stages, from_bytes_).read(x), b = Reader(stages, from_bytes_).read(y);
    if (!a || !b || !is_zero(a->offset)) return;
    Product p(stage, *a, *b);
    // The sums of rows and columns, and the scales of an empty sum, must read nothing that the product does
    // not.
    const auto stands_alone = [&](const PrimExpr& part) {
      return can_stand_alone(part, axes_unused(part, p.axes + p.groups + p.inner));
    };
    if (!p.is_worth_rewriting(stage.body.dtype()) ||
        !std::ranges::all_of(Exprs{p.a.code, p.a.zero, p.a.scale, p.b.code, p.b.zero, p.b.scale},
                             stands_alone)) {
      return;
    }

    const auto for_b = partner_of(p.a.code.dtype(), target_), for_a = partner_of(p.b.code.dtype(), target_);
    if (p.has_columns() && for_b && (!p.groups.empty() || p.b.is_small)) {
      // The weights are recoded in registers. A zero point for `a` would need a sum for each group of them.
      p.b.recode(*for_b, [](const PrimExpr& code) { return flipped(code); });
    } else if (p.has_columns() && for_a && for_a != p.a.code.dtype()) {
      Reader reader(stages, from_bytes_, for_a);
      p = Product(stage, reader.read(x).value(), *b);
      copies.insert(copies.end(), reader.copies.begin(), reader.copies.end());
    }
    const PrimExpr value = formula(stages, p, stage.body.dtype());
    stage.body = p.axes == stage.axes
                     ? value
                     : expr::substitute(stages.add(".sums", p.axes, value), assign(p.axes, p.indices));
  }

  static PrimExpr formula(StageList& stages, const Product& p, DType dtype) {
    const auto stored = [&](const char* suffix, const PrimExpr& e) {
      return stages.add(suffix, axes_used(e, p.axes + p.groups + p.inner), e);
    };
    const PrimExpr a = int32(p.a.code), centred = int32(p.b.code) - p.b.zero;
    // With no columns there is no dot instruction, and few weights, so those are centred in advance.
    const bool keeps_codes = p.has_columns() || is_zero(p.b.zero);
    const PrimExpr b = int32(keeps_codes ? p.b.code : stored(".centred", expr::cast(DType::int16, centred)));
    PrimExpr total = expr::sum(a * b, p.inner);
    const auto correct = [&](const char* suffix, const PrimExpr& zero, const PrimExpr& sum) {
      if (is_zero(zero)) return;
      total =
          expr::as_constant(zero) ? total + stored(suffix, sum * -zero) : total - stored(suffix, sum) * zero;
    };
    if (!is_zero(p.a.zero)) correct(".column_sums", p.a.zero, expr::sum(centred, p.inner));
    if (keeps_codes && !is_zero(p.b.zero)) correct(".row_sums", p.b.zero, row_sum(stages, p));
    if (dtype == DType::int32) return total;
    PrimExpr term = expr::cast(dtype, total) * (p.a.scale * p.b.scale);
    if (!is_zero(p.b.offset)) {
      const PrimExpr centred_sum =
          stored(".row_sums", row_sum(stages, p)) - p.a.zero * int32(volume(p.inner));
      term = term + stored(".row_totals", expr::cast(dtype, centred_sum) * p.a.scale) * p.b.offset;
    }
    return expr::sum(term, p.groups);
  }

  /// Under a sliding window, each pixel's channels are summed once, and then the taps.
  static PrimExpr row_sum(StageList& stages, const Product& p) {
    const PrimExpr& code = p.a.code;
    const Axes all = axes_used(code, p.axes + p.groups + p.inner);
    for (std::size_t i = 0; code.op() == Op::read && expands(code, all) && i < code->args.size(); ++i) {
      const auto channel =
          std::ranges::find_if(p.inner, [&](const Dim& k) { return code.arg(i).same_as(k); });
      const Shape& shape = filled_shape(code->tensor);
      if (channel == p.inner.end() || extent_of(*channel) != shape[i]) continue;
      Axes axes, taps = p.inner;
      Exprs place = code->args;
      for (const Dim& extent : shape) axes.push_back(make_variable("i", extent));
      const PrimExpr sum = expr::sum(int32(code->tensor(axes)), {axes[i]});
      axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(i));
      place.erase(place.begin() + static_cast<std::ptrdiff_t>(i));
      std::erase(taps, Dim(*channel));
      if (std::ranges::any_of(place, [&](const PrimExpr& index) { return expr::uses(index, *channel); }))
        break;
      return expr::sum(expr::substitute(stages.add(".pixel_sums", axes, sum), axes, place), taps);
    }
    return expr::sum(int32(code), p.inner);
  }

  const Target& target_;
  TensorSet from_bytes_;  ///< The tensors that are computed from bytes, with no reduction.
};

/// Has the other readers of recoded tensors read the copies too, so that only those are stored.
void read_copies_only(Module& module, std::span<const std::pair<expr::Tensor, expr::Tensor>> copies) {
  expr::TensorMap<Stage> stages;
  for (const Stage& stage : module.stages) stages.emplace(stage.tensor.get(), stage);
  expr::TensorMap<expr::Tensor> replacements;
  TensorSet moved;
  for (const auto& [original, copy] : copies) {
    const auto from = stages.find(original.get()), to = stages.find(copy.get());
    if (from == stages.end() || to == stages.end() || from->second.result >= 0 || original->is_constant)
      continue;
    if (replacements.emplace(original.get(), copy).second) moved.insert(copy.get());
  }
  for (Stage& stage : std::exchange(module.stages, {})) {
    if (moved.contains(stage.tensor.get())) continue;
    stage.body =
        expr::redirect_reads(stage.body, replacements, [](const expr::Tensor& copy, const PrimExpr& read) {
          return flipped(expr::make_read(copy, read->args));
        });
    const auto copy = replacements.find(stage.tensor.get());
    module.stages.push_back(std::move(stage));
    if (copy != replacements.end()) module.stages.push_back(stages.at(copy->second.get()));
  }
}

}  // namespace

void extract_integer_products(Module& module, const Target& target) {
  Rewriter rewriter(target);
  StageList::rewrite_all(module, [&](StageList& stages, Stage& stage) { rewriter.visit(stages, stage); });
  if (!rewriter.copies.empty()) read_copies_only(module, rewriter.copies);
}

}  // namespace tensorkiln::passes
