// Writing rows at places that are data.
#include <array>
#include <cmath>
#include <complex>
#include <cstring>

#include "base/dtype.h"
#include "kernels/built_in.h"
#include "os/thread_pool.h"

namespace tensorkiln::kernels {
namespace {

/// Data, int64 places, and a row of updates for each place -> the data with each row combined into the row
/// at its place. A thread owns a range of the result and takes the updates in order, so the result does not
/// depend on how many threads there are.
template <typename T, typename Combine>
void scatter(Arguments in, Arguments out, Combine combine) {
  const std::int64_t size = count_of(in[0].shape), count = count_of(in[1].shape);
  const std::int64_t width = count == 0 ? 0 : count_of(in[2].shape) / count;
  const void *const places = in[1].data, *const updates = in[2].data;
  void* const result = out[0].data;
  const auto copy = [=](std::int64_t first, std::int64_t last) {
    std::memcpy(static_cast<char*>(result) + first * sizeof(T),
                static_cast<const char*>(in[0].data) + first * sizeof(T), (last - first) * sizeof(T));
  };
  if (width == 1) {
    // To ask whose an element is would cost more than to write it.
    parallel_for(0, size, 2 * grain_for(1), copy);
    Pacer pacer;
    for (std::int64_t first = 0; first < count; first += grain_for(1), pacer.step(grain_for(1))) {
      for (std::int64_t u = first, last = std::min(first + grain_for(1), count); u < last; ++u) {
        const auto i = load_element<std::int64_t>(places, u);
        if (i >= 0 && i < size)
          store_element<T>(result, combine(load_element<T>(result, i), load_element<T>(updates, u)), i);
      }
    }
    return;
  }
  const std::int64_t grain = std::max(size / get_num_threads() + 1, 2 * grain_for(1));
  // Each range reads all the updates, so unlike `parallel_for`, a thread that works alone takes a single one.
  run_chunks((size + grain - 1) / grain, ThreadLimit::current(), [=](auto first_chunk, auto last_chunk, int) {
    const std::int64_t first = first_chunk * grain, last = std::min(last_chunk * grain, size);
    copy(first, last);
    Pacer pacer;
    for (std::int64_t u = 0; u < count; ++u) {
      pacer.step(width);
      const std::int64_t start = load_element<std::int64_t>(places, u) * width, shift = u * width - start;
      const std::int64_t end = std::min(start + width, last);
      for (std::int64_t i = std::max(start, first); i < end; ++i)
        store_element<T>(result, combine(load_element<T>(result, i), load_element<T>(updates, i + shift)), i);
    }
  });
}

template <std::size_t Bytes>
void replace_bytes(Arguments in, Arguments out) {
  if (itemsize(in[0].dtype) == Bytes) {
    scatter<std::array<char, Bytes>>(in, out, [](auto, auto update) { return update; });
  } else if constexpr (Bytes > 1) {
    replace_bytes<Bytes / 2>(in, out);
  }
}

template <typename Combine>
HostKernel combining(Combine combine) {
  return [combine](Arguments in, Arguments out, const Attributes&) {
    const auto typed = [&]<typename T>(T) { scatter<T>(in, out, combine); };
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

template <typename T>
bool is_nan(T x) {
  return std::is_floating_point_v<T> && std::isnan(x);
}

}  // namespace

void define_scatters(Define define) {
  define("scatter", [](Arguments in, Arguments out, const Attributes&) { replace_bytes<16>(in, out); });
  define("scatter_add", combining([]<typename T>(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }));
  define("scatter_mul", combining([]<typename T>(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }));
  define("scatter_max",
         combining([]<std::totally_ordered T>(T a, T b) { return a < b || is_nan(b) ? b : a; }));
  define("scatter_min",
         combining([]<std::totally_ordered T>(T a, T b) { return b < a || is_nan(b) ? b : a; }));
}

}  // namespace tensorkiln::kernels
