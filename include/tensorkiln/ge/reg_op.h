// REG_OP, which declares a class in the namespace `op` with a method for each port and attribute:
//
//   REG_OP(Scale).INPUT(x, TensorType::ALL()).OUTPUT(y, TensorType::ALL()).ATTR(by, Float,
//   1).OP_END_FACTORY_REG(Scale)
//
// Each macro in the chain finishes the initialiser of one empty member, adds its methods, and begins the next
// member. So the members' constructors declare the ports in order. The lists of types are not looked at: the
// operator's definition decides what it takes.
#pragma once

#include <string>
#include <vector>

#include "tensorkiln/ge/operator.h"

namespace tensorkiln::ge::detail {

struct Declared {};

class TENSORKILN_API Declaration {
 public:
  explicit Declaration(Operator& op) : op_(op) {}

  Declared input(const char* name, bool optional);
  Declared output(const char* name);
  Declared dynamic_input(const char* name);
  Declared dynamic_output(const char* name);
  Declared required_attribute(const char* name);
  template <typename T>
  Declared attribute(const char* name, const T& value) {
    op_.SetAttr(name, value);
    return make_default(name);
  }
  Declared end() { return {}; }

  /// Has `OperatorFactory` make operators like this one.
  static bool add_to_factory(const Operator& prototype);

 private:
  Declared make_default(const char* name);

  Operator& op_;
};

/// The attribute types that REG_OP can name.
namespace types {
using OpInt = int64_t;
using OpFloat = float;
using OpBool = bool;
using OpString = std::string;
using OpType = DataType;
using OpTensor = Tensor;
using OpListInt = std::vector<int64_t>;
using OpListFloat = std::vector<float>;
using OpListBool = std::vector<bool>;
using OpListString = std::vector<std::string>;
using OpListType = std::vector<DataType>;
}  // namespace types

}  // namespace tensorkiln::ge::detail

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define TENSORKILN_GE ::tensorkiln::ge
#define TENSORKILN_GE_NEXT(member) \
 private:                          \
  TENSORKILN_GE::detail::Declared member = TENSORKILN_GE::detail::Declaration(*this)

