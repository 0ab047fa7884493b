// DequantizePacked: the block formats of GGUF. In each, an element is a small integer code, times the scale
// of its group, plus perhaps the group's offset.
#include "ops/gguf.h"

#include <algorithm>
#include <array>

#include "expr/traverse.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

PrimExpr int32(const PrimExpr& x) { return cast(DType::int32, x); }
PrimExpr real(const PrimExpr& x) { return cast(DType::float32, x); }

/// The table is a few words in registers, so a vector of indices needs no gather.
PrimExpr look_up(const std::vector<std::int8_t>& values, const PrimExpr& index) {
  PrimExpr word;
  for (int first = 0; first < std::ssize(values); first += 4) {
    std::uint32_t bits = 0;
    for (int i = first; i < std::min<int>(first + 4, static_cast<int>(values.size())); ++i)
      bits |= std::uint32_t{static_cast<std::uint8_t>(values[i])} << (24 - 8 * (i - first));
    const PrimExpr next = expr::make_constant(DType::int32, static_cast<std::int32_t>(bits));
    word = first == 0 ? next : select(lt(index, first), word, next);
  }
  return (word << ((index & 3) << 3)) >> 24;
}

/// The fields of one block, by their offsets in bytes.
struct Block {
  const expr::Tensor& bytes;
  Dim start;
  /// If defined, the top bits of the 5-bit formats in another order, and which block's they are.
  expr::Tensor top_bits{};
  Indices position{};

  PrimExpr byte(const Dim& at) const { return int32(bytes(start + at)); }
  PrimExpr signed_byte(const Dim& at) const { return int32(bitcast(DType::int8, bytes(start + at))); }
  PrimExpr two_bytes(const Dim& at) const { return byte(at) | (byte(at + 1) << 8); }
  PrimExpr half(const Dim& at) const {
    return real(bitcast(DType::float16, cast(DType::uint16, two_bytes(at))));
  }
  PrimExpr single(const Dim& at) const {
    return bitcast(DType::float32, two_bytes(at) | (two_bytes(at + 2) << 16));
  }

  /// Field `i` of an array in which each `run` bytes hold one field each in their lowest `bits`, then one
  /// each in the next, and so on.
  PrimExpr field(const Dim& at, int bits, int run, const Dim& i) const {
    const int per_byte = 8 / bits;
    const PrimExpr whole = byte(at + floordiv(i, run * per_byte) * run + mod(i, run));
    return (whole >> int32(mod(floordiv(i, run), per_byte) * bits)) & ((1 << bits) - 1);
  }
};

/// Of a block, for the group or element at an index.
using Part = PrimExpr (*)(const Block& b, const Dim& i);

template <int At>
PrimExpr half_at(const Block& b, const Dim&) {
  return b.half(At);
}
template <int At>
PrimExpr signed_bytes(const Block& b, const Dim& i) {
  return b.signed_byte(At + i);
}
template <int At, int Bits, int Run, int Zero = 0>
PrimExpr fields(const Block& b, const Dim& i) {
  return b.field(At, Bits, Run, i) - Zero;
}
/// The top bits come first.
template <int At, int Zero = 0>
PrimExpr five_bits(const Block& b, const Dim& i) {
  const PrimExpr top =
      b.top_bits.defined()
          ? (int32(b.top_bits(joined(b.position, Shape{mod(i, 4)}))) >> int32(floordiv(i, 4))) & 1
          : b.field(At, 1, 1, i);
  return (b.field(At + 4, 4, 16, i) | (top << 4)) - Zero;
}

template <int At>
PrimExpr nonlinear_nibbles(const Block& b, const Dim& i) {
  return look_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                 b.field(At, 4, 16, i));
}

/// The FP4 (E2M1) values, doubled to make them integers.
template <int At, int Run>
PrimExpr float4_nibbles(const Block& b, const Dim& i) {
  return look_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, b.field(At, 4, Run, i));
}

/// The scales (0) or the minima (1) of Q4_K and Q5_K. The last four of each are split over two bytes.
template <int Which>
PrimExpr six_bit_factor(const Block& b, const Dim& group) {
  const PrimExpr shared = b.byte(4 + 4 * Which + mod(group, 4));
  const PrimExpr split = ((b.byte(12 + mod(group, 4)) >> (4 * Which)) & 15) | ((shared >> 6) << 4);
  const PrimExpr factor = b.half(2 * Which) * real(select(expr::lt(group, 4), shared & 63, split));
  return Which == 0 ? factor : -factor;
}

/// A byte is a fraction whose leading base-3 digits are the codes. The runs are of 32, 16 and 4 bytes.
PrimExpr ternary_digits(const Block& b, const Dim& i) {
  const auto by_run = [&](const Dim& first, const Dim& second, const Dim& third) {
    return choose(is_less_equal(i, 159), first, choose(is_less_equal(i, 239), second, third));
  };
  const Dim at = by_run(mod(i, 32), 32 + mod(i, 16), 48 + mod(i, 4));
  const Dim digit = by_run(floordiv(i, 32), floordiv(i, 16) - 10, floordiv(i, 4) - 60);
  const PrimExpr fraction = b.byte(clamp(at, 0, 51)) * look_up({1, 3, 9, 27, 81}, int32(digit));
  return (((fraction & 255) * 3) >> 8) - 1;
}

