// The fast Fourier transform, of any length, in float64.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tensorkiln::kernels {

/// Unlike `std::complex`, its product has no slow path for infinities.
template <typename Real>
struct alignas(sizeof(Real)) ComplexOf {
  Real re{}, im{};

  friend ComplexOf operator+(const ComplexOf& a, const ComplexOf& b) { return {a.re + b.re, a.im + b.im}; }
  friend ComplexOf operator-(const ComplexOf& a, const ComplexOf& b) { return {a.re - b.re, a.im - b.im}; }
  friend ComplexOf operator*(const ComplexOf& a, double b) { return {a.re * b, a.im * b}; }
  template <typename Other>
  ComplexOf operator*(const ComplexOf<Other>& b) const {
    return {re * b.re - im * b.im, re * b.im + im * b.re};
  }
  ComplexOf conjugate() const { return {re, -im}; }
  ComplexOf times_minus_i() const { return {im, -re}; }
};

using Complex = ComplexOf<double>;

/// One number from each of several signals, which are transformed together, and each to the same bits as
/// alone.
inline constexpr int fft_lanes = 4;
using ComplexLanes = ComplexOf<double __attribute__((vector_size(fft_lanes * sizeof(double))))>;

/// The tables for one length. Many threads may use one at once. `Z` is `Complex` or `ComplexLanes`.
class Fft {
 public:
  /// With `is_real`, the length is even, and the signal or else its transform is real. That halves the work.
  Fft(std::int64_t length, bool is_real);

  std::int64_t length() const { return is_real() ? 2 * points_ : points_; }
  bool is_real() const { return !splitters_.empty(); }
  /// The elements that a transform needs. Those after its result are scratch space.
  std::int64_t buffer_size() const { return 2 * std::ssize(roots_); }

  /// Replaces the first `length()` elements by their forward transform.
  template <typename Z>
  void transform(Z* data) const;
  /// From real samples, two to an element, to the first `length() / 2 + 1` terms of their transform.
  template <typename Z>
  void transform_real(Z* data) const;
  /// From that many terms of a Hermitian signal to its forward transform, two samples to an element.
  template <typename Z>
  void transform_hermitian(Z* data) const;

 private:
  std::int64_t points_;  ///< Of the complex transform.
  /// exp(-2πik/n), for an n with only small prime factors: the points, or else the length of a convolution.
  std::vector<Complex> roots_;
  /// For Bluestein's algorithm, which makes any other length a convolution: exp(-πik²/points), and the
  /// transform of what the signal is convolved with.
  std::vector<Complex> chirp_, filter_;
  /// For a real signal, exp(-2πik/length) as far as a quarter turn.
  std::vector<Complex> splitters_;
};

}  // namespace tensorkiln::kernels
