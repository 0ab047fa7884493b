#include "kernels/fft.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/rounding.h"
#include "os/cancellation.h"
#include "target/simd.h"
#include "tensorkiln/parallel.h"
#include "tensorkiln/tensor.h"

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

/// Calls the version of `Loop` for this CPU.
template <auto Loop, typename... Args>
void vectorised(Args... args) {
  pick<Loop>(best_simd())(args...);
}

/// For a length with only small prime factors.
class Stockham final : public ComplexFft {
 public:
  explicit Stockham(std::int64_t points) : roots_(roots_of_unity(points, points)) {}

  std::int64_t buffer_size() const override { return 2 * table_size(); }
  std::int64_t table_size() const override { return std::ssize(roots_); }
  void transform(Complex* data) const override { split_fully(roots_, data); }
  void transform(ComplexLanes* data) const override {
    vectorised<split_fully<ComplexLanes>>(std::span(roots_), data);
  }

 private:
  std::vector<Complex> roots_;
};

std::unique_ptr<const ComplexFft> plan(std::int64_t points, bool takes_lanes);

/// Bluestein's algorithm, which makes any length a convolution of a smooth one.
class Bluestein final : public ComplexFft {
 public:
  Bluestein(std::int64_t points, bool takes_lanes) {
    std::int64_t size = 2 * points - 1;
    while (!is_smooth(size, largest_quick_radix)) ++size;
    convolution_ = plan(size, takes_lanes);
    filter_.resize(convolution_->buffer_size());
    Pacer pacer;
    for (std::int64_t k = 0, square = 0; k < points; square = (square + 2 * k++ + 1) % (2 * points)) {
      pacer.step();
      chirp_.push_back(root(square, 2 * points));
      filter_[k] = filter_[(size - k) % size] = chirp_[k].conjugate() * (1 / static_cast<double>(size));
    }
    convolution_->transform(filter_.data());
    filter_.resize(size);
    filter_.shrink_to_fit();
  }

  std::int64_t buffer_size() const override { return convolution_->buffer_size(); }
  std::int64_t table_size() const override {
    return std::ssize(chirp_) + std::ssize(filter_) + convolution_->table_size();
  }
  void transform(Complex* data) const override { convolve(this, data); }
  void transform(ComplexLanes* data) const override { vectorised<convolve<ComplexLanes>>(this, data); }

 private:
  template <typename Z>
  static void convolve(const Bluestein* self, Z* data) {
    const std::span<const Complex> chirp = self->chirp_, filter = self->filter_;
    for (std::size_t k = 0; k < chirp.size(); ++k) data[k] = data[k] * chirp[k];
    std::fill(data + chirp.size(), data + filter.size(), Z());
    self->convolution_->transform(data);
    // The inverse transform is the forward one between two conjugations.
    for (std::size_t k = 0; k < filter.size(); ++k) data[k] = (data[k] * filter[k]).conjugate();
    self->convolution_->transform(data);
    for (std::size_t k = 0; k < chirp.size(); ++k) data[k] = data[k].conjugate() * chirp[k];
  }

  std::unique_ptr<const ComplexFft> convolution_;
  /// exp(-πik²/points), and the transform of what the signal is convolved with.
  std::vector<Complex> chirp_, filter_;
};

/// The four-step algorithm, for one long signal. As a matrix, it has its columns transformed and turned, and
/// then its rows. Those are short enough for a cache, fill the lanes, and are shared among threads.
class FourStep final : public ComplexFft {
 public:
  FourStep(std::int64_t height, std::int64_t width)
      : height_(height),
        width_(width),
        down_(plan(height, true)),
        across_(plan(width, true)),
        coarse_(roots_of_unity(height, height)),
        fine_(width),
        by_lane_(height) {
    for (std::int64_t k = 0; k < width; ++k) fine_[k] = root(k, height * width);
    for (std::int64_t k = 0; k < height; ++k) {
      for (int lane = 0; lane < fft_lanes; ++lane)
        set_lane(by_lane_[k], lane, root(k * lane, height * width));
    }
  }

  std::int64_t buffer_size() const override { return height_ * (2 * width_ + fft_lanes); }
  std::int64_t table_size() const override {
    return down_->table_size() + across_->table_size() + (fft_lanes + 1) * height_ + width_;
  }
  void transform(Complex* data) const override {
    for_each_group<transform_columns>(width_, *down_, data);
    for_each_group<transform_rows>(height_, *across_, data);
  }
  /// It is never planned for lanes.
  void transform(ComplexLanes* /*data*/) const override { TK_ASSERT(false); }

 private:
  static void set_lane(ComplexLanes& lanes, int lane, const Complex& z) {
    lanes.re[lane] = z.re;
    lanes.im[lane] = z.im;
  }

  /// Lines are `apart` from one another. Lanes past the last of `count` repeat it.
  static void load(ComplexLanes& lanes, const Complex* first, std::int64_t apart, std::int64_t count) {
    const auto at = [&](std::int64_t lane) { return first + std::min(lane, count - 1) * apart; };
    using Reals = decltype(lanes.re);
    lanes.re = Reals{at(0)->re, at(1)->re, at(2)->re, at(3)->re};
    lanes.im = Reals{at(0)->im, at(1)->im, at(2)->im, at(3)->im};
  }

