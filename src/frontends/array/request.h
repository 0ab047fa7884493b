// How the array functions are defined.
//
// A function has a `formula`, which builds its tensor expression from the registered operators, and a `body`,
// which reads the caller's options, gives weak numbers their dtypes and then has the formula computed or
// traced.
#pragma once

#include <unordered_map>

#include "frontends/array/evaluate.h"
#include "frontends/array/promotion.h"
#include "ops/common.h"
#include "tensor/attribute.h"

namespace tensorkiln::array {

using expr::Exprs;
using expr::Op;
using expr::PrimExpr;
using graph::Call;
using graph::Tensors;

using Ints = std::vector<std::int64_t>;
using Formula = std::function<expr::Tensor(Call&)>;
using Formulas = std::function<Tensors(Call&)>;  ///< For a function with several results.

/// The same computation on other views of the operands, chosen so that one kernel serves many calls.
struct Rearranged {
  std::vector<Tensor> inputs;
  Attributes attributes;
  std::optional<Ints> result_shape{};  ///< If it is not the kernel's own.
  std::vector<Fixed> fixed{};
};

/// One call of a function. An Error from its body gains the function's name and the operands' types.
class Request {
 public:
  Request(std::shared_ptr<const graph::Definition> definition, Operands operands, const Attributes& options,
          std::span<const Dim> sizes)
      : operands(std::move(operands)), options(options), sizes(sizes), definition_(std::move(definition)) {}

  Operands operands;
  const Attributes& options;
  const std::span<const Dim> sizes;

  bool is_traced() const { return any_traced(operands); }
  /// The first operand, which must have data.
  const Tensor& tensor() const { return operands[0].tensor(); }
  int rank() const { return rank_of(operands[0]); }

  bool has(std::string_view option) const { return options.contains(option); }
  template <typename T>
  T get(std::string_view option, const T& otherwise) const {
    const auto found = options.find(option);
    return found == options.end() ? otherwise : attribute_as<T>(found->second, option);
  }
  bool flag(std::string_view option, bool otherwise = false) const {
    return get<std::int64_t>(option, otherwise) != 0;
  }
  /// From one integer or a list.
  Ints integers(std::string_view option, Ints otherwise = {}) const;
  /// The option "axis" of the first operand: one axis, or any number, which by default are all.
  int axis(std::int64_t otherwise) const { return ops::to_axis(get("axis", otherwise), rank()); }
  ops::Axes axes() const;

  /// The options of those names.
  DType dtype(DType otherwise) const;
  Device device() const { return get<std::string>("device", "cpu"); }
  /// A new tensor, in the dtype and on the device that were asked for.
  Operand delivered(const Operand& result) const;
  /// The same call with other operands. An error still describes the caller's.
  Request on(Operands others) const { return {definition_, std::move(others), options, sizes}; }

  /// The function's formula on the operands.
  Operand compute(Attributes attributes = {}) const { return compute_all(1, std::move(attributes))[0]; }
  Operands compute_all(std::size_t results, Attributes attributes = {}) const;
  /// The same for operands with data, by a kernel for the rearranged ones unless that refuses them.
  std::optional<Operand> try_rearranged(Rearranged rearranged) const;
  /// Another formula, on operands of which some are traced.
  Operand trace(Formula formula) const;

 private:
  std::shared_ptr<const graph::Definition> definition_;
};

using Body = std::function<Operands(Request&)>;

class FunctionTable {
 public:
  struct Entry {
    std::shared_ptr<const graph::Definition> definition;
    Body body;
  };

  /// `ports` name the operands, as `graph::parse_ports` reads them. `attributes` are the formula's.
  void add(std::string_view name, std::string_view ports, Body body, std::string_view attributes = "",
           Formula formula = {});
  void add_several(std::string_view name, std::string_view ports, Body body, Formulas formulas);
  const Entry& at(std::string_view name) const;

 private:
  std::unordered_map<std::string_view, Entry> entries_;
};

void define_creation(FunctionTable& table);
void define_elementwise(FunctionTable& table);
void define_fft(FunctionTable& table);
void define_indexing(FunctionTable& table);
void define_layers(FunctionTable& table);
void define_manipulation(FunctionTable& table);
void define_rearranging(FunctionTable& table);
void define_reductions(FunctionTable& table);
void define_sorting(FunctionTable& table);

// For formulas

/// The first output of one of ONNX's operators. Its errors are the caller's.
expr::Tensor use_operator(Call& call, const std::string& type, Tensors inputs, Attributes attributes = {});
/// Which elements are not zero. Unlike a cast, it sees an imaginary part.
expr::Tensor truths_of(const expr::Tensor& x);
/// The inputs, cast. Those that are left out stay so.
Tensors inputs_as(const Call& call, DType dtype);

}  // namespace tensorkiln::array
