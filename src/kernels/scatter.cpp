// Writing rows at places that are data.
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <cstring>

#include "base/dtype.h"
#include "base/rounding.h"
#include "kernels/built_in.h"
#include "os/thread_pool.h"

namespace tensorkiln::kernels {
namespace {

constexpr auto replacing = [](auto, auto update) { return update; };

/// One scatter of a batch.
template <typename T, typename Combine>
struct Scatter {
  const char *data, *places, *updates;
  char* result;
  std::int64_t size, count, width;
  Combine combine;

  void copy(std::int64_t first, std::int64_t last) const {
    std::memcpy(result + first * sizeof(T), data + first * sizeof(T), (last - first) * sizeof(T));
  }

  /// Applies, in order, what falls in that range of the result.
  void apply(std::int64_t first, std::int64_t last) const {
    const Scatter own = *this;  // Stores could otherwise change its members, for all the compiler knows.
    Pacer pacer;
    const std::int64_t stretch = grain_for(width);
    for (std::int64_t begin = 0; begin < count; begin += stretch, pacer.step(stretch * width)) {
      const std::int64_t end = std::min(begin + stretch, count);
      for (std::int64_t u = begin; own.width == 1 && u < end; ++u) {
        if (const auto i = load_element<std::int64_t>(own.places, u); i >= first && i < last)
          own.update(i, u);
      }
      for (std::int64_t u = begin; own.width != 1 && u < end; ++u) {
        const std::int64_t start = load_element<std::int64_t>(own.places, u) * own.width;
        const std::int64_t low = std::max(start, first), high = std::min(start + own.width, last);
        if (low < high) own.update_run(low, low - start + u * own.width, high - low);
      }
    }
  }

  void update_run(std::int64_t i, std::int64_t u, std::int64_t length) const {
    if constexpr (std::is_same_v<const Combine, decltype(replacing)>) {
      std::memcpy(result + i * sizeof(T), updates + u * sizeof(T), length * sizeof(T));
    } else {
      const Scatter own = *this;
#pragma omp simd
      for (std::int64_t k = 0; k < length; ++k) own.update(i + k, u + k);
    }
  }

  void update(std::int64_t i, std::int64_t u) const {
    store_element<T>(result, combine(load_element<T>(result, i), load_element<T>(updates, u)), i);
  }
};

/// Data, int64 places, and a row of updates for each place -> the data with each row combined into the row
/// at its place. The first `batch` axes of all three are separate scatters, along which the places may be
/// broadcast. A thread owns a range of the result and takes the updates in order, so the result does not
/// depend on how many threads there are.
template <typename T, typename Combine>
void scatter(Arguments in, Arguments out, const Attributes& attributes, Combine combine) {
  const std::size_t batch = attributes.contains("batch") ? integer(attributes, "batch") : 0;
  const std::int64_t scatters = count_of(in[0].shape.first(batch)),
                     size = count_of(in[0].shape.subspan(batch)),
                     count = count_of(in[1].shape.subspan(batch)),
                     width = count == 0 ? 0 : count_of(in[2].shape.subspan(batch)) / count;
  const auto nth = [&](std::int64_t n) {
    std::int64_t places = 0, stride = count;
    for (std::int64_t axis = static_cast<std::int64_t>(batch) - 1, rest = n; axis >= 0; --axis) {
      places += rest % in[0].shape[axis] % in[1].shape[axis] * stride;
      rest /= in[0].shape[axis];
      stride *= in[1].shape[axis];
    }
    return Scatter<T, Combine>{static_cast<const char*>(in[0].data) + n * size * sizeof(T),
                               static_cast<const char*>(in[1].data) + places * sizeof(std::int64_t),
                               static_cast<const char*>(in[2].data) + n * count * width * sizeof(T),
                               static_cast<char*>(out[0].data) + n * size * sizeof(T),
                               size,
                               count,
                               width,
                               combine};
  };
  if (scatters != 1) {
    return parallel_for(0, scatters, grain_for(size + count * width), [&](auto first, auto last) {
      for (std::int64_t n = first; n < last; ++n) {
        const auto one = nth(n);
        one.copy(0, size);
        one.apply(0, size);
      }
    });
  }
  const auto only = nth(0);
  if (width == 1) {
    // To ask whose an element is would cost more than to write it.
    parallel_for(0, size, 2 * grain_for(1), [&](auto first, auto last) { only.copy(first, last); });
    return only.apply(0, size);
  }
  const std::int64_t grain = std::max(size / get_num_threads() + 1, 2 * grain_for(1));
  // Each range reads all the updates, so unlike `parallel_for`, a thread that works alone takes a single one.
  run_chunks(divide_up(size, grain), ThreadLimit::current(), [&](auto first_chunk, auto last_chunk, int) {
    const std::int64_t first = first_chunk * grain, last = std::min(last_chunk * grain, size);
    only.copy(first, last);
    only.apply(first, last);
  });
}

template <std::size_t Bytes>
void replace_bytes(Arguments in, Arguments out, const Attributes& attributes) {
  if (itemsize(in[0].dtype) == Bytes) {
    scatter<std::array<char, Bytes>>(in, out, attributes, replacing);
  } else if constexpr (Bytes > 1) {
    replace_bytes<Bytes / 2>(in, out, attributes);
  }
}

template <typename Combine>
HostKernel combining(Combine combine) {
  return [combine](Arguments in, Arguments out, const Attributes& attributes) {
    const auto typed = [&]<typename T>(T) { scatter<T>(in, out, attributes, combine); };
    if constexpr (std::is_invocable_v<Combine, std::complex<float>, std::complex<float>>) {
      if (is_complex(in[0].dtype))
        return dispatch<std::complex<float>, std::complex<double>>(in[0].dtype, typed);
    }
    dispatch_number(in[0].dtype, typed);
  };
}

/// A type in which arithmetic on `T` wraps.
template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

/// `b` if it wins or is NaN, and otherwise `a`. A branch on that would be mispredicted.
template <typename T>
T winner(T a, T b, bool b_wins) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  if constexpr (std::is_floating_point_v<T>) {
    const Bits mask = -(static_cast<Bits>(b_wins) | static_cast<Bits>(std::isnan(b)));
    return std::bit_cast<T>((std::bit_cast<Bits>(b) & mask) | (std::bit_cast<Bits>(a) & ~mask));
  } else {
    return b_wins ? b : a;
  }
}

}  // namespace

void define_scatters(Define define) {
  define("scatter", replace_bytes<16>);
  define("scatter_add", combining([]<typename T>(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }));
  define("scatter_mul", combining([]<typename T>(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }));
  define("scatter_max", combining([]<std::totally_ordered T>(T a, T b) { return winner(a, b, a < b); }));
  define("scatter_min", combining([]<std::totally_ordered T>(T a, T b) { return winner(a, b, b < a); }));
}

}  // namespace tensorkiln::kernels
