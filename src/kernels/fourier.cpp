// Fourier transforms along one axis of a tensor.
#include <cmath>
#include <memory>

#include "core/dtype.h"
#include "kernels/built_in.h"
#include "kernels/fft.h"

namespace tensorkiln::kernels {
namespace {

/// Making the tables takes longer than one transform, and a model seldom has more than one length.
std::shared_ptr<const Fft> tables_for(std::int64_t length) {
  constexpr std::int64_t longest_kept = 1 << 18;
  thread_local std::shared_ptr<const Fft> kept;
  if (kept && kept->length() == length) return kept;
  auto tables = std::make_shared<const Fft>(length);
  if (length <= longest_kept) kept = tables;
  return tables;
}

/// The lines of a tensor whose elements have a real part, and with two `parts` an imaginary one.
template <typename T>
struct Signals : Lines {
  Signals(void* data, std::span<const std::int64_t> shape, std::int64_t parts, std::int64_t axis)
      : Lines(shape, axis), data(data), parts(parts) {}

  Complex load(std::int64_t at) const {
    return {load_element<T>(data, at * parts), parts == 2 ? load_element<T>(data, at * 2 + 1) : 0};
  }
  void store(std::int64_t at, Complex value) const {
    store_element(data, static_cast<T>(value.re), at * parts);
    if (parts == 2) store_element(data, static_cast<T>(value.im), at * 2 + 1);
  }

  void* data;
  std::int64_t parts;
};

template <typename T>
void transform_lines(const Signals<T>& from, const Signals<T>& to, std::int64_t length, bool inverse,
                     double normalization) {
  const std::shared_ptr<const Fft> fft = tables_for(length);
  const bool mirrors = to.parts == 1;
  const std::int64_t given = std::min(from.length, mirrors ? length / 2 + 1 : length);
  // The inverse transform is the forward one between two conjugations.
  const auto oriented = [&](Complex z) { return inverse ? z.conjugate() : z; };
  const double scale = 1 / std::pow(static_cast<double>(length), normalization);
  parallel_for(0, to.count, grain_for(16 * length), [&](auto first, auto last) {
    std::vector<Complex> data(fft->room());
    for (std::int64_t line = first; line < last; ++line) {
      const std::int64_t source = from.start(line), target = to.start(line);
      for (std::int64_t k = 0; k < given; ++k) data[k] = oriented(from.load(source + k * from.stride));
      std::fill(data.begin() + given, data.begin() + length, Complex());
      for (std::int64_t k = 1; mirrors && 2 * k < length; ++k) data[length - k] = data[k].conjugate();
      fft->transform(data);
      for (std::int64_t k = 0; k < to.length; ++k)
        to.store(target + k * to.stride, oriented(data[k]) * scale);
    }
  });
}

/// A signal, and the length that it is cut or padded to -> as much of its transform as the output holds,
/// divided by the length to the power `normalization`. A real output says that the signal is the first half
/// of a Hermitian one.
void fft(Arguments in, Arguments out, const Attributes& attributes) {
  if (count_of(out[0].shape) == 0) return;
  const bool is_single = in[0].dtype == DType::float32 || in[0].dtype == DType::complex64;
  dispatch<float, double>(is_single ? DType::float32 : DType::float64, [&]<typename T>(T) {
    const auto signals = [&](const Argument& x) {
      return Signals<T>(x.data, x.shape, is_complex(x.dtype) ? 2 : 1, integer(attributes, "axis"));
    };
    transform_lines(signals(in[0]), signals(out[0]), load_element<std::int64_t>(in[1].data),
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
      return Signals<T>(x.data, x.shape.first(x.shape.size() - 1), x.shape.back(),
                        integer(attributes, "axis"));
    };
    transform_lines(signals(in[0]), signals(out[0]), load_element<std::int64_t>(in[1].data), inverse,
                    inverse ? 1 : 0);
  });
}

}  // namespace

void define_fourier(Define define) {
  define("fft", fft);
  define("fourier", fourier);
}

}  // namespace tensorkiln::kernels
