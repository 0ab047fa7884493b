// Fourier transforms along one axis of a tensor.
#include <array>
#include <cmath>
#include <memory>

#include "base/dtype.h"
#include "kernels/built_in.h"
#include "kernels/fft.h"

namespace tensorkiln::kernels {
namespace {

/// Making the tables takes longer than one transform, and a program seldom has more than a few lengths.
std::shared_ptr<const Fft> tables_for(std::int64_t length, bool is_real, bool takes_lanes) {
  constexpr std::int64_t largest_kept = 3 << 19;
  thread_local std::array<std::shared_ptr<const Fft>, 4> kept;
  for (const auto& tables : kept) {
    if (tables && tables->length() == length && tables->is_real() == is_real &&
        tables->takes_lanes() == takes_lanes)
      return tables;
  }
  auto tables = std::make_shared<const Fft>(length, is_real, takes_lanes);
  if (tables->table_size() <= largest_kept) {
    std::shift_right(kept.begin(), kept.end(), 1);
    kept[0] = tables;
  }
  return tables;
}

/// The lines of a tensor whose elements have a real part, and with two `parts` an imaginary one.
struct Signals : Lines {
  Signals(void* data, std::span<const std::int64_t> shape, std::int64_t parts, std::int64_t axis)
      : Lines(shape, axis), data(data), parts(parts) {}

  void* data;
  std::int64_t parts;
};

/// Transforms as many neighbouring lines at once as `Z` has lanes. `T` is the type of a part in memory.
template <typename T, typename Z>
class Transformer {
 public:
  static constexpr int lanes = std::is_same_v<Z, Complex> ? 1 : fft_lanes;

  Transformer(const Fft& fft, bool inverse, double scale)
      : fft_(fft),
        sign_(inverse ? -1 : 1),
        scale_(scale),
        memory_(empty({fft.buffer_size(), sizeof(Z)}, DType::uint8)) {}

  /// The inverse transform is the forward one between two conjugations.
  void run(const Signals& from, const Signals& to, std::int64_t line) const {
    auto* const data = static_cast<Z*>(memory_.mutable_raw_data());
    // Real samples go two to an element, so they are the parts in order.
    auto* const samples = reinterpret_cast<Real*>(data);
    const std::int64_t length = fft_.length(), half = length / 2 + 1;
    const bool mirrors = to.parts == 1;
    const std::int64_t wanted = mirrors ? half : length, given = std::min(from.length, wanted);
    const Rows source(from, line), target(to, line);

    if (fft_.is_real() && !mirrors) {
      for (std::int64_t k = 0; k < given; ++k) source.load(k, 0, samples[k]);
      std::fill(samples + given, samples + length, Real{});
      fft_.transform_real(data);
      for (std::int64_t k = half; k < to.length; ++k) data[k] = data[length - k].conjugate();
    } else {
      for (std::int64_t k = 0; k < given; ++k) {
        Z z;
        source.load(k, 0, z.re);
        if (from.parts == 2) source.load(k, 1, z.im);
        data[k] = {z.re, z.im * sign_};
      }
      std::fill(data + given, data + wanted, Z());
      if (fft_.is_real()) {
        fft_.transform_hermitian(data);
        for (std::int64_t k = 0; k < to.length; ++k) target.store(k, 0, samples[k] * scale_);
        return;
      }
      if (mirrors) data[0].im = Real{};
      for (std::int64_t k = wanted; k < length; ++k) data[k] = data[length - k].conjugate();
      fft_.transform(data);
    }
    for (std::int64_t k = 0; k < to.length; ++k) {
      target.store(k, 0, data[k].re * scale_);
      if (!mirrors) target.store(k, 1, data[k].im * (sign_ * scale_));
    }
  }

 private:
  using Real = decltype(Z::re);

