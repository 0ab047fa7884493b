// Run-time choice of instruction set for the precompiled loops.
//
// A loop is plain C++ over a fixed number of elements, which compilers vectorise at -O2 with no remainder
// loop. `pick` compiles it once for the baseline (SSE2, NEON) and once for AVX2. AVX-512 is left out: these
// loops already wait for memory.
#pragma once

#include "target/cpu.h"

namespace tensorkiln {

enum class Isa { baseline, avx2 };

#if defined(__x86_64__)
#define TK_AVX2 [[gnu::target("avx2,f16c"), gnu::flatten]]
#else
#define TK_AVX2
#endif

inline Isa best_isa() { return host_cpu().x86_level >= 3 ? Isa::avx2 : Isa::baseline; }

template <auto Loop>
struct Versions;

template <typename... Args, void (*Loop)(Args...)>
struct Versions<Loop> {
  TK_AVX2 static void avx2(Args... args) { Loop(args...); }
};

/// The version of `Loop` for `isa`.
template <auto Loop>
constexpr decltype(Loop) pick([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::avx2) return Versions<Loop>::avx2;
#endif
  return Loop;
}

}  // namespace tensorkiln
