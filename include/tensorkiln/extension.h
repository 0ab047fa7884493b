// The one header that an extension includes. It brings in no Python, so a build takes about a second and the
// result works with any Python version.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "tensorkiln/check.h"
#include "tensorkiln/custom_op.h"
#include "tensorkiln/dispatch.h"
#include "tensorkiln/parallel.h"
#include "tensorkiln/tensor.h"

/// The version of the binary interface: the classes in this file and in custom_op.h, TensorLayout, and the
/// signatures of what these headers export. A binary built for another version is refused before any of its
/// code runs.
#define TENSORKILN_EXTENSION_VERSION "2"

namespace tensorkiln {

namespace detail {

/// One call of an extension's function, as the host sees it. The function reads its arguments in order,
/// between `enter` and `leave` for those inside a sequence, runs, and writes its result in the same way.
class TENSORKILN_API Call {
 public:
  virtual Tensor read_tensor() = 0;
  virtual void read_number(DType dtype, void* value) = 0;
  virtual DType read_dtype() = 0;
  /// Zero-terminated, and valid until the call ends.
  virtual std::string_view read_text() = 0;
  /// Consumes the next argument only if it is None.
  virtual bool read_none() = 0;
  /// Returns the length, which must be `length` unless that is -1.
  virtual std::int64_t enter(std::int64_t length) = 0;
  virtual void leave() = 0;

  /// Runs `body(context)`, letting the host's other threads go on meanwhile.
  virtual void run(void (*body)(void*), void* context) = 0;

  /// An undefined tensor is None.
  virtual void write_tensor(const Tensor& value) = 0;
  virtual void write_number(DType dtype, const void* value) = 0;
  virtual void write_dtype(DType value) = 0;
  virtual void write_text(std::string_view value) = 0;
  /// Replaces the last `length` values written by a list or a tuple of them.
  virtual void pack(std::int64_t length, bool as_tuple) = 0;

 protected:
  ~Call() = default;
};

class Function {
 public:
  virtual ~Function() = default;
  virtual void operator()(Call& call) = 0;
};

template <typename T, template <typename...> typename Template>
inline constexpr bool is_a = false;
template <typename... Args, template <typename...> typename Template>
inline constexpr bool is_a<Template<Args...>, Template> = true;

template <typename T>
concept Text =
    std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view> || std::is_same_v<T, const char*>;

template <typename T>
T read(Call& call) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return call.read_tensor();
  } else if constexpr (std::is_same_v<T, DType>) {
    return call.read_dtype();
  } else if constexpr (Element<T>) {
    T value;
    call.read_number(dtype_of<T>, &value);
    return value;
  } else if constexpr (std::is_same_v<T, const char*>) {
    return call.read_text().data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
  } else if constexpr (Text<T>) {
    return T(call.read_text());
  } else if constexpr (is_a<T, std::optional>) {
    return call.read_none() ? T() : T(read<typename T::value_type>(call));
  } else if constexpr (is_a<T, std::vector>) {
    T values;
    for (auto left = call.enter(-1); left > 0; --left) values.push_back(read<typename T::value_type>(call));
    call.leave();
    return values;
  } else if constexpr (TupleLike<T>) {
    call.enter(std::tuple_size_v<T>);
    // Braces evaluate from left to right.
    T values = [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return T{read<std::tuple_element_t<Index, T>>(call)...};
    }(std::make_index_sequence<std::tuple_size_v<T>>());
    call.leave();
    return values;
  } else {
    static_assert(
        sizeof(T) == 0,
        "a parameter must be a tk::Tensor, a number, a bool, a string, a tk::DType, or a std::vector, "
        "std::tuple or std::optional of those");
  }
}

