#include "kernels/fft.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "os/cancellation.h"
#include "target/simd.h"

namespace tensorkiln::kernels {
namespace {

/// exp(-2πik/n). Whole quarter turns are taken out first, so those are exact.
Complex root(std::int64_t k, std::int64_t n) {
  const std::int64_t quarters = (8 * k + n) / (2 * n);
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * k - quarters * n) / static_cast<double>(n);
  Complex result = {std::cos(angle), -std::sin(angle)};
  for (std::int64_t i = 0; i < quarters; ++i) result = result.times_minus_i();
  return result;
}

/// A larger prime factor takes longer as a butterfly than as a convolution.
constexpr std::size_t largest_radix = 97, largest_quick_radix = 7;

bool is_smooth(std::int64_t n, std::int64_t largest_factor) {
  for (std::int64_t factor = 2; factor <= largest_factor; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n == 1;
}

/// The first `count` powers of exp(-2πi/n). Symmetry gives all that it can, often seven eighths.
std::vector<Complex> roots_of_unity(std::int64_t n, std::int64_t count) {
  std::vector<Complex> roots(count);
  Pacer pacer;
  for (std::int64_t k = 0; k < count; ++k, pacer.step()) {
    if (n % 4 == 0 && 8 * k > n) {
      roots[k] = (4 * k >= n ? roots[k - n / 4] : roots[n / 4 - k].conjugate()).times_minus_i();
    } else {
      roots[k] = 2 * k <= n ? root(k, n) : roots[n - k].conjugate();
    }
  }
  return roots;
}

/// The transform of a few points, given the roots of that order.
template <typename Z, std::size_t Radix>
[[gnu::always_inline]] inline std::array<Z, Radix> butterfly(const std::array<Z, Radix>& x,
                                                             const std::array<Complex, Radix>& roots) {
  if constexpr (Radix == 2) {
    return {x[0] + x[1], x[0] - x[1]};
  } else if constexpr (Radix == 4) {
    const Z a = x[0] + x[2], b = x[0] - x[2], c = x[1] + x[3], d = (x[1] - x[3]).times_minus_i();
    return {a + c, b + d, a - c, b - d};
  } else {
    // Points j and Radix - j have conjugate roots, so their sum meets only cosines and their difference
    // sines.
    std::array<Z, Radix> y = {x[0]};
#pragma GCC unroll 4
    for (std::size_t k = 1; k <= Radix / 2; ++k) {
      Z even = x[0], odd;
#pragma GCC unroll 4
      for (std::size_t j = 1; j <= Radix / 2; ++j) {
        even = even + (x[j] + x[Radix - j]) * roots[j * k % Radix].re;
        odd = odd + (x[j] - x[Radix - j]) * roots[j * k % Radix].im;
      }
      y[0] = y[0] + (x[k] + x[Radix - k]);
      y[k] = even - odd.times_minus_i();
      y[Radix - k] = even + odd.times_minus_i();
    }
    return y;
  }
}

/// Stockham's algorithm, which needs no reordering: `stride` interleaved transforms are each split into
/// `Radix` shorter ones, from one buffer into the other, for as long as their length divides.
template <std::size_t Radix, typename Z>
void split_by(std::span<const Complex> roots, std::int64_t& stride, Z*& from, Z*& to) {
  const std::int64_t part = std::ssize(roots) / Radix;
  for (; std::ssize(roots) / stride % Radix == 0; stride *= Radix, std::swap(from, to)) {
    if (part > 1 << 14) poll_cancellation();
    std::array<Complex, Radix> unit, twiddles;
    for (std::size_t k = 0; k < Radix; ++k) unit[k] = roots[k * part];
    for (std::int64_t start = 0; start < part; start += stride) {
#pragma GCC unroll 8
      for (std::size_t k = 1; k < Radix; ++k) twiddles[k] = roots[k * start];
      for (std::int64_t i = 0; i < stride; ++i) {
        std::array<Z, Radix> x;
#pragma GCC unroll 8
        for (std::size_t k = 0; k < Radix; ++k)
          x[k] = {from[start + i + k * part].re, from[start + i + k * part].im};
        const std::array<Z, Radix> y = butterfly(x, unit);
        Z* const target = to + start * Radix + i;
#pragma GCC unroll 8
        for (std::size_t k = 0; k < Radix; ++k) {
          const Z turned = k == 0 ? y[0] : y[k] * twiddles[k];
          target[k * stride].re = turned.re;
          target[k * stride].im = turned.im;
        }
      }
    }
  }
}

/// The same for any odd radix.
template <typename Z>
void split_by(std::size_t radix, std::span<const Complex> roots, std::int64_t& stride, Z*& from, Z*& to) {
  const std::size_t part = roots.size() / radix, half = radix / 2;
  for (; roots.size() / stride % radix == 0;
       stride *= static_cast<std::int64_t>(radix), std::swap(from, to)) {
    if (part > 1 << 10) poll_cancellation();
    std::array<Complex, largest_radix> unit;
    for (std::size_t k = 0; k < radix; ++k) unit[k] = roots[k * part];
    std::array<Z, largest_radix / 2 + 1> sums, differences;
    for (std::size_t start = 0; start < part; start += stride) {
      for (std::int64_t i = 0; i < stride; ++i) {
        const Z* const x = from + start + i;
        Z* const y = to + start * radix + i;
        Z total = x[0];
        for (std::size_t j = 1; j <= half; ++j) {
          sums[j] = x[j * part] + x[(radix - j) * part];
          differences[j] = x[j * part] - x[(radix - j) * part];
          total = total + sums[j];
        }
        y[0] = total;
        for (std::size_t k = 1; k <= half; ++k) {
          Z even = x[0], odd;
          for (std::size_t j = 1, turn = k; j <= half; ++j, turn += turn + k < radix ? k : k - radix) {
            even = even + sums[j] * unit[turn].re;
            odd = odd + differences[j] * unit[turn].im;
          }
          y[k * stride] = (even - odd.times_minus_i()) * roots[k * start];
          y[(radix - k) * stride] = (even + odd.times_minus_i()) * roots[(radix - k) * start];
        }
      }
    }
  }
}

template <typename Z>
void split_fully(std::span<const Complex> roots, Z* data) {
  Z *from = data, *to = data + roots.size();
  std::int64_t stride = 1;
  split_by<4>(roots, stride, from, to);
  split_by<2>(roots, stride, from, to);
  split_by<3>(roots, stride, from, to);
  split_by<5>(roots, stride, from, to);
  split_by<7>(roots, stride, from, to);
  for (std::size_t radix = largest_quick_radix + 2; stride < std::ssize(roots); radix += 2) {
    if (roots.size() / stride % radix == 0) split_by(radix, roots, stride, from, to);
  }
  if (from != data) std::copy_n(from, roots.size(), to);
}

void transform_smooth(std::span<const Complex> roots, Complex* data) { split_fully(roots, data); }
void transform_smooth(std::span<const Complex> roots, ComplexLanes* data) {
  pick<split_fully<ComplexLanes>>(best_simd())(roots, data);
}

}  // namespace

Fft::Fft(std::int64_t length, bool is_real) : points_(is_real ? length / 2 : length) {
  if (is_real) splitters_ = roots_of_unity(length, length / 4 + 1);
  std::int64_t size = is_smooth(points_, largest_radix) ? points_ : 2 * points_ - 1;
  while (size != points_ && !is_smooth(size, largest_quick_radix)) ++size;
  roots_ = roots_of_unity(size, size);
  if (size == points_) return;

  filter_.resize(buffer_size());
  Pacer pacer;
  for (std::int64_t k = 0, square = 0; k < points_; square = (square + 2 * k++ + 1) % (2 * points_)) {
    pacer.step();
    chirp_.push_back(root(square, 2 * points_));
    filter_[k] = filter_[(size - k) % size] = chirp_[k].conjugate() * (1 / static_cast<double>(size));
  }
  transform_smooth(roots_, filter_.data());
  filter_.resize(size);
}

template <typename Z>
void Fft::transform(Z* data) const {
  if (chirp_.empty()) return transform_smooth(roots_, data);
  for (std::size_t k = 0; k < roots_.size(); ++k) data[k] = k < chirp_.size() ? data[k] * chirp_[k] : Z();
  transform_smooth(roots_, data);
  // The inverse transform is the forward one between two conjugations.
  for (std::size_t k = 0; k < roots_.size(); ++k) data[k] = (data[k] * filter_[k]).conjugate();
  transform_smooth(roots_, data);
  for (std::size_t k = 0; k < chirp_.size(); ++k) data[k] = data[k].conjugate() * chirp_[k];
}

// The even samples and the odd ones are the two parts of one signal. Their own transforms are the Hermitian
// part of its transform and the rest.

template <typename Z>
void Fft::transform_real(Z* data) const {
  transform(data);
  data[points_] = {data[0].re - data[0].im};
  data[0] = {data[0].re + data[0].im};
  for (std::int64_t k = 1; 2 * k <= points_; ++k) {
    const Z a = data[k] * 0.5, b = data[points_ - k].conjugate() * 0.5;
    const Z even = a + b, odd = (a - b).times_minus_i() * splitters_[k];
    data[k] = even + odd;
    data[points_ - k] = (even - odd).conjugate();
  }
}

template <typename Z>
void Fft::transform_hermitian(Z* data) const {
  data[0] = {data[0].re + data[points_].re, data[0].re - data[points_].re};
  for (std::int64_t k = 1; 2 * k <= points_; ++k) {
    const Z a = data[k], b = data[points_ - k].conjugate();
    const Z even = a + b, odd = (a - b).times_minus_i() * splitters_[k];
    data[k] = even - odd;
    data[points_ - k] = (even + odd).conjugate();
  }
  transform(data);
}

template void Fft::transform(Complex*) const;
template void Fft::transform(ComplexLanes*) const;
template void Fft::transform_real(Complex*) const;
template void Fft::transform_real(ComplexLanes*) const;
template void Fft::transform_hermitian(Complex*) const;
template void Fft::transform_hermitian(ComplexLanes*) const;

}  // namespace tensorkiln::kernels
