// The derivatives of running products, of any order. They are multiplied out, so they are exact at zeros.
// expr/products.h says what the operands are.
#include <array>
#include <cfenv>
#include <cmath>
#include <complex>
#include <vector>

#include "base/error.h"
#include "kernels/built_in.h"

namespace tensorkiln::kernels {
namespace {

/// Time and memory double with each order of derivative.
constexpr std::size_t highest_order = 16;

double size_of(double x) { return std::abs(x); }
double size_of(std::complex<double> z) { return std::max(std::abs(z.real()), std::abs(z.imag())); }

/// A number that neither overflows nor underflows: a mantissa, times a power of 2^512.
template <typename Mantissa>
class Unbounded {
 public:
  Unbounded() = default;
  explicit Unbounded(Mantissa mantissa, std::int64_t power = 0) : mantissa_(mantissa), power_(power) {
    while (size_of(mantissa_) > 0x1p256 && std::isfinite(size_of(mantissa_))) [[unlikely]] {
      mantissa_ *= 1 / base;
      ++power_;
    }
    while (size_of(mantissa_) < 0x1p-256 && size_of(mantissa_) != 0) [[unlikely]] {
      mantissa_ *= base;
      --power_;
    }
  }

  explicit operator Mantissa() const { return value(0); }

  Unbounded operator*(const Unbounded& other) const {
    return Unbounded(mantissa_ * other.mantissa_, power_ + other.power_);
  }

  Unbounded operator+(const Unbounded& other) const {
    if (power_ == other.power_) return Unbounded(mantissa_ + other.mantissa_, power_);
    if (size_of(mantissa_) == 0) return other;
    if (size_of(other.mantissa_) == 0) return *this;
    const std::int64_t power = std::max(power_, other.power_);
    return Unbounded(value(power) + other.value(power), power);
  }

 private:
  static constexpr double base = 0x1p512;

  /// The number over that power of the base.
  Mantissa value(std::int64_t power) const {
    Mantissa x = mantissa_;
    // Four steps take any mantissa out of range.
    for (auto steps = std::min<std::int64_t>(std::abs(power_ - power), 4); steps > 0; --steps)
      x *= power_ > power ? base : 1 / base;
    return x;
  }

  Mantissa mantissa_{};
  std::int64_t power_ = 0;
};

struct Operands {
  Arguments factors;  ///< And then the directions.
  const void *weights = nullptr, *groups = nullptr;
  void* result;
  std::int64_t length;
};

template <typename T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, std::complex<double>>;

constexpr int range_errors = FE_OVERFLOW | FE_UNDERFLOW;

/// Each factor stands for x + ε₁d₁ + ε₂d₂ + ..., where each ε has the square 0. A product of those is a
/// `Polynomial` with a coefficient for each set of directions, and the derivative along them all is the last.
template <typename T, typename Polynomial>
class Products {
 public:
  Products(const Operands& operands, const Polynomial& zero) : in_(operands), zero_(zero), one_(zero) {
    one_[0] = Number(1);
    if (in_.weights != nullptr) before_.resize(in_.length);
  }

  /// Gives up, with false, once a number has left the range. It is a call of its own, so that no arithmetic
  /// moves past the caller's tests of the flags.
  [[gnu::noinline]] bool run(std::int64_t first_line, std::int64_t last_line) {
    for (std::int64_t line = first_line; line < last_line; ++line) {
      const std::int64_t start = line * in_.length;
      if (!(in_.groups != nullptr ? in_groups(start) : as_one(start))) return false;
    }
    return true;
  }

 private:
  using Number = typename Polynomial::value_type;

  bool as_one(std::int64_t start) {
    Polynomial prefix = one_, suffix = zero_;
    return forwards(start, [&](std::int64_t) -> Polynomial& { return prefix; }) &&
           backwards(start, [&](std::int64_t) -> Polynomial& { return suffix; });
  }

  bool in_groups(std::int64_t start) {
    const auto group_of = [groups = in_.groups](std::int64_t i) {
      return load_element<std::size_t>(groups, i);
    };
    std::size_t last = 0;
    for (std::int64_t i = start; i < start + in_.length; ++i) last = std::max(last, group_of(i));
    TK_ASSERT(std::cmp_less(last, in_.length));
    std::vector<Polynomial> products(last + 1, one_);
    const auto product_of = [&](std::int64_t i) -> Polynomial& { return products[group_of(i)]; };
    if (!forwards(start, product_of)) return false;
    std::ranges::fill(products, zero_);
    return backwards(start, product_of);
  }

