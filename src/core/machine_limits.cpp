// This file alone is compiled with -ffp-contract=fast.
#include "core/machine_limits.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "core/thread_pool.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln {
namespace {

volatile float seed = 0.5F;
thread_local volatile float sink;

/// The chains fill most of the registers, to hide a latency of 4 or 5 cycles on every port.
template <typename Vector, int chains>
[[gnu::always_inline]] inline double multiply_and_add() {
  constexpr int steps = 200'000, lanes = sizeof(Vector) / sizeof(float);
  const Vector scale = Vector{} + seed, shift = Vector{} + seed;
  Vector sums[chains], total{};
#pragma GCC unroll 24
  for (int i = 0; i < chains; ++i) sums[i] = Vector{} + seed;
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (int i = 0; i < chains; ++i) sums[i] = sums[i] * scale + shift;
  }
#pragma GCC unroll 24
  for (int i = 0; i < chains; ++i) total += sums[i];
  for (int lane = 0; lane < lanes; ++lane) sink = total[lane];
  return 2.0 * lanes * chains * steps;
}

using Vector4 [[gnu::vector_size(16)]] = float;

#if defined(__x86_64__)
using Vector8 [[gnu::vector_size(32)]] = float;
using Vector16 [[gnu::vector_size(64)]] = float;
[[gnu::target("avx2,fma")]] double with_avx2() { return multiply_and_add<Vector8, 12>(); }
[[gnu::target("avx512f")]] double with_avx512() { return multiply_and_add<Vector16, 24>(); }

/// Returns the number of operations.
double do_arithmetic() {
  if (__builtin_cpu_supports("avx512f")) return with_avx512();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2();
  return multiply_and_add<Vector4, 12>();
}
#else
double do_arithmetic() { return multiply_and_add<Vector4, 24>(); }
#endif

/// A value from each cache line. Several streams at once keep more lines in flight than one does.
void read_lines(const float* data, std::int64_t count, int streams) {
  constexpr int line = 16;
  const std::int64_t length = count / streams;
  std::uint32_t total = 0;
  for (std::int64_t i = 0; i < length; i += line) {
    for (int stream = 0; stream < streams; ++stream) {
      std::uint32_t bits = 0;
      std::memcpy(&bits, data + stream * length + i, sizeof bits);
      total += bits;
    }
  }
  sink = static_cast<float>(total);
}

double least_seconds(int trials, std::int64_t chunks, FunctionRef<void(std::int64_t)> action) {
  std::chrono::duration<double> least = std::chrono::hours(1);
  for (int trial = 0; trial < trials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    run_chunks(chunks, max_threads, [&](std::int64_t first, std::int64_t last, int) {
      for (std::int64_t chunk = first; chunk < last; ++chunk) action(chunk);
    });
    least = std::min<std::chrono::duration<double>>(least, std::chrono::steady_clock::now() - start);
  }
  return least.count();
}

}  // namespace

double measure_fma_peak() {
  const int chunks = 4 * get_num_threads();
  return do_arithmetic() * chunks / least_seconds(200, chunks, [](std::int64_t) { do_arithmetic(); });
}

double measure_read_bandwidth() {
  constexpr std::int64_t chunks = 256, count = 512 << 10;
  const Tensor memory = ones({chunks, count});
  const auto* const data = memory.data<float>();
  double best = 0;
  for (const int streams : {1, 2, 4, 8}) {
    const double seconds = least_seconds(
        5, chunks, [&](std::int64_t chunk) { read_lines(data + chunk * count, count, streams); });
    best = std::max(best, static_cast<double>(memory.nbytes()) / seconds);
  }
  return best;
}

}  // namespace tensorkiln
