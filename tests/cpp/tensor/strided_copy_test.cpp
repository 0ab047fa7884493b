// Tiled copies of random layouts, against one element at a time. Whole buffers are compared, so a stray write
// shows too.
#include "tensor/strided_copy.h"

#include <gtest/gtest.h>

#include <cstring>
#include <numeric>
#include <vector>

#include "base/dtype.h"
#include "support/random.h"
#include "tensor/scalar_cast.h"
#include "tensor/tensor_impl.h"
#include "tensor/tile_copy.h"

namespace tensorkiln {
namespace {

using Ints = std::vector<std::int64_t>;
using support::Random;

struct Array {
  StridedArray view() { return {bytes.data() + start, strides.data(), dtype}; }

  DType dtype;
  Ints strides;
  std::int64_t start = 0;
  std::vector<std::byte> bytes;
};

/// Axes in any order, some reversed, stepped, padded or broadcast, at any alignment.
Array random_array(const Ints& shape, DType dtype, bool may_broadcast, Random& random) {
  Array array{dtype, Ints(shape.size())};
  Ints order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  for (std::size_t i = 1; i < order.size(); ++i) {
    if (random.one_in(2)) std::swap(order[i], order[random.below(i + 1)]);
  }
  std::int64_t span = 1;
  for (const std::int64_t axis : order) {
    if (may_broadcast && random.one_in(8)) continue;
    span *= random.one_in(8) ? 2 : 1;
    array.strides[axis] = random.one_in(8) ? -span : span;
    if (array.strides[axis] < 0) array.start += (shape[axis] - 1) * span * itemsize(dtype);
    span *= shape[axis] + (random.one_in(8) ? 1 : 0);
  }
  const std::int64_t misalignment = random.between(0, 3);
  array.start += misalignment;
  array.bytes.resize(span * itemsize(dtype) + misalignment);
  // With this bit clear no float is a NaN, whose payload may differ.
  for (std::byte& byte : array.bytes) byte = static_cast<std::byte>(random.bits() & 0xBF);
  return array;
}

void copy_plainly(std::span<const std::int64_t> shape, const StridedArray& target,
                  const StridedArray& source) {
  if (shape.empty()) return cast_element(source.dtype, source.data, target.dtype, target.data);
  const auto at = [](const StridedArray& array, std::int64_t i) {
    return StridedArray{array.data + i * array.strides[0] * itemsize(array.dtype), array.strides + 1,
                        array.dtype};
  };
  for (std::int64_t i = 0; i < shape[0]; ++i) copy_plainly(shape.subspan(1), at(target, i), at(source, i));
}

TEST(StridedCopy, MatchesThePlainLoopOnRandomLayouts) {
  const support::Seeds seeds(600);
  for (std::uint64_t seed = seeds.first; seed < seeds.end; ++seed) {
    Random random(seed);
    Ints shape;
    std::int64_t room = random.one_in(50) ? 200'000 : 6000;
    for (std::int64_t axes = random.between(0, 4); axes > 0; --axes) {
      shape.push_back(std::min<std::int64_t>(room, random.pick({1, 2, 3, 4, 5, 16, 33, 64, 70, 300, 5000})));
      room /= shape.back();
    }
    const auto from = static_cast<DType>(random.below(dtype_count));
    const DType to = random.one_in(2) ? from : static_cast<DType>(random.below(dtype_count));
    Array source = random_array(shape, from, true, random);
    Array actual = random_array(shape, to, false, random);
    Array expected = actual;
    strided_copy(shape, actual.view(), source.view());
    copy_plainly(shape, expected.view(), source.view());
    ASSERT_EQ(std::memcmp(actual.bytes.data(), expected.bytes.data(), actual.bytes.size()), 0)
        << "seed " << seed << ": " << dtype_name(from) << list_text(source.strides) << " to "
        << dtype_name(to) << list_text(actual.strides) << ", shape " << list_text(shape);
  }
}

TEST(StridedCopy, LargeCopiesAreRightAtAnyAlignment) {
  constexpr std::int64_t count = (4 << 20) + 5;
  std::vector<std::uint8_t> source(count);
  std::vector<std::uint64_t> expected(count);
  for (std::int64_t i = 0; i < count; ++i) expected[i] = source[i] = i % 251;
  for (const std::int64_t offset : {64, 24, 3}) {
    const Tensor buffer = zeros({8 * count + 128}, uint8);
    auto* start = buffer.data<std::uint8_t>() + offset;
    from_blob(start, {count}, uint64).copy_from(from_blob(source.data(), {count}, uint8));
    EXPECT_EQ(std::memcmp(start, expected.data(), 8 * count), 0) << offset;
    EXPECT_EQ(start[-1] | start[8 * count], 0);
  }
}

TEST(StridedCopy, TheLastWriteWinsWhereTheTargetRepeats) {
  float target = 0;
  const float source[] = {1, 2, 3};
  from_blob(&target, {3}, {0}, float32).copy_from(from_blob(source, {3}, float32));
  EXPECT_EQ(target, 3);
}

TEST(CopyTile, TransposesChannelsInEveryInstructionSet) {
  for (const Simd simd : {Simd::baseline, best_simd()}) {
    for (const std::int64_t size : {1, 2, 4}) {
      for (const std::int64_t channels : {2, 3, 4}) {
        constexpr std::int64_t count = 70;
        Random random(channels);
        std::vector<std::byte> pixels(count * channels * size), planes(pixels.size()), back(pixels.size());
        for (std::byte& byte : pixels) byte = static_cast<std::byte>(random.bits());
        copy_tile({planes.data(), count, 1}, {pixels.data(), 1, channels}, channels, count, size, simd);
        for (std::int64_t i = 0; i < count * channels; ++i) {
          ASSERT_EQ(
              std::memcmp(&pixels[i * size], &planes[(i % channels * count + i / channels) * size], size), 0);
        }
        copy_tile({back.data(), channels, 1}, {planes.data(), 1, count}, count, channels, size, simd);
        EXPECT_TRUE(back == pixels);
      }
    }
  }
}

}  // namespace
}  // namespace tensorkiln