  static void store(const ComplexLanes& lanes, Complex* first, std::int64_t count) {
#pragma GCC unroll 4
    for (int lane = 0; lane < fft_lanes; ++lane) {
      if (lane < count) first[lane] = {lanes.re[lane], lanes.im[lane]};
    }
  }

  /// Into the second half of the buffer, where each group of columns stays together.
  static void transform_columns(const FourStep* self, Complex* data, std::int64_t first,
                                ComplexLanes* lines) {
    const std::int64_t height = self->height_, width = self->width_;
    for (std::int64_t k = 0; k < height; ++k) load(lines[k], data + k * width + first, 1, width - first);
    self->down_->transform(lines);
    // k * first is whole * width + rest.
    for (std::int64_t k = 0, whole = 0, rest = 0; k < height; ++k) {
      const ComplexLanes turned = lines[k] * (self->by_lane_[k] * (self->coarse_[whole] * self->fine_[rest]));
      store(turned, data + height * (width + first) + k * fft_lanes, fft_lanes);
      __builtin_prefetch(data + k * width + first + fft_lanes, 0, 2);
      rest += first;
      whole += rest >= width ? 1 : 0;
      rest -= rest >= width ? width : 0;
    }
  }

  /// And back, transposed.
  static void transform_rows(const FourStep* self, Complex* data, std::int64_t first, ComplexLanes* lines) {
    const std::int64_t height = self->height_, width = self->width_;
    for (std::int64_t k = 0; k < width; ++k) {
      const std::int64_t lane = k % fft_lanes;
      load(lines[k], data + height * (width + k - lane) + first * fft_lanes + lane, fft_lanes,
           height - first);
      __builtin_prefetch(data + k * height + first, 1, 2);
    }
    self->across_->transform(lines);
    for (std::int64_t k = 0; k < width; ++k) store(lines[k], data + k * height + first, height - first);
  }

  template <auto Step>
  void for_each_group(std::int64_t count, const ComplexFft& each, Complex* data) const {
    const std::int64_t size = each.buffer_size();
    parallel_for(0, divide_up(count, fft_lanes), 1 + 4096 / size, [&](auto first, auto last) {
      const Tensor lines = empty({size, sizeof(ComplexLanes)}, DType::uint8);
      Pacer pacer;
      for (std::int64_t group = first; group < last; ++group, pacer.step(size))
        vectorised<Step>(this, data, group * fft_lanes, static_cast<ComplexLanes*>(lines.mutable_raw_data()));
    });
  }

  std::int64_t height_, width_;
  std::unique_ptr<const ComplexFft> down_, across_;
  /// Each power of the root is a product of three: at a multiple of the width, below the width, and for a
  /// lane.
  std::vector<Complex> coarse_, fine_;
  std::vector<ComplexLanes> by_lane_;
};

std::unique_ptr<const ComplexFft> plan(std::int64_t points, bool takes_lanes) {
  if (!takes_lanes) {
    for (auto height = static_cast<std::int64_t>(std::sqrt(points)); height / 2 >= fft_lanes; --height) {
      if (points % height == 0) return std::make_unique<FourStep>(height, points / height);
    }
  }
  if (is_smooth(points, largest_radix)) return std::make_unique<Stockham>(points);
  return std::make_unique<Bluestein>(points, takes_lanes);
}

// The even samples and the odd ones are the two parts of one signal. Their own transforms are the Hermitian
// part of its transform and the rest.

template <typename Z>
void separate_parts(Z* data, std::int64_t points, const Complex* splitters) {
  data[points] = {data[0].re - data[0].im};
  data[0] = {data[0].re + data[0].im};
  for (std::int64_t k = 1; 2 * k <= points; ++k) {
    const Z a = data[k] * 0.5, b = data[points - k].conjugate() * 0.5;
    const Z even = a + b, odd = (a - b).times_minus_i() * splitters[k];
    data[k] = even + odd;
    data[points - k] = (even - odd).conjugate();
  }
}

template <typename Z>
void join_parts(Z* data, std::int64_t points, const Complex* splitters) {
  data[0] = {data[0].re + data[points].re, data[0].re - data[points].re};
  for (std::int64_t k = 1; 2 * k <= points; ++k) {
    const Z a = data[k], b = data[points - k].conjugate();
    const Z even = a + b, odd = (a - b).times_minus_i() * splitters[k];
    data[k] = even - odd;
    data[points - k] = (even + odd).conjugate();
  }
}

}  // namespace

Fft::Fft(std::int64_t length, bool is_real, bool takes_lanes)
    : points_(is_real ? length / 2 : length),
      takes_lanes_(takes_lanes),
      complex_(plan(points_, takes_lanes)) {
  if (is_real) splitters_ = roots_of_unity(length, length / 4 + 1);
}

template <typename Z>
void Fft::transform_real(Z* data) const {
  transform(data);
  vectorised<separate_parts<Z>>(data, points_, splitters_.data());
}

template <typename Z>
void Fft::transform_hermitian(Z* data) const {
  vectorised<join_parts<Z>>(data, points_, splitters_.data());
  transform(data);
}

template void Fft::transform_real(Complex*) const;
template void Fft::transform_real(ComplexLanes*) const;
template void Fft::transform_hermitian(Complex*) const;
template void Fft::transform_hermitian(ComplexLanes*) const;

}  // namespace tensorkiln::kernels
