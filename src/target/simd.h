// Run-time choice of instruction set for the precompiled loops.
//
// A loop is plain C++ over a fixed number of elements, which compilers vectorise at -O2 with no remainder
// loop. `pick` compiles it once for the baseline (SSE2, NEON) and once for AVX2. AVX-512 is left out: these
// loops already wait for memory.
#pragma once

#include "os/cpu.h"

namespace tensorkiln {

enum class Simd { baseline, avx2 };

#if defined(__x86_64__)
#define TK_AVX2 [[gnu::target("avx2,f16c"), gnu::flatten]]
#else
#define TK_AVX2
#endif

inline Simd best_simd() { return host_cpu().has(feature::avx2) ? Simd::avx2 : Simd::baseline; }

template <auto Loop>
struct Versions;

template <typename... Args, void (*Loop)(Args...)>
struct Versions<Loop> {
  TK_AVX2 static void avx2(Args... args) { Loop(args...); }
};

/// The version of `Loop` for `simd`.
template <auto Loop>
constexpr decltype(Loop) pick([[maybe_unused]] Simd simd) {
#if defined(__x86_64__)
  if (simd == Simd::avx2) return Versions<Loop>::avx2;
#endif
  return Loop;
}

}  // namespace tensorkiln
