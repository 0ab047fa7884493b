// Products of bytes: their sums are exact on every target, and their inner loops are dot instructions.
#include <gmock/gmock.h>

#include "support/formulas.h"
#include "support/generated_code.h"
#include "support/interpreter.h"
#include "support/schedules.h"

namespace tensorkiln {
namespace {

using namespace support;
using expr::Indices;
using expr::PrimExpr;
using ::testing::HasSubstr;
using ::testing::Not;

/// Every target's schedule: in its own instructions if they run here, and else in their portable expansion.
std::vector<Variant> every_target() {
  std::vector<Variant> variants;
  for (const Target& target : all_targets())
    variants.push_back({target.name.c_str(), "", !host_runs(target.name)});
  return variants;
}

/// A quantised layer with random sizes, types and zero points. Its scales are powers of two and its sums are
/// short, so that a float result is exact too.
class RandomLayer {
 public:
  explicit RandomLayer(std::uint64_t seed) : random_(seed) {
    dtype_ = random_.pick({DType::int32, DType::float32});
    const expr::Tensor result = random_.one_in(2) ? product() : convolution();
    function.outputs.push_back({"y", result});
  }

  expr::Function function;
  Tensors inputs;

 private:
  using Operand = std::function<PrimExpr(const Indices&)>;

  /// Often the ends of their range, where a pair of products leaves int16.
  Tensor bytes(IntList shape, DType dtype, int limit = 255) {
    const int low = dtype == DType::int8 ? -(limit + 1) / 2 : 0;
    const bool has_extremes = random_.one_in(2);
    Tensor result = empty(shape, dtype);
    for (std::uint8_t& x : std::span(static_cast<std::uint8_t*>(result.mutable_raw_data()), result.numel()))
      x = static_cast<std::uint8_t>(low +
                                    (has_extremes ? random_.pick({0, limit}) : random_.between(0, limit)));
    return result;
  }

  expr::Tensor tensor_of(const Tensor& values, bool is_fed) {
    const std::string name = "t" + std::to_string(count_++);
    if (!is_fed) return expr::constant(values, name);
    Shape shape(values.shape().begin(), values.shape().end());
    if (inputs.empty() && random_.one_in(2)) shape[0] = Dim("rows");
    inputs.push_back(values);
    return function.inputs.emplace_back(expr::placeholder(shape, values.dtype(), name)).tensor;
  }

  /// (codes - zero) * scale, where those two may vary along `axis`, and a scale also along `grouped`.
  expr::Tensor quantised(IntList shape, bool is_fed, std::size_t axis, bool varies, std::int64_t group = 0) {
    const DType dtype = random_.pick({DType::uint8, DType::int8});
    const expr::Tensor codes = tensor_of(bytes(shape, dtype, random_.pick({255, 255, 127})), is_fed);
    const std::int64_t zeros = varies && random_.one_in(2) ? shape[axis] : 1,
                       groups = group > 0 ? shape[1] / group : 1;
    const expr::Tensor zero = tensor_of(bytes({zeros}, dtype), is_fed && random_.one_in(2));
    const Tensor powers = empty({shape[axis], groups});
    for (float& x : std::span(powers.data<float>(), powers.numel())) x = random_.pick({0.25F, 0.5F});
    const expr::Tensor scales = tensor_of(powers, false);
    const bool has_zero = !random_.one_in(3);
    return expr::compute(codes.shape(), [&](const Indices& i) {
      PrimExpr value = expr::cast(dtype_, codes(i));
      if (has_zero) value = value - expr::cast(dtype_, zero(zeros > 1 ? i[axis] : 0));
      if (dtype_ == DType::int32) return value;
      return value * (varies ? scales(i[axis], group > 0 ? floordiv(i[1], group) : 0) : 0.125);
    });
  }

  expr::Tensor product() {
    const std::int64_t rows = random_.pick({1, 2, 3, 7, 13, 30}),
                       columns = random_.pick({1, 4, 17, 48, 64, 70});
    const std::int64_t group = random_.pick({0, 0, 0, 16, 32});
    const std::int64_t depth =
        group > 0 ? group * random_.between(1, 3) : random_.pick({3, 8, 9, 30, 64, 67});
    const expr::Tensor a = quantised({rows, depth}, true, 0, false);
    const expr::Tensor b = quantised({columns, depth}, group == 0 && random_.one_in(4), 0, true, group);
    const Dim k = expr::reduce_axis(depth);
    return expr::compute({a.shape()[0], columns},
                         [&](const Indices& i) { return expr::sum(a(i[0], k) * b(i[1], k), {k}); });
  }

