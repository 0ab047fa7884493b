#pragma once

#include "tensorkiln/element.h"
#include "tensorkiln/error.h"

namespace tensorkiln {

namespace detail {

[[noreturn]] TENSORKILN_API void throw_unhandled_dtype(DType dtype, const DType* handled, int count);

template <typename First, typename... Rest, typename F>
decltype(auto) call_with_type(DType dtype, F& function) {
  if constexpr (sizeof...(Rest) != 0) {
    if (dtype != dtype_of<First>) return call_with_type<Rest...>(dtype, function);
  }
  return function(First{});
}

}  // namespace detail

/// Calls `function(T{})` for the one of `Types` that has this dtype, and returns its result, whose type must
/// not depend on `T`. Throws if there is none. With no `Types`, every real dtype that has a C++ type
/// is handled.
///
///     tk::dispatch<float, double>(a.dtype(), [&]<typename T>(T) { scale(a.data<T>(), a.numel()); });
template <Element... Types, typename F>
decltype(auto) dispatch(DType dtype, F&& function) {
  if constexpr (sizeof...(Types) == 0) {
    return dispatch<bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t,
                    std::uint32_t, std::uint64_t, Float16, BFloat16, float, double, Float8E4M3FN, Float8E5M2>(
        dtype, function);
  } else {
    static constexpr DType handled[] = {dtype_of<Types>...};
    if (((dtype != dtype_of<Types>) && ...)) detail::throw_unhandled_dtype(dtype, handled, sizeof...(Types));
    return detail::call_with_type<Types...>(dtype, function);
  }
}

}  // namespace tensorkiln
