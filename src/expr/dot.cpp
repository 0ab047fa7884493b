#include "expr/dot.h"

#include <bit>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {
namespace {

PrimExpr element_of(const PrimExpr& word, DType dtype, int position) {
  const int width = bit_width(dtype);
  const PrimExpr wide = cast(DType::int32, word);
  if (is_signed_integer(dtype)) return (wide << (32 - width * (position + 1))) >> (32 - width);
  return (wide >> (width * position)) & ((1 << width) - 1);
}

bool is_whole_bytes(DType dtype) { return is_integer(dtype) && !is_narrow(dtype); }

}  // namespace

PrimExpr dot(const DotType& type, const PrimExpr& sum, const PrimExpr& a, const PrimExpr& b) {
  const std::uint64_t bits = static_cast<std::uint64_t>(type.a) | static_cast<std::uint64_t>(type.b) << 8 |
                             static_cast<std::uint64_t>(type.saturates) << 16;
  return intern({.op = Op::dot, .dtype = DType::int32, .args = {sum, a, b}, .bits = bits});
}

DotType dot_type(const PrimExpr& node) {
  return {static_cast<DType>(node->bits & 255), static_cast<DType>(node->bits >> 8 & 255),
          node->bits >> 16 != 0};
}

PrimExpr expand_dot(const PrimExpr& node) {
  const DotType type = dot_type(node);
  const auto product = [&](int i) {
    return element_of(node.arg(1), type.a, i) * element_of(node.arg(2), type.b, i);
  };
  PrimExpr sum = node.arg(0);
  for (int i = 0; i < type.terms(); i += 2) {
    const PrimExpr pair = product(i) + product(i + 1);
    sum = sum + (type.saturates ? minimum(maximum(pair, INT16_MIN), INT16_MAX) : pair);
  }
  return sum;
}

PrimExpr repeated_in_word(DType word, const PrimExpr& element) {
  const int width = bit_width(element.dtype());
  return cast(word,
              (cast(DType::int32, element) & ((1 << width) - 1)) * (width == 8 ? 0x01010101 : 0x00010001));
}

std::optional<int> possible_bits(const PrimExpr& e) {
  if (e.dtype() != DType::int32 || e->args.size() != 2) return std::nullopt;
  const auto number = as_constant(e.arg(1));
  const auto right =
      number && number->bits < 256 ? std::optional(static_cast<int>(number->bits)) : std::nullopt;
  if (e.op() == Op::bit_and) return right;
  if (e.op() != Op::shift_left && e.op() != Op::bit_or && e.op() != Op::bit_xor) return std::nullopt;
  const auto left = possible_bits(e.arg(0));
  if (e.op() == Op::shift_left)
    return left && right && *right < 8 && *left << *right < 256 ? std::optional(*left << *right)
                                                                : std::nullopt;
  const auto other = number ? right : possible_bits(e.arg(1));
  return left && other ? std::optional(*left | *other) : std::nullopt;
}

PrimExpr in_words(const PrimExpr& e, const Dim& term, FunctionRef<PrimExpr(const PrimExpr&)> word_of) {
  if (!is_whole_bytes(e.dtype())) return {};
  if (e.op() == Op::read) return itemsize(e.dtype()) == 1 && uses(e, term) ? word_of(e) : PrimExpr();
  // None of these steps looks above the lowest byte of its operand.
  if (is_conversion(e.op())) return in_words(e.arg(0), term, word_of);
  if ((e.op() == Op::bit_or || e.op() == Op::shift_left) && possible_bits(e)) {
    const PrimExpr left = in_words(e.arg(0), term, word_of);
    if (!left.defined() || e.op() == Op::shift_left)
      return left.defined() ? left << cast(left.dtype(), e.arg(1)) : left;
    const PrimExpr right = in_words(e.arg(1), term, word_of);
    return right.defined() ? left | right : right;
  }
  const auto mask = e.op() == Op::bit_and || e.op() == Op::bit_xor ? as_constant(e.arg(1)) : std::nullopt;
  if (!mask) return {};
  const PrimExpr& masked = e.arg(0);
  const bool shifts = e.op() == Op::bit_and && masked.op() == Op::shift_right;
  PrimExpr word = in_words(shifts ? masked.arg(0) : masked, term, word_of);
  if (!word.defined()) return {};
  if (shifts) {
    // The mask must remove the bits that come in from the next byte.
    const auto count = try_dim(masked.arg(1));
    if (!count || depends_on(*count, term) || range_of(*count).low < 0 ||
        range_of(*count).high > 8 - static_cast<int>(std::bit_width(mask->bits))) {
      return {};
    }
    word = word >> cast(word.dtype(), *count);
  }
  return apply(e.op(), {word, repeated_in_word(word.dtype(), make_constant(mask->cast(DType::uint8)))});
}

}  // namespace tensorkiln::expr
