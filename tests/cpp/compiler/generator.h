// Random programs of tensor expressions, with a bound on how far correct code may be from the interpreter.
//
// Floats start as small whole numbers and are kept below 2^24, so sums and products are exact in any order
// and must match exactly. Only smooth functions make a value inexact; from there an error bound is carried
// along, and nothing discontinuous is applied. Integers wrap, which is exact in any order too.
#pragma once

#include <array>
#include <functional>

#include "expr/reduce.h"
#include "support/scalars.h"

namespace tensorkiln::support {

using expr::Indices;
using expr::Op;
using expr::PrimExpr;

/// A program is compiled once and run this many times, with other sizes and data.
inline constexpr std::size_t runs = 3;

/// More than the relative error of one float32 operation or math function.
inline constexpr double rounding = 0x1p-21;

struct Value {
  expr::Tensor tensor;
  double bound = 0;  ///< No element is larger in magnitude, if they are floats.
  double error =
      0;  ///< How far two correct results can be apart. If 0, the elements are whole numbers or NaN.

  const Shape& shape() const { return tensor.shape(); }
  std::size_t rank() const { return shape().size(); }
  DType dtype() const { return tensor.dtype(); }
  PrimExpr operator()(const Indices& at) const { return tensor(at); }
};

struct RandomProgram {
  expr::Function function;
  std::vector<double> tolerances;  ///< For each output.
  std::array<std::vector<Tensor>, runs> inputs;
  bool is_huge = false;  ///< Large enough for cache blocking, and so too large to interpret.

  std::string str() const;
};

RandomProgram make_random_program(std::uint64_t seed);

/// What the stages of a program are made with.
class Generator {
 public:
  using Element = FunctionRef<PrimExpr(const Indices&)>;

  explicit Generator(std::uint64_t seed);
  RandomProgram make_program();

  /// A size that is likely to be at the edge of a vector or a tile.
  std::int64_t size();
  /// That, or a symbol. The first tensor to have a symbol must come from `operand`.
  Dim extent();
  Shape shape(std::size_t rank);
  DType dtype();
  /// The numbers below `count`, in any order.
  std::vector<std::size_t> permutation(std::size_t count);
  /// The least and the greatest value of a size over the runs.
  Interval range(const Dim& size) const;
  /// `size`, kept from going negative if it would in some run.
  Dim non_negative(const Dim& size) const { return range(size).low < 0 ? max(size, 0) : size; }

  /// A new input or constant, or an earlier value if one has that shape and dtype.
  Value operand(const Shape& shape, DType dtype);
  /// A new input of indices below `extent`, from 0 or from -`extent`.
  expr::Tensor indices(const Shape& shape, const Dim& extent, bool from_end);
  /// A new symbol from 0 to `most`, whose value comes from an input's data.
  Dim size_from_data(const Dim& most);
  /// A new stage, which later ones may use again.
  Value stage(const Shape& shape, double bound, double error, Element element);
  /// A stage whose elements are some of those of `x`.
  Value view(const Value& x, const Shape& shape, Element element) {
    return stage(shape, x.bound, x.error, element);
  }
  /// `x` as that dtype, or as float32 if `x` is inexact and that dtype would round it or cut it.
  Value convert(const Value& x, DType dtype);
  /// A number that depends on all of `x` and, if it is a float, is at most 8 in magnitude.
  Value small(const Value& x);
  /// That, as float32 or float64.
  Value small_real(const Value& x) {
    return small(x.dtype() == DType::float64 ? x : convert(x, DType::float32));
  }

  Random random;

 private:
  std::int64_t value_in_run(const Dim& size, std::size_t run) const;
  Tensor data(IntList shape, DType dtype, std::int64_t low, std::int64_t high);
  expr::Tensor leaf(const Shape& shape, DType dtype, const Dim& low, const Dim& high);
  /// About how many terms it takes to compute the tensor from the inputs.
  double work(const expr::Tensor& root) const;

  struct Limits {
    std::int64_t elements, work;
  };
  /// For most programs, for large ones and for huge ones.
  static constexpr Limits limits[] = {{3000, 40'000}, {60'000, 1'000'000}, {400'000, 50'000'000}};

  int scale_;
  bool symbolic_, with_nans_;
  std::map<std::string, std::array<std::int64_t, runs>> symbols_;
  std::vector<Value> values_;
  RandomProgram program_;
  int names_ = 0;
};

/// The items at the given positions.
template <typename T>
std::vector<T> take(const std::vector<T>& items, const std::vector<std::size_t>& positions) {
  std::vector<T> result;
  result.reserve(positions.size());
  for (const std::size_t position : positions) result.push_back(items[position]);
  return result;
}

/// The items with the one at `position` replaced.
inline std::vector<Dim> with(std::vector<Dim> items, std::size_t position, const Dim& item) {
  items[position] = item;
  return items;
}

// Each adds stages that use `x`, or gives `x` back if it does not suit. In pointwise_stages.cpp:
Value add_unary(Generator& g, const Value& x);
Value add_binary(Generator& g, const Value& x);
Value add_transpose(Generator& g, const Value& x);
Value add_reshape(Generator& g, const Value& x);
Value add_broadcast(Generator& g, const Value& x);
Value add_slice(Generator& g, const Value& x);
Value add_pad(Generator& g, const Value& x);
Value add_concat(Generator& g, const Value& x);
Value add_gather(Generator& g, const Value& x);
Value add_stencil(Generator& g, const Value& x);
Value add_position(Generator& g, const Value& x);
Value add_inlined(Generator& g, const Value& x);
// In dtype_stages.cpp:
Value add_small_dtype(Generator& g, const Value& x);
Value add_complex(Generator& g, const Value& x);
// In reduction_stages.cpp:
Value add_reduction(Generator& g, const Value& x);
Value add_softmax(Generator& g, const Value& x);
Value add_normalisation(Generator& g, const Value& x);
Value add_attention(Generator& g, const Value& x);
// In contraction_stages.cpp:
Value add_contraction(Generator& g, const Value& x);
Value add_convolution(Generator& g, const Value& x);
Value add_pooling(Generator& g, const Value& x);

/// A stage that sums `term` over `axes`, where each term is at most a product of elements of `a` and `b`.
Value sum_of_products(Generator& g, const Shape& shape, const Value& a, const Value& b,
                      const std::vector<Dim>& axes, Generator::Element term);

}  // namespace tensorkiln::support