  /// A line for each lane.
  struct Rows {
    Rows(const Signals& x, std::int64_t line) : data(x.data), step(x.stride * x.parts) {
      for (int lane = 0; lane < lanes; ++lane) starts[lane] = x.start(line + lane) * x.parts;
    }

    void load(std::int64_t k, int part, Real& value) const {
      [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
        value = Real{load_element<T>(data, starts[Lane] + k * step + part)...};
      }(std::make_integer_sequence<int, lanes>());
    }
    void store(std::int64_t k, int part, const Real& value) const {
#pragma GCC unroll 4
      for (int lane = 0; lane < lanes; ++lane)
        store_element(data, static_cast<T>(load_element<double>(&value, lane)),
                      starts[lane] + k * step + part);
    }

    void* data;
    std::int64_t step;
    std::array<std::int64_t, lanes> starts;
  };

  const Fft& fft_;
  double sign_, scale_;
  Tensor memory_;
};

template <typename T>
void transform_lines(const Signals& from, const Signals& to, std::int64_t length, bool inverse,
                     double normalization) {
  // Longer lines would not fit in a cache together, and shorter ones are not worth cutting up.
  const bool takes_lanes = length <= (to.count < fft_lanes ? 1 << 12 : 1 << 16);
  const std::shared_ptr<const Fft> fft =
      tables_for(length, length % 2 == 0 && std::min(from.parts, to.parts) == 1, takes_lanes);
  const double scale = 1 / std::pow(static_cast<double>(length), normalization);
  const auto transform = [&]<typename Z>(const Z&, std::int64_t begin, std::int64_t end) {
    constexpr int lanes = Transformer<T, Z>::lanes;
    parallel_for(begin / lanes, end / lanes, grain_for(16 * length), [&](auto first, auto last) {
      const Transformer<T, Z> transformer(*fft, inverse, scale);
      Pacer pacer;
      for (std::int64_t group = first; group < last; ++group, pacer.step(length))
        transformer.run(from, to, group * lanes);
    });
  };
  const std::int64_t together = takes_lanes ? to.count / fft_lanes * fft_lanes : 0;
  transform(ComplexLanes(), 0, together);
  transform(Complex(), together, to.count);
}

/// A signal, and the length that it is cut or padded to -> as much of its transform as the output holds,
/// divided by the length to the power `normalization`. A real output says that the signal is the first half
/// of a Hermitian one.
void fft(Arguments in, Arguments out, const Attributes& attributes) {
  if (count_of(out[0].shape) == 0) return;
  const bool is_single = in[0].dtype == DType::float32 || in[0].dtype == DType::complex64;
  dispatch<float, double>(is_single ? DType::float32 : DType::float64, [&]<typename T>(T) {
    const auto signals = [&](const Argument& x) {
      return Signals(x.data, x.shape, is_complex(x.dtype) ? 2 : 1, integer(attributes, "axis"));
    };
    transform_lines<T>(signals(in[0]), signals(out[0]), load_element<std::int64_t>(in[1].data),
                       integer(attributes, "inverse") != 0,
                       required_attribute<double>(attributes, "normalization"));
  });
}

/// The same as ONNX has it: the last axis holds the parts of a number, and the inverse is divided by the
/// length.
void fourier(Arguments in, Arguments out, const Attributes& attributes) {
  if (count_of(out[0].shape) == 0) return;
  const bool inverse = integer(attributes, "inverse") != 0;
  dispatch<float, double>(in[0].dtype, [&]<typename T>(T) {
    const auto signals = [&](const Argument& x) {
      return Signals(x.data, x.shape.first(x.shape.size() - 1), x.shape.back(), integer(attributes, "axis"));
    };
    transform_lines<T>(signals(in[0]), signals(out[0]), load_element<std::int64_t>(in[1].data), inverse,
                       inverse ? 1 : 0);
  });
}

}  // namespace

void define_fourier(Define define) {
  define("fft", fft);
  define("fourier", fourier);
}

}  // namespace tensorkiln::kernels
