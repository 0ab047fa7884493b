// parallel_for, dispatch and the check macro.
#include <gmock/gmock.h>

#include <algorithm>
#include <complex>
#include <thread>

#include "base/dtype.h"
#include "support/errors.h"
#include "tensorkiln/extension.h"

namespace tensorkiln {
namespace {

using support::Fails;

TEST(ParallelFor, CoversTheRangeOnce) {
  for (const std::int64_t grain : {0L, 1L, 7L, 1000L, INT64_MAX}) {
    std::vector<int> visits(1000);
    parallel_for(-300, 700, grain, [&](std::int64_t first, std::int64_t last) {
      EXPECT_TRUE(last - first >= grain || last == 700);
      for (std::int64_t i = first; i < last; ++i) ++visits[i + 300];
    });
    EXPECT_EQ(std::count(visits.begin(), visits.end(), 1), 1000) << grain;
  }
  parallel_for(5, 5, 1, [](auto, auto) { ADD_FAILURE(); });
  EXPECT_THAT([] { parallel_for(0, 1, -1, [](auto, auto) {}); }, Fails(ErrorKind::value, "grain"));
  EXPECT_THAT([] { parallel_for(INT64_MIN, 1, 1, [](auto, auto) {}); }, Fails(ErrorKind::overflow, "length"));
}

TEST(ParallelFor, NestedCallsRunInline) {
  parallel_for(0, 8, 1, [](auto, auto) {
    const auto outer = std::this_thread::get_id();
    parallel_for(0, 100, 1, [&](auto, auto) { EXPECT_EQ(std::this_thread::get_id(), outer); });
  });
}

TEST(ParallelFor, AnExceptionReachesTheCaller) {
  const auto throw_at_end = [](std::int64_t, std::int64_t last) {
    if (last == 100) throw std::out_of_range("the end");
  };
  EXPECT_THROW(parallel_for(0, 100, 1, throw_at_end), std::out_of_range);
}

TEST(Dispatch, GivesTheTypeOfTheDtype) {
  const auto describe = []<typename T>(T) { return std::pair(dtype_of<T>, std::int64_t{sizeof(T)}); };
  for (int i = 0; i < dtype_count; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (!has_element_type(dtype)) continue;
    const auto found = is_complex(dtype)
                           ? dispatch<std::complex<float>, std::complex<double>>(dtype, describe)
                           : dispatch(dtype, describe);
    EXPECT_EQ(found, std::pair(dtype, itemsize(dtype)));
  }
  const auto unhandled = [&] { dispatch<float, Float16>(int8, describe); };
  EXPECT_THAT(unhandled,
              Fails(ErrorKind::type, "got int8, but the dtypes handled here are float32, float16"));
}

TEST(Check, BuildsItsMessageOnlyOnFailure) {
  const Tensor a = zeros({2, 3});
  TENSORKILN_CHECK(a.ndim() == 2, a.size(9));
  EXPECT_THAT(
      [&] { TENSORKILN_CHECK(a.ndim() == 1, "got ", a.dtype(), a.shape(), ' ', a.device(), 2, 0.5F); },
      Fails(ErrorKind::value, "got float32[2, 3] cpu20.5: `a.ndim() == 1` is false at extension_helpers"));
  EXPECT_THAT([&] { TENSORKILN_CHECK(!a.defined()); }, Fails(ErrorKind::value, "`!a.defined()` is false"));
}

}  // namespace
}  // namespace tensorkiln
