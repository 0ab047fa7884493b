// A loop for each pair of dtypes would be slow to build and no faster to run. Most pairs go
// through float32 or float64 instead, a few blocks at a time, wherever one of the two steps is exact.
#include "tensor/vector_cast.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>
#include <vector>

#include "base/dtype.h"
#include "base/unaligned.h"
#include "tensor/scalar_cast.h"
#include "tensorkiln/dispatch.h"
#include "tensorkiln/element.h"

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

namespace tensorkiln {
namespace {

std::uint32_t key_of(std::uint8_t byte) { return byte; }

/// The number rounded to odd as a bfloat16, whose 8 bits are enough to decide how it rounds to these dtypes.
std::uint32_t key_of(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return bits >> 16 | ((bits & 0xFFFF) != 0 ? 1 : 0);
}

std::uint32_t key_of(double value) {
  const float single = detail::round_to_odd(value);
  return key_of(single) | (single == 0 && value != 0 ? 1 : 0);
}

template <typename To, typename From>
void look_up(std::byte* target, const std::byte* source, std::int64_t count, const std::byte* table) {
  for (std::int64_t i = 0; i < count; ++i)
    store_element(target, load_element<To>(table, key_of(load_element<From>(source, i))), i);
}

/// The cast of every value of `keys`. It is made at its first use, with no lock that a fork could leave held.
const std::byte* table_of(DType keys, DType to) {
  using Table = std::vector<std::byte>;
  static std::atomic<const Table*> tables[dtype_count][dtype_count];
  std::atomic<const Table*>& slot = tables[static_cast<int>(keys)][static_cast<int>(to)];
  if (slot.load() == nullptr) {
    const std::uint32_t count = 1U << (8 * itemsize(keys));
    auto* table = new Table(count * itemsize(to));
    for (std::uint32_t key = 0; key < count; ++key)
      cast_element(keys, &key, to, &(*table)[key * itemsize(to)]);
    if (const Table* none = nullptr; !slot.compare_exchange_strong(none, table)) delete table;
  }
  return slot.load()->data();
}

constexpr int block = 32;  // One AVX2 vector of the narrowest type.
using Kernel = VectorCast::Kernel;

/// `saturate`, without branches.
template <typename To, typename From>
To saturate_lanes(From value) {
  using Limits = std::numeric_limits<To>;
  constexpr bool max_is_exact = Limits::digits <= std::numeric_limits<From>::digits;
  constexpr auto low = static_cast<From>(Limits::min());
  constexpr auto limit = static_cast<From>(Limits::max());
  constexpr From high = max_is_exact ? limit : limit * (1 - std::numeric_limits<From>::epsilon() / 2);
  const auto mask = [](bool condition) { return static_cast<To>(-static_cast<To>(condition)); };

  From clamped = value > low ? value : low;
  clamped = clamped < high ? clamped : high;
  const auto result = static_cast<To>(static_cast<To>(clamped) & mask(!__builtin_isnan(value)));
  return max_is_exact ? result : static_cast<To>(result | (Limits::max() & mask(value >= limit)));
}

template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    // No vector instruction converts to 64-bit integers, and scalar code is quicker with branches.
    return sizeof(To) == 8 ? saturate<To>(value) : saturate_lanes<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

/// A stored bool is true unless it is zero, whatever its other bits.
template <typename To>
To from_bool(std::uint8_t value) {
  return static_cast<To>(std::min<std::uint8_t>(value, 1));
}

template <typename To, typename From, To (*Convert)(From) = convert<To, From>>
[[gnu::flatten]] void cast_loop(std::byte* __restrict target, const std::byte* __restrict source,
                                std::int64_t blocks) {
  for (; blocks > 0; --blocks, source += block * sizeof(From), target += block * sizeof(To)) {
    for (int i = 0; i < block; ++i) store_element(target, Convert(load_element<From>(source, i)), i);
  }
}

template <typename To, typename From>
void cast_both_parts(std::byte* target, const std::byte* source, std::int64_t blocks) {
  cast_loop<To, From>(target, source, 2 * blocks);
}

#if defined(__x86_64__)
TK_AVX2 void narrow_with_f16c(std::byte* target, const std::byte* source, std::int64_t blocks) {
  for (std::int64_t i = 0; i < blocks * (block / 8); ++i) {
    const __m256 singles = _mm256_loadu_ps(reinterpret_cast<const float*>(source + 32 * i));
    _mm_storeu_si128(reinterpret_cast<__m128i_u*>(target + 16 * i),
                     _mm256_cvtps_ph(singles, _MM_FROUND_TO_NEAREST_INT));
  }
}

TK_AVX2 void widen_with_f16c(std::byte* target, const std::byte* source, std::int64_t blocks) {
  for (std::int64_t i = 0; i < blocks * (block / 8); ++i) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(source + 16 * i));
    _mm256_storeu_ps(reinterpret_cast<float*>(target + 32 * i), _mm256_cvtph_ps(halves));
  }
}
#else
void narrow_with_neon(std::byte* target, const std::byte* source, std::int64_t blocks) {
  for (std::int64_t i = 0; i < blocks * (block / 4); ++i)
    store_element(target, vcvt_f16_f32(load_element<float32x4_t>(source, i)), i);
}

