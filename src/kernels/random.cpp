// Random numbers, in float64. With a seed they are those of NumPy's `RandomState`, which ONNX's reference
// implementation uses, and every call gives the same. Without one, every call is seeded by the system.
#include <cmath>
#include <random>
#include <vector>

#include "core/error.h"
#include "kernels/built_in.h"

namespace tensorkiln::kernels {
namespace {

class Stream {
 public:
  explicit Stream(const Attributes& attributes) : engine_(make_engine(attributes)) {}

  /// 53 bits, in [0, 1).
  double uniform() {
    pacer_.step();
    const std::uint64_t high = engine_() >> 5, low = engine_() >> 6;
    return static_cast<double>(high << 26 | low) * 0x1p-53;
  }

  /// Two independent standard normals, by Marsaglia's polar method.
  std::pair<double, double> normals() {
    while (true) {
      const double x = 2 * uniform() - 1, y = 2 * uniform() - 1, square = x * x + y * y;
      if (square >= 1 || square == 0) continue;
      const double factor = std::sqrt(-2 * std::log(square) / square);
      return {y * factor, x * factor};
    }
  }

 private:
  static std::mt19937 make_engine(const Attributes& attributes) {
    if (attributes.contains("seed"))
      return std::mt19937(static_cast<std::uint32_t>(integer(attributes, "seed")));
    thread_local std::random_device system;
    std::seed_seq seed{system(), system(), system()};
    return std::mt19937(seed);
  }

  std::mt19937 engine_;
  Pacer pacer_;
};

void random_uniform(Arguments, Arguments out, const Attributes& attributes) {
  Stream stream(attributes);
  const std::int64_t count = count_of(out[0].shape);
  for (std::int64_t i = 0; i < count; ++i) store_element(out[0].data, stream.uniform(), i);
}

void random_normal(Arguments, Arguments out, const Attributes& attributes) {
  Stream stream(attributes);
  const std::int64_t count = count_of(out[0].shape);
  for (std::int64_t i = 0; i < count; i += 2) {
    const auto [first, second] = stream.normals();
    store_element(out[0].data, first, i);
    if (i + 1 < count) store_element(out[0].data, second, i + 1);
  }
}

/// Float64 weights [rows, classes] -> int64 [rows, samples], each class drawn in proportion to its weight.
void random_classes(Arguments in, Arguments out, const Attributes& attributes) {
  Stream stream(attributes);
  const std::int64_t classes = in[0].shape[1], samples = out[0].shape[1];
  std::vector<double> bounds(classes);
  for (std::int64_t row = 0; row < in[0].shape[0]; ++row) {
    double total = 0;
    for (std::int64_t i = 0; i < classes; ++i)
      bounds[i] = total += load_element<double>(in[0].data, row * classes + i);
    if (!(total > 0)) fail(ErrorKind::value, "row {} has a NaN, or no class that can be drawn", row);
    for (std::int64_t i = 0; i < samples; ++i) {
      const double draw = std::min(stream.uniform() * total, std::nextafter(total, 0.0));
      store_element<std::int64_t>(out[0].data, std::ranges::upper_bound(bounds, draw) - bounds.begin(),
                                  row * samples + i);
    }
  }
}

}  // namespace

void define_random(Define define) {
  define("random_classes", random_classes);
  define("random_normal", random_normal);
  define("random_uniform", random_uniform);
}

}  // namespace tensorkiln::kernels
