// Operators written in C++. An extension defines them with `Module::def_op`.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "tensorkiln/attribute.h"
#include "tensorkiln/signature.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln {

/// Loads an extension's binary for the rest of the process, and defines its operators. It needs neither
/// Python nor the compiler.
TENSORKILN_API void load_extension(const std::string& path);

namespace detail {

/// The tensors, or their descriptions, that a user's function is called with.
template <typename Item>
struct Operands {
  std::vector<Item> inputs, outputs;
  const Attributes& attributes;
};

/// A shape function and a kernel, as the host sees them.
class OperatorCode {
 public:
  struct Form {
    int inputs;  ///< -1 for any number.
    int outputs;
    bool has_attributes;
  };

  virtual ~OperatorCode() = default;
  virtual Form form() const = 0;
  virtual void infer(Operands<TensorDesc>& operands) = 0;
  /// Fills the outputs, or replaces them by tensors that hold the results.
  virtual void run(Operands<Tensor>& operands) = 0;
};

/// Takes ownership of `code`.
TENSORKILN_API void define_operator(const std::string& domain, const std::string& name, int version,
                                    OperatorCode* code);
[[noreturn]] TENSORKILN_API void throw_unfit_parameters(std::size_t inputs, std::size_t outputs);

/// Supplies the arguments of a user's function in order. A parameter takes one item, the attributes, or a
/// list of all the inputs or all the outputs.
template <typename Item>
class ArgumentUnpacker {
 public:
  /// The parameters must cover this many `outputs`.
  ArgumentUnpacker(Operands<Item>& operands, std::size_t outputs) : operands_(operands), outputs_(outputs) {}

  template <typename Parameter>
  auto& next() {
    auto& [inputs, outputs, attributes] = operands_;
    if constexpr (std::is_same_v<Parameter, Attributes>) {
      return attributes;
    } else if constexpr (std::is_same_v<Parameter, Item>) {
      const std::size_t at = deal(dealt_, 1);
      return at < inputs.size() ? inputs[at] : outputs[at - inputs.size()];
    } else {
      static_assert(
          std::is_convertible_v<std::vector<Item>&, Parameter>,
          "a shape function takes tk::TensorDescs and a kernel tk::Tensors, one for each parameter or "
          "in a std::vector or std::span, and either may take tk::Attributes");
      const bool is_first = !std::exchange(gave_list_, true) && dealt_ == 0;
      deal(is_first ? 0 : inputs.size(), is_first ? inputs.size() : outputs.size());
      return is_first ? inputs : outputs;
    }
  }

  void finish() { deal(operands_.inputs.size() + outputs_, 0); }

 private:
  std::size_t deal(std::size_t first, std::size_t count) {
    if (first != dealt_ || first + count > operands_.inputs.size() + outputs_)
      throw_unfit_parameters(operands_.inputs.size(), outputs_);
    return std::exchange(dealt_, first + count);
  }

  Operands<Item>& operands_;
  std::size_t outputs_, dealt_ = 0;
  bool gave_list_ = false;
};

template <typename Item, typename F, typename Signature = decltype(plain_signature(std::declval<F>()))>
struct OperandFunction;

template <typename Item, typename F, typename Result, typename... Params>
struct OperandFunction<Item, F, Result (*)(Params...)> {
  template <typename T>
  static constexpr int count = (int{std::is_same_v<std::decay_t<Params>, T>} + ... + 0);
  static constexpr int inputs = count<Item> + count<Attributes> == sizeof...(Params) ? count<Item> : -1;
  static constexpr int results = [] {
    if constexpr (TupleLike<Result>) return static_cast<int>(std::tuple_size_v<Result>);
    return std::is_void_v<Result> ? 0 : std::is_convertible_v<Result, Item> ? 1 : -1;
  }();

  void operator()(Operands<Item>& operands) {
    ArgumentUnpacker<Item> unpacker(operands, results == 0 ? operands.outputs.size() : 0);
    // Braces evaluate from left to right.
    const std::tuple<decltype(unpacker.template next<std::decay_t<Params>>())...> arguments{
        unpacker.template next<std::decay_t<Params>>()...};
    unpacker.finish();
    if constexpr (std::is_void_v<Result>) {
      std::apply(function, arguments);
    } else if constexpr (TupleLike<Result>) {
      std::apply([&](const auto&... items) { operands.outputs = {items...}; },
                 std::apply(function, arguments));
    } else {
      operands.outputs = {std::apply(function, arguments)};
    }
  }

  F function;
};

/// A lambda whose parameters are `auto` takes the `Lists`, and then perhaps the attributes.
template <typename... Lists, typename F>
auto with_parameter_types(F function) {
  if constexpr (requires { plain_signature(function); }) {
    return function;
  } else if constexpr (std::is_invocable_v<F&, Lists&...>) {
    return [inner = std::move(function)](Lists&... lists) { return inner(lists...); };
  } else {
    return [inner = std::move(function)](Lists&... lists, const Attributes& all) {
      return inner(lists..., all);
    };
  }
}

template <typename ShapeFunction, typename Kernel>
class BoundOperator final : public OperatorCode {
 public:
  BoundOperator(ShapeFunction shape, Kernel kernel) : shape_{std::move(shape)}, kernel_{std::move(kernel)} {}

  Form form() const override {
    static_assert(decltype(shape_)::results != 0, "a shape function returns one tk::TensorDesc or several");
    return {shape_.inputs, shape_.results,
            shape_.template count<Attributes> + kernel_.template count<Attributes> != 0};
  }
  void infer(Operands<TensorDesc>& operands) override { shape_(operands); }
  void run(Operands<Tensor>& operands) override { kernel_(operands); }

 private:
  OperandFunction<TensorDesc, ShapeFunction> shape_;
  OperandFunction<Tensor, Kernel> kernel_;
};

}  // namespace detail
}  // namespace tensorkiln