void widen_with_neon(std::byte* target, const std::byte* source, std::int64_t blocks) {
  for (std::int64_t i = 0; i < blocks * (block / 4); ++i)
    store_element(target, vcvt_f32_f16(load_element<float16x4_t>(source, i)), i);
}
#endif

template <typename From, typename To>
Kernel real_kernel(Simd simd) {
  constexpr bool from_integer = std::is_integral_v<From>;
  constexpr bool narrow_target = is_narrow_float(dtype_of<To>);
  if constexpr (std::is_same_v<From, To>) {
    return nullptr;
  } else if constexpr (std::is_same_v<From, bool>) {
    if constexpr (std::is_same_v<To, float>) return pick<cast_loop<To, std::uint8_t, from_bool<To>>>(simd);
  } else if constexpr (from_integer && is_integer(dtype_of<To>)) {
    // Signs matter only to the source, and only when widening.
    using Source = std::conditional_t<(sizeof(From) < sizeof(To)), From, std::make_unsigned_t<From>>;
    if constexpr (sizeof(From) != sizeof(To)) return pick<cast_loop<std::make_unsigned_t<To>, Source>>(simd);
  } else if constexpr (from_integer && std::is_same_v<To, bool>) {
    return pick<cast_loop<bool, std::make_unsigned_t<From>>>(simd);
  } else if constexpr (std::is_same_v<From, float> || std::is_same_v<To, float> ||
                       (std::is_same_v<From, double> && !narrow_target) ||
                       (std::is_same_v<To, double> && sizeof(From) >= 4)) {
    return pick<cast_loop<To, From>>(simd);
  }
  return nullptr;
}

/// The one loop that does the cast, or null.
Kernel direct_kernel(DType from, DType to, Simd simd) {
  const auto is = [&](DType source, DType target) { return from == source && to == target; };
#if defined(__x86_64__)
  if (simd == Simd::avx2 && is(float32, float16)) return narrow_with_f16c;
  if (simd == Simd::avx2 && is(float16, float32)) return widen_with_f16c;
#else
  if (is(float32, float16)) return narrow_with_neon;
  if (is(float16, float32)) return widen_with_neon;
#endif
  if (is(complex64, complex128)) return cast_both_parts<double, float>;
  if (is(complex128, complex64)) return cast_both_parts<float, double>;
  // The real part is the low half of the bits.
  static_assert(std::endian::native == std::endian::little);
  if (is(complex64, float32)) return pick<cast_loop<std::uint32_t, std::uint64_t>>(simd);
  if (is(float32, complex64)) return pick<cast_loop<std::uint64_t, std::uint32_t>>(simd);
  if (is(complex128, float64)) return cast_loop<std::uint64_t, __uint128_t>;
  if (is(float64, complex128)) return cast_loop<__uint128_t, std::uint64_t>;
  if (is_complex(from) || is_complex(to)) return nullptr;
  return dispatch(from, [&]<typename From>(From) {
    return dispatch(to, [&]<typename To>(To) { return real_kernel<From, To>(simd); });
  });
}

