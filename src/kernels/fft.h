// The fast Fourier transform, of any length, in float64.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tensorkiln::kernels {

/// Unlike `std::complex`, its product has no slow path for infinities.
struct Complex {
  double re = 0, im = 0;

  friend Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
  friend Complex operator*(Complex a, double b) { return {a.re * b, a.im * b}; }
  friend Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  Complex conjugate() const { return {re, -im}; }
  Complex times_minus_i() const { return {im, -re}; }
};

/// The tables for one length. Many threads may use one at once.
class Fft {
 public:
  explicit Fft(std::int64_t length);

  std::int64_t length() const { return length_; }
  /// The elements that `transform` needs.
  std::int64_t room() const { return 2 * std::ssize(roots_); }
  /// Replaces the first `length()` elements by their forward transform. The rest are scratch space.
  void transform(std::span<Complex> data) const;

 private:
  void transform_smooth(std::span<Complex> data) const;

  std::int64_t length_;
  /// exp(-2πik/n), for an n with no prime factor above 7: the length, or else that of a convolution.
  std::vector<Complex> roots_;
  /// For Bluestein's algorithm, which makes any other length a convolution: exp(-πik²/length), and the
  /// transform of what the signal is convolved with.
  std::vector<Complex> chirp_, filter_;
};

}  // namespace tensorkiln::kernels
