// Expressions as text.
#pragma once

#include <string>
#include <unordered_map>

#include "expr/expr.h"
#include "symbolic/guard.h"

namespace tensorkiln::expr {

/// Prints expressions, giving each tensor and variable a name of its own.
class Printer {
 public:
  enum class Names {
    given,      ///< As they were made, with a suffix where two would clash.
    anonymous,  ///< Numbered as they appear, and with no labels: equal text then means equal structure.
  };
  explicit Printer(Names names = Names::given) : names_(names) {}

  /// A subexpression used twice is written once, after the expression: `%0 * %0 where %0 = x[i] + 1`.
  std::string print(const PrimExpr& e);
  std::string print(const Dim& dim);
  /// `y: f32[n, 64] = (i, j) -> x[i, j] + 1`, for the tensor defined by `body` over `axes`.
  std::string print(const Tensor& tensor, std::span<const Dim> axes, const PrimExpr& body);
  /// The same with the tensor's own definition, if it has one.
  std::string print(const Tensor& tensor);
  /// `y: f32[n, 64]`.
  std::string declare(const Tensor& tensor);
  const std::string& name_of(const Tensor& tensor);

 private:
  struct Sharing;
  using NameCounts = std::unordered_map<std::string, int>;

  std::string print(const PrimExpr& e, Sharing& sharing, bool enclose);
  std::string spell(const PrimExpr& e, Sharing& sharing, bool enclose);
  std::string fresh_name(const std::string& given, const char* prefix, NameCounts& taken) const;

  Names names_;
  NameCounts uses_of_name_, uses_of_variable_name_;
  std::unordered_map<const TensorNode*, std::pair<Tensor, std::string>> tensors_;
  std::unordered_map<std::uint64_t, std::string> variables_;
  std::unordered_map<std::string, std::string> symbols_;
};

std::string to_string(const PrimExpr& e);
/// Name, dtype, shape and, for a computed tensor, the formula.
std::string to_string(const Tensor& tensor);

/// Appends the dtype and the shape to a guard's message, as in "f32[8, 64]", with a hole for each size.
void append_type(Message& message, const Tensor& tensor);

}  // namespace tensorkiln::expr