/// To a float32 that rounds to the same narrow float as the original does.
Kernel odd_kernel(DType from, Simd simd) {
  return dispatch<std::int32_t, std::uint32_t, std::int64_t, std::uint64_t, double>(
      from,
      [&]<typename From>(From) { return pick<cast_loop<float, From, detail::round_to_odd<From>>>(simd); });
}

}  // namespace

TableCast::TableCast(DType from, DType to)
    : loop_(from == float64   ? look_up<std::uint8_t, double>
            : from == float32 ? look_up<std::uint8_t, float>
            : to == float32   ? look_up<float, std::uint8_t>
                              : look_up<std::uint8_t, std::uint8_t>),
      table_(table_of(itemsize(from) == 1 ? from : bfloat16, to)) {}

VectorCast::VectorCast(DType from, DType to, Simd simd)
    : source_size_(itemsize(from)), target_size_(itemsize(to)) {
  if (from == to) return;
  if (!has_element_type(from)) {
    steps_[step_count_++].table = TableCast(from, arithmetic_type(from));
    from = arithmetic_type(from);
  }
  if (has_element_type(to)) {
    add_kernels(from, to, simd);
    return;
  }
  // An integer wraps by its low byte. Anything else needs a float that rounds as the original does.
  const DType key = is_integer(from) && is_integer(to)      ? uint8
                    : from == float64 || from == complex128 ? float64
                                                            : float32;
  if (key == float32 && is_integer(from) && itemsize(from) > 2) {
    steps_[step_count_++].kernel = odd_kernel(from, simd);
  } else {
    add_kernels(from, key, simd);
  }
  steps_[step_count_++].table = TableCast(key, to);
}

void VectorCast::add_kernels(DType from, DType to, Simd simd) {
  if (from == to || (is_integer(from) && is_integer(to) && itemsize(from) == itemsize(to))) return;
  const auto add = [&](Kernel kernel) { steps_[step_count_++].kernel = kernel; };
  const auto step_to = [&](DType next) {
    if (from != next) add(direct_kernel(from, next, simd));
    from = next;
  };
  if (direct_kernel(from, to, simd) == nullptr) {
    if (is_complex(from)) step_to(from == complex64 ? float32 : float64);
    const DType real = to == complex64 ? float32 : to == complex128 ? float64 : to;
    if (from != real && direct_kernel(from, real, simd) == nullptr) {
      // A type of one or two bytes is exact in float32. From a wider one, only narrow floats are left.
      add(itemsize(from) <= 2 ? direct_kernel(from, float32, simd) : odd_kernel(from, simd));
      from = float32;
    }
    step_to(real);
  }
  step_to(to);
}

void VectorCast::cast_blocks(std::byte* target, const std::byte* source, std::int64_t blocks) const {
  if (step_count_ == 1 && steps_[0].kernel != nullptr) return steps_[0].kernel(target, source, blocks);
  constexpr std::int64_t batch = 8;
  alignas(64) std::byte between[2][batch * block * sizeof(double)];
  for (std::int64_t done = 0; done < blocks; done += batch) {
    const std::byte* input = source + done * block * source_size_;
    for (int step = 0; step < step_count_; ++step) {
      std::byte* output = step + 1 == step_count_ ? target + done * block * target_size_ : between[step % 2];
      const std::int64_t count = std::min(batch, blocks - done);
      if (steps_[step].kernel != nullptr) {
        steps_[step].kernel(output, input, count);
      } else {
        steps_[step].table(output, input, count * block);
      }
      input = output;
    }
  }
}

void VectorCast::operator()(std::byte* target, const std::byte* source, std::int64_t count) const {
  if (step_count_ == 0) {
    std::memcpy(target, source, count * source_size_);
  } else if (count >= block) {
    cast_blocks(target, source, count / block);
    // The last elements are done as a whole block, which repeats some.
    const std::int64_t last = count - block;
    if (count % block != 0) cast_blocks(target + last * target_size_, source + last * source_size_, 1);
  } else {
    alignas(64) std::byte input[2 * sizeof(double) * block] = {}, output[sizeof input];
    std::memcpy(input, source, count * source_size_);
    cast_blocks(output, input, 1);
    std::memcpy(target, output, count * target_size_);
  }
}

}  // namespace tensorkiln