#define TENSORKILN_GE_CLASS(type)                                                                       \
  class type : public TENSORKILN_GE::Operator {                                                         \
    using Self = type;                                                                                  \
                                                                                                        \
   public:                                                                                              \
    type() : type("") {}                                                                                \
    explicit type(const TENSORKILN_GE::AscendString& name) : TENSORKILN_GE::Operator(name, #type) {}    \
    explicit type(const char* name) : type(TENSORKILN_GE::AscendString(name)) {}                        \
    TENSORKILN_GE_NEXT(first_)

#define TENSORKILN_GE_SETTERS(method, index, port)                                                      \
  Self& method(index const Operator& source) {                                                          \
    SetInput(port, source);                                                                             \
    return *this;                                                                                       \
  }                                                                                                     \
  Self& method(index const Operator& source, ::std::uint32_t output) {                                  \
    SetInput(port, source, output);                                                                     \
    return *this;                                                                                       \
  }                                                                                                     \
  Self& method(index const Operator& source, const TENSORKILN_GE::AscendString& output) {               \
    SetInput(port, source, output);                                                                     \
    return *this;                                                                                       \
  }
#define TENSORKILN_GE_INDEX ::std::uint32_t index,

#define TENSORKILN_GE_INPUT(x, optional)                                                                \
  input(#x, optional);                                                                                  \
                                                                                                        \
 public:                                                                                                \
  static ::std::string name_in_##x() { return #x; }                                                     \
  TENSORKILN_GE_SETTERS(set_input_##x, , #x)                                                            \
  Self& set_input_##x##_by_name(const Operator& source, const char* output) {                           \
    return set_input_##x(source, output);                                                               \
  }                                                                                                     \
  TENSORKILN_GE::TensorDesc get_input_desc_##x() const { return GetInputDesc(#x); }                     \
  TENSORKILN_GE::graphStatus update_input_desc_##x(const TENSORKILN_GE::TensorDesc& desc) {             \
    return UpdateInputDesc(#x, desc);                                                                   \
  }                                                                                                     \
  TENSORKILN_GE_NEXT(after_input_##x)

#define TENSORKILN_GE_DYNAMIC(side, Side, x)                                                            \
  dynamic_##side(#x);                                                                                   \
                                                                                                        \
 public:                                                                                                \
  Self& create_dynamic_##side##_##x(::std::uint32_t count, bool push_back = true) {                     \
    Dynamic##Side##Register(#x, count, push_back);                                                      \
    return *this;                                                                                       \
  }                                                                                                     \
  TENSORKILN_GE::TensorDesc get_dynamic_##side##_desc_##x(::std::uint32_t index) const {                \
    return GetDynamic##Side##Desc(#x, index);                                                           \
  }                                                                                                     \
  TENSORKILN_GE::graphStatus update_dynamic_##side##_desc_##x(::std::uint32_t index,                    \
                                                              const TENSORKILN_GE::TensorDesc& desc) {  \
    return UpdateDynamic##Side##Desc(#x, index, desc);                                                  \
  }

#define TENSORKILN_GE_ATTRIBUTE(x, Type)                                                                \
 public:                                                                                                \
  static ::std::string name_attr_##x() { return #x; }                                                   \
  Self& set_attr_##x(const Type& value) {                                                               \
    SetAttr(#x, value);                                                                                 \
    return *this;                                                                                       \
  }                                                                                                     \
  Type get_attr_##x() const {                                                                           \
    Type value{};                                                                                       \
    GetAttr(#x, value);                                                                                 \
    return value;                                                                                       \
  }                                                                                                     \
  TENSORKILN_GE_NEXT(after_attribute_##x)

#define REG_OP(type) namespace op { TENSORKILN_GE_CLASS(type)

#define INPUT(x, ...) TENSORKILN_GE_INPUT(x, false)
#define OPTIONAL_INPUT(x, ...) TENSORKILN_GE_INPUT(x, true)
#define DYNAMIC_INPUT(x, ...)                                                                           \
  TENSORKILN_GE_DYNAMIC(input, Input, x)                                                                \
  TENSORKILN_GE_SETTERS(set_dynamic_input_##x, TENSORKILN_GE_INDEX, #x + ::std::to_string(index))       \
  TENSORKILN_GE_NEXT(after_input_##x)

#define OUTPUT(x, ...)                                                                                  \
  output(#x);                                                                                           \
                                                                                                        \
 public:                                                                                                \
  static ::std::string name_out_##x() { return #x; }                                                    \
  TENSORKILN_GE::TensorDesc get_output_desc_##x() const { return GetOutputDesc(#x); }                   \
  TENSORKILN_GE::graphStatus update_output_desc_##x(const TENSORKILN_GE::TensorDesc& desc) {            \
    return UpdateOutputDesc(#x, desc);                                                                  \
  }                                                                                                     \
  TENSORKILN_GE_NEXT(after_output_##x)
#define DYNAMIC_OUTPUT(x, ...) TENSORKILN_GE_DYNAMIC(output, Output, x) TENSORKILN_GE_NEXT(after_output_##x)

#define ATTR(x, Type, ...)                                                                              \
  attribute(#x, TENSORKILN_GE::detail::types::Op##Type(__VA_ARGS__));                                   \
  TENSORKILN_GE_ATTRIBUTE(x, TENSORKILN_GE::detail::types::Op##Type)
#define REQUIRED_ATTR(x, Type)                                                                          \
  required_attribute(#x);                                                                               \
  TENSORKILN_GE_ATTRIBUTE(x, TENSORKILN_GE::detail::types::Op##Type)

#define OP_END_FACTORY_REG(type)                                                                        \
  end(); } const prototype_##type;                                                                      \
  [[maybe_unused]] static const bool registered_##type =                                                \
      TENSORKILN_GE::detail::Declaration::add_to_factory(prototype_##type); }
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)