struct Format {
  std::string_view name;
  int elements, bytes, group;
  Part scale, code, offset = nullptr;
  int top_bits_at = 0;  ///< In the 5-bit formats.
};

constexpr auto formats = std::to_array<Format>({
    {"gguf:q1_0", 128, 18, 128, half_at<0>, [](const Block& b, const Dim& i) { return b.field(2, 1, 1, i) * 2 - 1; }},
    {"gguf:q2_0", 64, 18, 64, half_at<0>, fields<2, 2, 1, 1>},
    {"gguf:q4_0", 32, 18, 32, half_at<0>, fields<2, 4, 16, 8>},
    {"gguf:q4_1", 32, 20, 32, half_at<0>, fields<4, 4, 16>, half_at<2>},
    {"gguf:q5_0", 32, 22, 32, half_at<0>, five_bits<2, 16>, nullptr, 2},
    {"gguf:q5_1", 32, 24, 32, half_at<0>, five_bits<4>, half_at<2>, 4},
    {"gguf:q8_0", 32, 34, 32, half_at<0>, signed_bytes<2>},
    {"gguf:q8_1", 32, 36, 32, half_at<0>, signed_bytes<4>},
    {"gguf:q2_k", 256, 84, 16, [](const Block& b, const Dim& g) { return b.half(80) * real(b.byte(g) & 15); },
     fields<16, 2, 32>, [](const Block& b, const Dim& g) { return -(b.half(82) * real(b.byte(g) >> 4)); }},
    {"gguf:q3_k", 256, 110, 16,
     [](const Block& b, const Dim& g) { return b.half(108) * real(b.field(96, 4, 8, g) + b.field(104, 2, 4, g) * 16 - 32); },
     [](const Block& b, const Dim& i) { return (b.field(32, 2, 32, i) | b.field(0, 1, 32, i) << 2) - 4; }},
    {"gguf:q4_k", 256, 144, 32, six_bit_factor<0>, fields<16, 4, 32>, six_bit_factor<1>},
    {"gguf:q5_k", 256, 176, 32, six_bit_factor<0>,
     [](const Block& b, const Dim& i) { return b.field(48, 4, 32, i) | b.field(16, 1, 32, i) << 4; }, six_bit_factor<1>},
    {"gguf:q6_k", 256, 210, 16, [](const Block& b, const Dim& g) { return b.half(208) * real(b.signed_byte(192 + g)); },
     [](const Block& b, const Dim& i) { return (b.field(0, 4, 64, i) | b.field(128, 2, 32, i) << 4) - 32; }},
    {"gguf:q8_k", 256, 292, 256, [](const Block& b, const Dim&) { return b.single(0); }, signed_bytes<4>},
    {"gguf:iq4_nl", 32, 18, 32, half_at<0>, nonlinear_nibbles<2>},
    {"gguf:iq4_xs", 256, 136, 32,
     [](const Block& b, const Dim& g) { return b.half(0) * real(b.field(4, 4, 1, g) + b.field(2, 2, 1, g) * 16 - 32); },
     nonlinear_nibbles<8>},
    {"gguf:tq1_0", 256, 54, 256, half_at<52>, ternary_digits},
    {"gguf:tq2_0", 256, 66, 256, half_at<64>, fields<0, 2, 32, 1>},
    // These two scales are halved. The first is 2 to the power of its byte less 128.
    {"gguf:mxfp4", 32, 17, 32,
     [](const Block& b, const Dim&) {
       return bitcast(DType::float32, select(lt(b.byte(0), 2), (b.byte(0) + 1) << 21, (b.byte(0) - 1) << 23));
     },
     float4_nibbles<1, 16>},
    {"gguf:nvfp4", 64, 36, 16,
     [](const Block& b, const Dim& g) {
       return real(bitcast(DType::float8_e4m3fnuz, cast(DType::uint8, select(eq(b.byte(g), 127), 0, b.byte(g) & 127))));
     },
     float4_nibbles<4, 8>},
});

const Format* format_named(std::string_view name) {
  const auto* format = std::ranges::find(formats, name, &Format::name);
  if (format == formats.end()) fail(ErrorKind::unsupported, "the format '{}' is not supported", name);
  return format;
}

