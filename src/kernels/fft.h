// The fast Fourier transform, of any length, in float64.
#pragma once

#include <cstdint>
#include <memory>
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

/// A complex transform of one length, by one of several algorithms. Many threads may use one at once.
class ComplexFft {
 public:
  virtual ~ComplexFft() = default;

  /// The elements that a transform needs. Those after its result are scratch space.
  virtual std::int64_t buffer_size() const = 0;
  /// The elements of its tables.
  virtual std::int64_t table_size() const = 0;
  virtual void transform(Complex* data) const = 0;
  virtual void transform(ComplexLanes* data) const = 0;
};

/// The tables for one length. `Z` is `Complex`, or if `takes_lanes()` it may be `ComplexLanes`.
class Fft {
 public:
  /// With `is_real`, the length is even, and the signal or else its transform is real. That halves the work.
  /// Without `takes_lanes`, one long signal fills the lanes by itself.
  Fft(std::int64_t length, bool is_real, bool takes_lanes);

  std::int64_t length() const { return is_real() ? 2 * points_ : points_; }
  bool is_real() const { return !splitters_.empty(); }
  bool takes_lanes() const { return takes_lanes_; }
  std::int64_t buffer_size() const { return complex_->buffer_size(); }
  std::int64_t table_size() const { return complex_->table_size() + std::ssize(splitters_); }

  /// Replaces the first `length()` elements by their forward transform.
  template <typename Z>
  void transform(Z* data) const {
    complex_->transform(data);
  }
  /// From real samples, two to an element, to the first `length() / 2 + 1` terms of their transform.
  template <typename Z>
  void transform_real(Z* data) const;
  /// From that many terms of a Hermitian signal to its forward transform, two samples to an element.
  template <typename Z>
  void transform_hermitian(Z* data) const;

 private:
  std::int64_t points_;  ///< Of the complex transform.
  bool takes_lanes_;
  std::unique_ptr<const ComplexFft> complex_;
  /// For a real signal, exp(-2πik/length) as far as a quarter turn.
  std::vector<Complex> splitters_;
};

}  // namespace tensorkiln::kernels
