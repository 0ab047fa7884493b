// Fourier transforms along one axis of a tensor.
#include <memory>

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

/// The lines of a tensor whose last axis holds a number's real part and any imaginary one.
template <typename T>
struct Signals : Lines {
  Signals(const Argument& x, std::int64_t axis)
      : Lines(x.shape.first(x.shape.size() - 1), axis), data(x.data), parts(x.shape.back()) {}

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
void transform_lines(const Signals<T>& from, const Signals<T>& to, std::int64_t length, bool inverse) {
  const std::shared_ptr<const Fft> fft = tables_for(length);
  const bool mirrors = to.parts == 1;
  const std::int64_t given = std::min(from.length, mirrors ? length / 2 + 1 : length);
  // The inverse transform is the forward one between two conjugations.
  const auto oriented = [&](Complex z) { return inverse ? z.conjugate() : z; };
  const double scale = inverse ? 1 / static_cast<double>(length) : 1;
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

/// A signal, and the length that it is cut or padded to -> as much of its transform as the output holds. A
/// real output says that the signal is the first half of a symmetric one.
void fourier(Arguments in, Arguments out, const Attributes& attributes) {
  if (count_of(out[0].shape) == 0) return;
  const std::int64_t axis = integer(attributes, "axis");
  dispatch<float, double>(in[0].dtype, [&]<typename T>(T) {
    transform_lines<T>({in[0], axis}, {out[0], axis}, load_element<std::int64_t>(in[1].data),
                       integer(attributes, "inverse") != 0);
  });
}

}  // namespace

void define_fourier(Define define) { define("fourier", fourier); }

}  // namespace tensorkiln::kernels