  expr::Tensor convolution() {
    const std::int64_t taps = random_.pick({1, 3}), channels = random_.pick({3, 4, 10, taps == 1 ? 40 : 16});
    const bool is_depthwise = random_.one_in(4);
    const expr::Tensor x =
        quantised({random_.between(1, 2), channels, 5, random_.between(1, 9)}, true, 1, false);
    const std::int64_t filters = is_depthwise ? channels : random_.pick({2, 8, 20, 64});
    return conv2d(x, quantised({filters, is_depthwise ? 1 : channels, taps, taps}, false, 0, true));
  }

  Random random_;
  DType dtype_;
  int count_ = 0;
};

TEST(IntegerProducts, AreTheInterpretersBitsOnEveryTarget) {
  const Seeds seeds(60);
  int with_dots = 0;
  for (std::uint64_t seed = seeds.first; seed < seeds.end; ++seed) {
    const RandomLayer layer(seed);
    const Tensors expected = expr::interpret(layer.function, layer.inputs);
    for (const Variant& variant : every_target()) {
      const GeneratedCode code(layer.function, variant);
      with_dots += code.report.has_dots ? 1 : 0;
      ASSERT_TRUE(same_bytes(code.run(layer.inputs, expected)[0], expected[0]))
          << "seed " << seed << " on " << variant.str() << "\n"
          << runtime::to_text({code.report});
    }
  }
  EXPECT_GT(with_dots, 3 * (seeds.end - seeds.first));
}

/// uint8 rows times int8 weights that all have one value.
expr::Function byte_product(int weight) {
  const expr::Tensor a = expr::placeholder({Dim("rows"), 512}, DType::uint8, "a");
  const Tensor values = empty({512, 768}, DType::int8);
  values.fill(weight);
  const expr::Tensor b = expr::constant(values, "b");
  const auto widened = [](const PrimExpr& x) { return expr::cast(DType::int32, x); };
  return function_of({a}, {matmul(each(a, widened, "wide a"), each(b, widened, "wide b"))});
}

TEST(IntegerProducts, PairsThatWouldSaturateDoNot) {
  const Tensors inputs = {empty({7, 512}, DType::uint8)};
  inputs[0].fill(255);
  for (const int weight : {-128, -65, -64, 64, 65, 127}) {
    const Tensors expected = {empty({7, 768}, DType::int32)};
    expected[0].fill(512 * 255 * weight);
    for (const Variant& variant : every_target()) {
      const Tensors actual = GeneratedCode(byte_product(weight), variant).run(inputs, expected);
      EXPECT_TRUE(same_bytes(actual[0], expected[0])) << weight << " on " << variant.str();
    }
  }
}

struct Dialect {
  const char* target;
  int weight;
  const char* dot;
  const char* vector;
  const char* stack;

  friend void PrintTo(const Dialect& dialect, std::ostream* out) {
    *out << dialect.target << " " << dialect.dot;
  }
};

class DotLoop : public ::testing::TestWithParam<Dialect> {};

TEST_P(DotLoop, IsAFullRegisterTile) {
  const auto& [name, weight, dot, vector, stack] = GetParam();
  const expr::Function function = byte_product(weight);
  const Target target = choose_target(name);
  const TemplateUse use = templates_of(function, name).at(0);
  EXPECT_EQ(use.detail, std::string("int8 by ") + dot);
  const std::int64_t accumulators = use.tile.at(0) * use.tile.at(1) / target.lanes();
  EXPECT_GE(accumulators, target.vector_registers / 2);
  const std::string loop = inner_loop(function, name, dot, vector);
  // Two steps are unrolled.
  EXPECT_EQ(count_lines(loop, dot, vector), 2 * accumulators) << loop;
  EXPECT_THAT(loop, Not(HasSubstr(stack))) << "a register is spilled:\n" << loop;
}

INSTANTIATE_TEST_SUITE_P(Targets, DotLoop,
                         ::testing::Values(Dialect{"avx2", 64, "vpmaddubsw", "%ymm", "%rsp"},
                                           Dialect{"avx2", 127, "vpmaddwd", "%ymm", "%rsp"},
                                           Dialect{"avx2-vnni", 127, "vpdpbusd", "%ymm", "%rsp"},
                                           Dialect{"avx512", 64, "vpmaddubsw", "%zmm", "%rsp"},
                                           Dialect{"avx512", 127, "vpmaddwd", "%zmm", "%rsp"},
                                           Dialect{"avx512-vnni", 127, "vpdpbusd", "%zmm", "%rsp"},
                                           Dialect{"neon-dot", 127, "sdot", ".4s", "[sp"}));

}  // namespace
}  // namespace tensorkiln