template <typename T>
void write(Call& call, const T& value) {
  if constexpr (std::is_same_v<T, Tensor>) {
    call.write_tensor(value);
  } else if constexpr (std::is_same_v<T, DType>) {
    call.write_dtype(value);
  } else if constexpr (Element<T>) {
    call.write_number(dtype_of<T>, &value);
  } else if constexpr (std::is_same_v<T, const char*>) {
    value != nullptr ? call.write_text(value) : call.write_tensor({});
  } else if constexpr (Text<T>) {
    call.write_text(value);
  } else if constexpr (is_a<T, std::optional>) {
    value ? write(call, *value) : call.write_tensor({});
  } else if constexpr (is_a<T, std::vector>) {
    for (const typename T::value_type& item : value) write(call, item);
    call.pack(std::ssize(value), false);
  } else if constexpr (TupleLike<T>) {
    std::apply([&](const auto&... items) { (write(call, items), ...); }, value);
    call.pack(std::tuple_size_v<T>, true);
  } else {
    static_assert(!is_subtensor<T>,
                  "a[i] borrows from a: declare the result as tk::Tensor or a number, not auto");
    static_assert(is_subtensor<T>,
                  "a result must be void, a tk::Tensor, a number, a bool, a string, a tk::DType, or a "
                  "std::vector, std::tuple or std::optional of those");
  }
}

template <typename F, typename Signature = decltype(plain_signature(std::declval<F>()))>
class Bound;

template <typename F, typename Result, typename... Params>
class Bound<F, Result (*)(Params...)> final : public Function {
 public:
  static constexpr int arity = sizeof...(Params);

  explicit Bound(F function) : function_(std::move(function)) {}

  void operator()(Call& call) override {
    std::tuple<std::decay_t<Params>...> arguments{read<std::decay_t<Params>>(call)...};
    const auto invoke = [&]() -> Result {
      return std::apply(
          [&](auto&... values) -> Result { return function_(static_cast<Params&&>(values)...); }, arguments);
    };
    if constexpr (std::is_void_v<Result>) {
      run(call, invoke);
      call.write_tensor({});
    } else {
      std::optional<std::decay_t<Result>> result;
      run(call, [&] { result.emplace(invoke()); });
      write(call, *result);
    }
  }

 private:
  template <typename Body>
  static void run(Call& call, Body body) {
    call.run([](void* context) { (*static_cast<Body*>(context))(); }, &body);
  }

  F function_;
};

}  // namespace detail

/// What an extension offers. TENSORKILN_EXTENSION fills one in.
class TENSORKILN_API Module {
 public:
  /// Adds a function or a lambda. It is called without Python's lock, so calls from several threads overlap.
  template <typename F>
  Module& def(const char* name, F function, const char* doc = "") {
    add(name, doc, detail::Bound<F>::arity, new detail::Bound<F>(std::move(function)));
    return *this;
  }

  /// Defines an operator, for every program compiled afterwards.
  ///
  /// `shape_function` takes the inputs' `TensorDesc`s, one for each parameter or all in a vector or span, and
  /// returns one for the output, or a tuple or vector of them. Their sizes may be names, and arithmetic on
  /// those works. `kernel` takes the input `Tensor`s and then the outputs to fill, in the same ways, or else
  /// returns the outputs. They are contiguous, and valid only during the call, which many threads may make at
  /// once. Either function may also take the operator's `Attributes`.
  template <typename ShapeFunction, typename Kernel>
  Module& def_op(const std::string& domain, const std::string& name, ShapeFunction shape_function,
                 Kernel kernel, int version = 1) {
    using Tensors = std::vector<Tensor>;
    auto* const code = new detail::BoundOperator(
        detail::with_parameter_types<std::vector<TensorDesc>>(std::move(shape_function)),
        detail::with_parameter_types<Tensors, Tensors>(std::move(kernel)));
    detail::define_operator(domain, name, version, code);
    return *this;
  }

 protected:
  ~Module() = default;

 private:
  /// Takes ownership of `function`.
  virtual void add(const char* name, const char* doc, int arity, detail::Function* function) = 0;
};

}  // namespace tensorkiln

/// Begins the one function that says what an extension offers: `TENSORKILN_EXTENSION(m) { m.def("f", f); }`
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TENSORKILN_EXTENSION(module)                                       \
  extern "C" TENSORKILN_API const char tensorkiln_extension_marker[] =     \
      "<tensorkiln extension interface " TENSORKILN_EXTENSION_VERSION ">"; \
  extern "C" TENSORKILN_API void tensorkiln_extension_define([[maybe_unused]] ::tensorkiln::Module& module)
// NOLINTEND(bugprone-macro-parentheses)
