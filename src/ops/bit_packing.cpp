// Small unsigned codes, packed into a stream of words from the lowest bit up.
#include <bit>

#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

/// Each group of codes is the digits of one number, which takes `width` bits.
struct Grouping {
  explicit Grouping(const Call& call) {
    if (call.has("bits") == (call.has("radix") || call.has("group_size")))
      fail(ErrorKind::value, "give either the attribute 'bits', or 'radix' and 'group_size'");
    radix = call.has("bits") ? 1 << std::min<std::int64_t>(positive_attribute(call, "bits"), 9)
                             : call.integer("radix");
    if (radix < 2 || radix > 256) fail(ErrorKind::value, "a code must have 1 to 8 bits: a radix of 2 to 256");
    size = call.has("bits") ? 1 : positive_attribute(call, "group_size");
    Exprs values;
    std::int64_t limit = 1;
    while (std::ssize(values) < size) {
      values.push_back(expr::make_constant(DType::uint64, limit));
      if (__builtin_mul_overflow(limit, radix, &limit))
        fail(ErrorKind::value, "a group of {} codes of radix {} does not fit in 63 bits", size, radix);
    }
    powers = expr::from_elements({size}, values, DType::uint64, "powers");
    width = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(limit - 1)));
  }

  Dim words_for(const Dim& codes, int word_bits) const {
    return ceildiv(ceildiv(codes, size) * width, word_bits);
  }

  std::int64_t radix, size;
  int width;
  expr::Tensor powers;
};

int bits_in_word(DType dtype) {
  if (dtype != DType::uint8 && dtype != DType::uint32)
    fail(ErrorKind::type, "the words are {}, expected uint8 or uint32", dtype_name(dtype));
  return bit_width(dtype);
}

/// Left by `count` bits, or right if that is negative.
PrimExpr shifted(const PrimExpr& x, const Dim& count) {
  const PrimExpr wide = cast(DType::uint64, x);
  return (wide << expr::cast(DType::uint64, max(count, 0))) >> expr::cast(DType::uint64, max(-count, 0));
}

expr::Tensor pack(Call& call) {
  const expr::Tensor& x = input_of_least_rank(call, 0, 1);
  if (x.dtype() != DType::uint8) fail(ErrorKind::type, "X must be uint8");
  const Grouping grouping(call);
  const DType dtype = dtype_attribute(call, "output_type", DType::uint8);
  const int axis = to_axis(call.integer("axis", -1), x.rank()), word_bits = bits_in_word(dtype);
  const Dim& count = x.shape()[axis];

  const Dim groups = ceildiv(count, grouping.size);
  const expr::Tensor digits = embed(x, with(x.shape(), axis, groups * grouping.size), Shape(x.rank()), 0);
  const auto number = [&](const Indices& i) {
    const Dim k = expr::reduce_axis(grouping.size);
    return sum(cast(DType::uint64, digits(with(i, axis, i[axis] * grouping.size + k))) * grouping.powers(k),
               {k});
  };
  const expr::Tensor numbers = expr::compute(with(x.shape(), axis, groups), number, "groups");

  const auto word = [&](const Indices& i) {
    // The groups that overlap this word share no bit, so their sum is their bitwise OR.
    const Dim k = expr::reduce_axis(word_bits / grouping.width + 2), first_bit = i[axis] * word_bits;
    const Dim group = floordiv(first_bit, grouping.width) + k;
    const auto part = [&] {
      return cast(dtype, shifted(numbers(with(i, axis, group)), group * grouping.width - first_bit));
    };
    return sum(only_where(expr::lt(group, groups), part, expr::make_constant(dtype, 0)), {k});
  };
  return expr::compute(with(x.shape(), axis, grouping.words_for(count, word_bits)), word, "packed");
}

expr::Tensor unpack(Call& call) {
  const expr::Tensor& x = input_of_least_rank(call, 0, 1);
  const Grouping grouping(call);
  const int axis = to_axis(call.integer("axis", -1), x.rank()), word_bits = bits_in_word(x.dtype());
  integer_input(call, 1);
  const Dim count = as_size(call, call.value(1), "count is negative"), &words = x.shape()[axis];
  call.shape_env.require_equal(words, grouping.words_for(count, word_bits),
                               "X does not have the words for that count");

  if (words == 0) return filled(x.shape(), expr::make_constant(DType::uint8, 0));

  const int reach = word_bits % grouping.width == 0 ? 1 : (grouping.width - 1) / word_bits + 2;
  const auto code = [&](const Indices& i) {
    const Dim first_bit = floordiv(i[axis], grouping.size) * grouping.width,
              first = floordiv(first_bit, word_bits);
    PrimExpr bits = shifted(x(with(i, axis, first)), -mod(first_bit, word_bits));
    // A word past the end would only give bits that the mask removes.
    for (int k = 1; k < reach; ++k)
      bits = bits |
             shifted(x(with(i, axis, min(first + k, words - 1))), k * word_bits - mod(first_bit, word_bits));
    const PrimExpr number =
        bits & expr::make_constant(DType::uint64, (std::uint64_t{1} << grouping.width) - 1);
    if (grouping.size == 1) return cast(DType::uint8, number);
    return cast(DType::uint8,
                apply(Op::rem, {number / grouping.powers(mod(i[axis], grouping.size)), grouping.radix}));
  };
  return expr::compute(with(x.shape(), axis, count), code, "unpacked");
}

}  // namespace

void define_bit_packing(Table& table) {
  table.add({"Pack", 29, "X -> Y", "axis bits group_size output_type radix"}, pack);
  table.add({"Unpack", 29, "X count -> Y", "axis bits group_size radix"}, unpack);
}

}  // namespace tensorkiln::ops
