#include "kernels/fft.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/cancellation.h"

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

bool is_smooth(std::int64_t n) {
  for (const int prime : {2, 3, 5, 7}) {
    while (n % prime == 0) n /= prime;
  }
  return n == 1;
}

template <std::size_t Radix>
using Points = std::array<Complex, Radix>;

/// The transform of a few points, given the roots of that order.
template <std::size_t Radix>
Points<Radix> butterfly(const Points<Radix>& x, const Points<Radix>& roots) {
  if constexpr (Radix == 2) {
    return {x[0] + x[1], x[0] - x[1]};
  } else if constexpr (Radix == 4) {
    const Complex a = x[0] + x[2], b = x[0] - x[2], c = x[1] + x[3], d = (x[1] - x[3]).times_minus_i();
    return {a + c, b + d, a - c, b - d};
  } else {
    // Points j and Radix - j have conjugate roots, so their sum meets only cosines and their difference
    // sines.
    Points<Radix> y = {x[0]};
#pragma GCC unroll 4
    for (std::size_t k = 1; k <= Radix / 2; ++k) {
      Complex even = x[0], odd;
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
template <std::size_t Radix>
void split_by(std::span<const Complex> roots, std::int64_t& stride, Complex*& from, Complex*& to) {
  const std::int64_t part = std::ssize(roots) / Radix;
  Pacer pacer;
  for (; std::ssize(roots) / stride % Radix == 0; stride *= Radix, std::swap(from, to)) {
    pacer.step(part);
    Points<Radix> unit, x, twiddles;
    for (std::size_t k = 0; k < Radix; ++k) unit[k] = roots[k * part];
    for (std::int64_t start = 0; start < part; start += stride) {
      for (std::size_t k = 1; k < Radix; ++k) twiddles[k] = roots[k * start];
      for (std::int64_t i = 0; i < stride; ++i) {
        for (std::size_t k = 0; k < Radix; ++k) x[k] = from[start + i + k * part];
        const Points<Radix> y = butterfly(x, unit);
        Complex* const target = to + start * Radix + i;
        target[0] = y[0];
        for (std::size_t k = 1; k < Radix; ++k) target[k * stride] = y[k] * twiddles[k];
      }
    }
  }
}

}  // namespace

Fft::Fft(std::int64_t length) : length_(length) {
  std::int64_t size = is_smooth(length) ? length : 2 * length - 1;
  while (!is_smooth(size)) ++size;
  roots_.resize(size);
  Pacer pacer;
  for (std::int64_t k = 0; k < size; ++k, pacer.step())
    roots_[k] = 2 * k <= size ? root(k, size) : roots_[size - k].conjugate();
  if (size == length) return;

  filter_.resize(room());
  for (std::int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
    pacer.step();
    chirp_.push_back(root(square, 2 * length));
    filter_[k] = filter_[(size - k) % size] = chirp_[k].conjugate() * (1 / static_cast<double>(size));
  }
  transform_smooth(filter_);
  filter_.resize(size);
}

void Fft::transform_smooth(std::span<Complex> data) const {
  Complex *from = data.data(), *to = from + roots_.size();
  std::int64_t stride = 1;
  split_by<4>(roots_, stride, from, to);
  split_by<2>(roots_, stride, from, to);
  split_by<3>(roots_, stride, from, to);
  split_by<5>(roots_, stride, from, to);
  split_by<7>(roots_, stride, from, to);
  if (from != data.data()) std::copy_n(from, roots_.size(), to);
}

void Fft::transform(std::span<Complex> data) const {
  if (chirp_.empty()) return transform_smooth(data);
  for (std::size_t k = 0; k < roots_.size(); ++k)
    data[k] = k < chirp_.size() ? data[k] * chirp_[k] : Complex();
  transform_smooth(data);
  // The inverse transform is the forward one between two conjugations.
  for (std::size_t k = 0; k < roots_.size(); ++k) data[k] = (data[k] * filter_[k]).conjugate();
  transform_smooth(data);
  for (std::size_t k = 0; k < chirp_.size(); ++k) data[k] = data[k].conjugate() * chirp_[k];
}

}  // namespace tensorkiln::kernels
