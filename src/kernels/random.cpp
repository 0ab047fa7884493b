// Random numbers, in float64. With a seed, a program's first run gets those of NumPy's `RandomState`, which
// ONNX's reference implementation uses. Without one, every call is seeded by the system.
#include <cmath>
#include <map>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "base/error.h"
#include "kernels/built_in.h"
#include "kernels/generators.h"

namespace tensorkiln::kernels {

/// By the node's name, which the copies of a loop's body share, and its seed.
struct Generators::Engines : std::map<std::pair<std::string_view, std::uint32_t>, std::mt19937> {};

namespace {

thread_local std::uint64_t run_number = 0;
thread_local const Generators::Use* current_use = nullptr;

std::mt19937 seeded_engine(std::uint32_t seed) {
  if (run_number == 0) return std::mt19937(seed);
  std::seed_seq mixed{seed, static_cast<std::uint32_t>(run_number),
                      static_cast<std::uint32_t>(run_number >> 32)};
  return std::mt19937(mixed);
}

class Stream {
 public:
  explicit Stream(const Attributes& attributes) : engine_(find_engine(attributes)) {}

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
  std::mt19937& find_engine(const Attributes& attributes) {
    if (!attributes.contains("seed")) {
      thread_local std::random_device system;
      std::seed_seq seed{system(), system(), system()};
      return own_.emplace(seed);
    }
    const auto seed = static_cast<std::uint32_t>(integer(attributes, "seed"));
    if (current_use == nullptr) return own_.emplace(seeded_engine(seed));
    auto& engines = current_use->generators.engines;
    if (!engines) engines = std::make_shared<Generators::Engines>();
    const auto key = std::pair(current_use->node, seed);
    if (!engines->contains(key)) engines->emplace(key, seeded_engine(seed));
    return engines->at(key);
  }

  std::optional<std::mt19937> own_;
  std::mt19937& engine_;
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

RunNumber::RunNumber(std::uint64_t number) : outer_(std::exchange(run_number, number)) {}
RunNumber::~RunNumber() { run_number = outer_; }

Generators::Use::Use(Generators& all, std::string_view name)
    : generators(all), node(name), outer_(std::exchange(current_use, this)) {}
Generators::Use::~Use() { current_use = outer_; }

void define_random(Define define) {
  define("random_classes", random_classes);
  define("random_normal", random_normal);
  define("random_uniform", random_uniform);
}

}  // namespace tensorkiln::kernels
