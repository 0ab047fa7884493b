// Taking apart the signatures of an extension's functions. Nothing here is for users to name.
#pragma once

#include <utility>

namespace tensorkiln::detail {

template <typename T>
concept TupleLike = requires { std::tuple_size<T>::value; };

/// Never defined. Its return type is the plain function type with the signature of a function or a lambda.
template <typename Result, typename... Params>
auto plain_signature(Result (*)(Params...)) -> Result (*)(Params...);
template <typename Result, typename Class, typename... Params>
auto plain_signature(Result (Class::*)(Params...) const) -> Result (*)(Params...);
template <typename Result, typename Class, typename... Params>
auto plain_signature(Result (Class::*)(Params...)) -> Result (*)(Params...);
template <typename F>
auto plain_signature(const F&) -> decltype(plain_signature(&F::operator()));

}  // namespace tensorkiln::detail