expr::Tensor dequantize_packed(Call& call) {
  const Format* format = format_named(call.text("format"));
  const DType dtype = dtype_attribute(call, "output_dtype", DType::float32);
  if (call.input(0).dtype() != DType::uint8 || !is_float(dtype))
    fail(ErrorKind::type, "x must be uint8, and output_dtype a floating-point type");
  Shape shape;
  for (const std::int64_t size : call.integers("shape"))
    shape.push_back(as_size(call, size, "shape has a negative size"));
  if (shape.empty() || mod(shape.back(), format->elements) != 0)
    fail(ErrorKind::value, "the last axis of shape must be whole blocks of {} elements", format->elements);
  const Dim blocks = floordiv(product(shape), format->elements);
  const expr::Tensor& bytes = input_of_shape(call, 0, Shape{blocks * format->bytes});

  const auto element = [&](const Indices& i) {
    const Block block{bytes, i[0] * format->bytes};
    const Dim group = floordiv(i[1], format->group);
    const PrimExpr scaled = format->scale(block, group) * real(format->code(block, i[1]));
    return cast(dtype, format->offset != nullptr ? scaled + format->offset(block, group) : scaled);
  };
  return reshape(call, expr::compute({blocks, format->elements}, element, "dequantized"), shape);
}

/// The formula of a scale or an offset, with each number in it unpacked into a tensor of its own.
PrimExpr with_unpacked_factors(const PrimExpr& formula) {
  return expr::replace(formula, [](const PrimExpr& e) -> PrimExpr {
    if (e.op() != Op::cast || e.dtype() != DType::float32) return {};
    const PrimExpr number = is_integer(e.arg(0).dtype()) ? cast(DType::int8, e.arg(0)) : e.arg(0);
    const std::vector<Dim> axes = expr::free_variables(number);
    const Shape shape = extents_of(axes);
    const auto element = [&](const Indices& i) {
      return expr::substitute(number, axes, Exprs(i.begin(), i.end()));
    };
    return real(expr::compute(shape, element, "factors")(axes));
  });
}

/// The values that `DequantizePacked` gives for a matrix, as weights whose products may round each 32
/// activations to 8 bits, as llama.cpp's do. `x` has a row of bytes for each of its rows.
expr::Tensor gguf_weights(Call& call) {
  const Format* format = format_named(call.text("format"));
  const expr::Tensor& x = input_of_rank(call, 0, 2);
  if (x.dtype() != DType::uint8) fail(ErrorKind::type, "x must be uint8");
  const Dim rows = x.shape()[0],
            blocks = divide_evenly(call, x.shape()[1], format->bytes, "a row is not whole blocks");
  const expr::Tensor bytes = reshape(call, x, {rows * blocks * format->bytes});
  const auto block_at = [&](const Dim& row, const Dim& block) {
    return Block{bytes, (row * blocks + block) * format->bytes, {}, {row, block}};
  };

  // A dot instruction takes four neighbouring codes, so their top bits must be at one place in four bytes.
  expr::Tensor top_bits;
  if (format->top_bits_at != 0) {
    const auto gathered = [&](const Indices& i) {
      const Block block = block_at(i[0], i[1]);
      PrimExpr bits =
          ((block.two_bytes(format->top_bits_at) | (block.two_bytes(format->top_bits_at + 2) << 16)) >>
           int32(i[2])) &
          0x11111111;
      bits = (bits | (bits >> 3)) & 0x03030303;
      bits = (bits | (bits >> 6)) & 0x000F000F;
      return cast(DType::uint8, bits | (bits >> 12));
    };
    top_bits = expr::compute({rows, blocks, 4}, gathered, "top_bits");
  }

  constexpr int run = 32, half = 16;
  const int runs = format->elements / run, groups = format->elements / format->group;
  const std::vector<Dim> axes = {make_variable("row", rows), make_variable("block", blocks),
                                 make_variable("group", groups)};
  const auto factor = [&](Part part) {
    return with_unpacked_factors(part(block_at(axes[0], axes[1]), groups == 1 ? 0 : axes[2]));
  };
  const PrimExpr scale = factor(format->scale),
                 offset = format->offset != nullptr ? factor(format->offset) : PrimExpr();
  const auto element = [&](const Indices& i) {
    Block block = block_at(i[0], floordiv(i[1], runs));
    block.top_bits = top_bits;
    const Dim position = mod(i[1], runs) * run + i[2] * half + i[3];
    const Exprs at = {block.position[0], block.position[1], floordiv(position, format->group)};
    const PrimExpr scaled = real(format->code(block, position)) * expr::substitute(scale, axes, at);
    return offset.defined() ? scaled + expr::substitute(offset, axes, at) : scaled;
  };
  const expr::Tensor weights = expr::compute({rows, blocks * runs, run / half, half}, element, "dequantized");
  return reshape(call, with_activation_ranges(weights, {expr::ActivationRanges::Kind::blocks}),
                 {rows, blocks * format->elements});
}

}  // namespace

BlockSize block_size_of(std::string_view format) {
  return {format_named(format)->elements, format_named(format)->bytes};
}

void define_gguf(Table& table) {
  table.add({.type = "GgufWeights",
             .since = 1,
             .ports = "x -> weights",
             .attributes = "format",
             .domain = "tensorkiln"},
            gguf_weights);
  table.add(
      {"DequantizePacked", 29, "x -> y", "format output_dtype shape", "Not the IQ1, IQ2 and IQ3 formats"},
      dequantize_packed);
}

}  // namespace tensorkiln::ops
