// The vectorised casts, in every instruction set, against the scalar definition.
#include <gtest/gtest.h>

#include <cmath>
#include <complex>
#include <vector>

#include "base/dtype.h"
#include "base/unaligned.h"
#include "support/errors.h"
#include "support/random.h"
#include "tensor/scalar_cast.h"
#include "tensor/vector_cast.h"
#include "tensorkiln/element.h"

namespace tensorkiln {
namespace {

using support::Fails;
using Bytes = std::vector<std::byte>;

template <typename To, typename From>
To cast(From value) {
  To result;
  cast_element(dtype_of<From>, &value, dtype_of<To>, &result);
  return result;
}

/// Every value of a one-byte type, and a sample of wider ones: random bits, and the neighbours of values that
/// have few bits set, where ties and limits lie.
Bytes samples(DType dtype) {
  const std::int64_t size = itemsize(dtype) / (is_complex(dtype) ? 2 : 1);
  const DType part = !is_complex(dtype) ? dtype : size == 4 ? float32 : float64;
  support::Random random(static_cast<int>(dtype));
  Bytes bytes;
  const auto add = [&](std::uint64_t bits) {
    bytes.resize(bytes.size() + size);
    std::memcpy(&bytes[bytes.size() - size], &bits, size);
  };
  for (int i = 0; i < 256; ++i) add(size == 1 ? i : random.bits());
  for (int exponent = -136; size > 1 && exponent <= 128; ++exponent) {
    if (is_integer(dtype) && (exponent < 0 || exponent > 64)) continue;
    if (exponent > 66 ? exponent < 126 : exponent < -27 && exponent > -124) continue;
    for (const int extra : {64, 1, 3, 4, 8, 11, 24}) {
      const double value = std::ldexp(1 + std::ldexp(random.one_in(2) ? 1 : 3, -extra), exponent);
      for (const double signed_value : {value, -value}) {
        std::uint64_t bits = 0;
        cast_element(float64, &signed_value, part, &bits);
        for (const std::uint64_t near : {bits - 1, bits, bits + 1}) add(near);
      }
    }
  }
  for (const double special : {0.0, -0.0, HUGE_VAL, -HUGE_VAL, std::nan(""), 464.0, 61440.0, 65520.0}) {
    std::uint64_t bits = 0;
    cast_element(float64, &special, part, &bits);
    for (const std::uint64_t near : {bits, bits + 1, bits - 1, bits}) add(near);
  }
  return bytes;
}

bool same_but_for_nan_payloads(DType dtype, const std::byte* a, const std::byte* b) {
  if (std::memcmp(a, b, itemsize(dtype)) == 0) return true;
  if (is_complex(dtype)) {
    const DType part = dtype == complex64 ? float32 : float64;
    return same_but_for_nan_payloads(part, a, b) &&
           same_but_for_nan_payloads(part, a + itemsize(part), b + itemsize(part));
  }
  double x = 0, y = 0;
  cast_element(dtype, a, float64, &x);
  cast_element(dtype, b, float64, &y);
  return std::isnan(x) && std::isnan(y) && std::signbit(x) == std::signbit(y);
}

void expect_matches_definition(DType from, DType to, const Bytes& source) {
  const std::int64_t count = std::ssize(source) / itemsize(from), size = itemsize(to);
  Bytes expected(count * size), actual(count * size);
  for (std::int64_t i = 0; i < count; ++i)
    cast_element(from, &source[i * itemsize(from)], to, &expected[i * size]);
  for (const Simd simd : {Simd::baseline, best_simd()}) {
    VectorCast(from, to, simd)(actual.data(), source.data(), count);
    for (std::int64_t i = 0; i < count; ++i) {
      ASSERT_TRUE(same_but_for_nan_payloads(to, &actual[i * size], &expected[i * size]))
          << dtype_name(from) << " to " << dtype_name(to) << ", sample " << i << ", ISA "
          << static_cast<int>(simd);
    }
  }
}

TEST(VectorCast, MatchesTheDefinitionForEveryPair) {
  for (int from = 0; from < dtype_count; ++from) {
    const Bytes source = samples(static_cast<DType>(from));
    for (int to = 0; to < dtype_count; ++to) {
      expect_matches_definition(static_cast<DType>(from), static_cast<DType>(to), source);
    }
  }
}

TEST(VectorCast, MatchesTheDefinitionForEveryHalfValue) {
  Bytes source(2 << 16);
  for (int i = 0; i < 1 << 16; ++i) store_element(source.data(), static_cast<std::uint16_t>(i), i);
  for (const DType to : {float32, bfloat16, float8_e4m3fn, float8_e5m2}) {
    expect_matches_definition(float16, to, source);
  }
  expect_matches_definition(bfloat16, float16, source);
}

TEST(VectorCast, WritesNothingPastAnyLength) {
  const std::vector<double> source(300, 1.0);
  for (const int count : {0, 1, 31, 32, 33, 255, 256, 257, 300}) {
    std::vector<Float16> target(302, 7);
    VectorCast(float64, float16)(reinterpret_cast<std::byte*>(&target[1]),
                                 reinterpret_cast<const std::byte*>(source.data()), count);
    for (int i = 0; i < 302; ++i) ASSERT_EQ(target[i], i >= 1 && i <= count ? 1 : 7) << count << " " << i;
  }
}

TEST(ScalarCast, FollowsTheRules) {
  EXPECT_EQ(cast<std::int8_t>(-1.9), -1);
  EXPECT_EQ(cast<std::uint8_t>(-1.9), 0);
  EXPECT_EQ(cast<std::int32_t>(3e9F), INT32_MAX);
  EXPECT_EQ(cast<std::int64_t>(NAN), 0);
  EXPECT_EQ(cast<std::uint64_t>(HUGE_VAL), UINT64_MAX);
  EXPECT_EQ(cast<std::uint8_t>(-1), 255);
  EXPECT_FALSE(cast<bool>(std::complex<float>(0, 1)));
  EXPECT_TRUE(cast<bool>(NAN));
  EXPECT_EQ(cast<Float8E4M3FN>(464.0), 448);
  EXPECT_TRUE(std::isnan(static_cast<float>(cast<Float8E4M3FN>(465.0))));
  // Through float32 or float64, each of these would first become a tie, and then round down.
  EXPECT_EQ(cast<BFloat16>(1 + 0x1p-8 + 0x1p-40), 1 + 0x1p-7);
  EXPECT_EQ(cast<BFloat16>((1LL << 62) + (1LL << 54) + 1), 0x1p62 + 0x1p55);
}

TEST(ScalarCast, CheckedRefusesWhatDoesNotFit) {
  const auto checked = [](auto value, DType to) {
    return [=] {
      std::byte result[16];
      cast_element_checked(dtype_of<decltype(value)>, &value, to, result);
    };
  };
  EXPECT_NO_THROW(checked(255.9, uint8)());
  EXPECT_NO_THROW(checked(HUGE_VAL, float16)());
  EXPECT_THAT(checked(256, uint8), Fails(ErrorKind::overflow, "the value 256 does not fit in uint8"));
  EXPECT_THAT(checked(-1, uint64), Fails(ErrorKind::overflow, "-1"));
  EXPECT_THAT(checked(0x1p63, int64), Fails(ErrorKind::overflow, "int64"));
  EXPECT_THAT(checked(1e39, float32), Fails(ErrorKind::overflow, "1e+39"));
  EXPECT_THAT(checked(HUGE_VAL, float8_e4m3fn), Fails(ErrorKind::overflow, "inf"));
  EXPECT_THAT(checked(NAN, int32), Fails(ErrorKind::value, "nan"));
  EXPECT_THAT(checked(std::complex<double>(1, 2), float64), Fails(ErrorKind::type, "(1+2j)"));
}

}  // namespace
}  // namespace tensorkiln
