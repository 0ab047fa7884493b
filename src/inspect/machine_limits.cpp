#include "inspect/machine_limits.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>

#include "os/cpu.h"
#include "os/thread_pool.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln {
namespace {

thread_local volatile std::uint32_t sink;

constexpr std::int64_t steps = 200'000;

// The loops are assembly, so that they are the same in every build. Each has enough independent chains to
// hide a latency of 4 or 5 cycles on every port. Each returns the number of operations.
// clang-format off
#if defined(__x86_64__)

#define TK_REPEAT(chain, finish)                                                                         \
  asm volatile(".irp i,0,1,2,3,4,5,6,7,8,9,10,11,12\n pxor %%xmm\\i, %%xmm\\i\n .endr\n"                 \
               "1:\n .irp i,0,1,2,3,4,5,6,7,8,9,10,11\n" chain "\n .endr\n dec %0\n jnz 1b\n" finish     \
               : "+r"(left) : : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",    \
                 "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13")

double do_arithmetic() {
  std::int64_t left = steps;
  int lanes = 4;
  if (host_cpu().has(feature::avx512)) {
    lanes = 16;
    TK_REPEAT("vfmadd231ps %%zmm12, %%zmm12, %%zmm\\i", "vzeroupper");
  } else if (host_cpu().has(feature::avx2)) {
    lanes = 8;
    TK_REPEAT("vfmadd231ps %%ymm12, %%ymm12, %%ymm\\i", "vzeroupper");
  } else {
    TK_REPEAT("mulps %%xmm12, %%xmm\\i\n addps %%xmm12, %%xmm\\i", "");
  }
  return 2.0 * lanes * 12 * steps;
}

double do_dot_products() {
  std::int64_t left = steps;
  int products = 8;
  if (host_cpu().has(feature::avx512 | feature::avx512_vnni)) {
    products = 64;
    TK_REPEAT("vpdpbusd %%zmm12, %%zmm12, %%zmm\\i", "vzeroupper");
  } else if (host_cpu().has(feature::avx512)) {
    products = 64;
    TK_REPEAT("vpmaddubsw %%zmm12, %%zmm12, %%zmm13\n vpmaddwd %%zmm12, %%zmm13, %%zmm13\n"
              "vpaddd %%zmm13, %%zmm\\i, %%zmm\\i", "vzeroupper");
  } else if (host_cpu().has(feature::avx2 | feature::avx_vnni)) {
    products = 32;
    TK_REPEAT("%{vex%} vpdpbusd %%ymm12, %%ymm12, %%ymm\\i", "vzeroupper");
  } else if (host_cpu().has(feature::avx2)) {
    products = 32;
    TK_REPEAT("vpmaddubsw %%ymm12, %%ymm12, %%ymm13\n vpmaddwd %%ymm12, %%ymm13, %%ymm13\n"
              "vpaddd %%ymm13, %%ymm\\i, %%ymm\\i", "vzeroupper");
  } else {
    TK_REPEAT("movdqa %%xmm12, %%xmm13\n pmaddwd %%xmm12, %%xmm13\n paddd %%xmm13, %%xmm\\i", "");
  }
  return 2.0 * products * 12 * steps;
}

#else

#define TK_REPEAT(chain)                                                                                 \
  asm volatile(".irp i,0,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n movi v\\i\\().4s, #0\n .endr\n" \
               "1:\n .irp i,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"                           \
               chain "\n .endr\n subs %0, %0, #1\n b.ne 1b"                                              \
               : "+r"(left) : : "cc", "v0", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", \
                 "v25", "v26", "v27", "v28", "v29", "v30", "v31")

double do_arithmetic() {
  std::int64_t left = steps;
  TK_REPEAT("fmla v\\i\\().4s, v0.4s, v0.4s");
  return 2.0 * 4 * 16 * steps;
}

double do_dot_products() {
  std::int64_t left = steps;
  if (!host_cpu().has(feature::dotprod)) {
    TK_REPEAT("mla v\\i\\().4s, v0.4s, v0.4s");
    return 2.0 * 4 * 16 * steps;
  }
  // `sdot v\i.4s, v0.16b, v0.16b`, which an assembler for plain NEON would refuse.
  TK_REPEAT(".inst 0x4e809400 + \\i");
  return 2.0 * 16 * 16 * steps;
}

#endif
// clang-format on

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
  sink = total;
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

double measure_peak(double (*loop)()) {
  const int chunks = 4 * get_num_threads();
  return loop() * chunks / least_seconds(200, chunks, [&](std::int64_t) { loop(); });
}

}  // namespace

double measure_fma_peak() { return measure_peak(do_arithmetic); }
double measure_integer_peak() { return measure_peak(do_dot_products); }

double measure_read_bandwidth() {
  constexpr std::int64_t chunks = 256, count = 512 << 10;
  const Tensor memory = empty({chunks, count});
  auto* const data = memory.data<float>();
  // Lines that are all alike were read up to half as fast again on Zen 5, which no model's weights are.
  std::ranges::generate_n(data, memory.numel(), [state = 1U]() mutable {
    return std::bit_cast<float>(state = state * 1664525 + 1013904223);
  });
  double best = 0;
  for (const int streams : {1, 2, 4, 8}) {
    const double seconds = least_seconds(
        5, chunks, [&](std::int64_t chunk) { read_lines(data + chunk * count, count, streams); });
    best = std::max(best, static_cast<double>(memory.nbytes()) / seconds);
  }
  return best;
}

}  // namespace tensorkiln