  bool forwards(std::int64_t start, const auto& prefix_of) {
    return for_each_position([&, in = in_, before = before_.data()](std::int64_t k) {
      Polynomial& prefix = prefix_of(start + k);
      if (in.weights != nullptr) before[k] = prefix;
      multiply(prefix, in, start + k);
      if (in.weights == nullptr) store_element(in.result, T(Wide<T>(prefix.back())), start + k);
    });
  }

  /// Horner's rule gives the weighted sum of the products of what follows each factor.
  bool backwards(std::int64_t start, const auto& suffix_of) {
    if (in_.weights == nullptr) return true;
    return for_each_position([&, in = in_, before = before_.data()](std::int64_t from_end) {
      const std::int64_t k = in.length - 1 - from_end;
      Polynomial& suffix = suffix_of(start + k);
      suffix[0] = suffix[0] + load(in.weights, start + k);
      Number sum = before[k][0] * suffix.back();
      for (std::size_t set = 1; set < suffix.size(); ++set)
        sum = sum + before[k][set] * suffix[suffix.size() - 1 - set];
      store_element(in.result, T(Wide<T>(sum)), start + k);
      multiply(suffix, in, start + k);
    });
  }

  [[gnu::always_inline]] bool for_each_position(const auto step) {
    constexpr std::int64_t stretch = 8192;
    for (std::int64_t begin = 0; begin < in_.length; begin += stretch) {
      if (begin > 0) {
        if (std::is_same_v<Number, Wide<T>> && std::fetestexcept(range_errors) != 0) return false;
        poll_cancellation();  // Its hook may clear the flags.
      }
      const std::int64_t end = std::min(begin + stretch, in_.length);
      for (std::int64_t k = begin; k < end; ++k) step(k);
    }
    return true;
  }

  static Number load(const void* data, std::int64_t i) { return Number(load_element<T>(data, i)); }

  [[gnu::always_inline]] static void multiply(Polynomial& product, const Operands& in, std::int64_t i) {
    const Number factor = load(in.factors[0].data, i);
    for (std::size_t set = product.size() - 1; set > 0; --set) {
      Number sum = product[set] * factor;
      for (std::size_t bit = 1, k = 1; bit <= set; bit *= 2, ++k) {
        if ((set & bit) != 0) sum = sum + product[set - bit] * load(in.factors[k].data, i);
      }
      product[set] = sum;
    }
    product[0] = product[0] * factor;
  }

  Operands in_;
  Polynomial zero_, one_;
  std::vector<Polynomial> before_;  ///< For each factor, the product of those before it.
};

template <typename T, typename Number>
bool run_lines(const Operands& operands, std::int64_t first, std::int64_t last) {
  const auto run = [&]<typename Polynomial>(const Polynomial& zero) {
    return Products<T, Polynomial>(operands, zero).run(first, last);
  };
  const std::size_t directions = operands.factors.size() - 1;
  if (directions == 0) return run(std::array<Number, 1>{});
  if (directions == 1) return run(std::array<Number, 2>{});
  return run(std::vector<Number>(std::size_t{1} << directions));
}

/// The factors, the directions, any weights and any groups, all of the result's shape.
void running_products(Arguments in, Arguments out, const Attributes& attributes) {
  const Lines lines(out[0].shape, std::ssize(out[0].shape) - 1);
  Operands operands{.factors = in, .result = out[0].data, .length = lines.length};
  const auto take_last = [&] {
    const void* data = operands.factors.back().data;
    operands.factors = operands.factors.first(operands.factors.size() - 1);
    return data;
  };
  if (in.back().dtype == DType::int64) operands.groups = take_last();
  if (integer(attributes, "transposed") != 0) operands.weights = take_last();
  if (lines.length == 0) return;
  if (operands.factors.size() > highest_order)
    fail(ErrorKind::unsupported, "a product is differentiated more than {} times", highest_order);
  dispatch<float, double, std::complex<float>, std::complex<double>>(out[0].dtype, [&]<typename T>(T) {
    parallel_for(0, lines.count, grain_for(2 * lines.length), [&](auto first, auto last) {
      // Float64 is several times as quick, and the processor tells if its range was not enough.
      std::feclearexcept(range_errors);
      if (!run_lines<T, Wide<T>>(operands, first, last) || std::fetestexcept(range_errors) != 0)
        run_lines<T, Unbounded<Wide<T>>>(operands, first, last);
    });
  });
}

}  // namespace

void define_products(Define define) { define("running_products", running_products); }

}  // namespace tensorkiln::kernels
