// What REG_OP declares, and the factory that remembers it.

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TENSORKILN_GE_END(type) \
  end();                        \
  }                             \
  ;                             \
  [[maybe_unused]] static const bool registered_##type = add_built_in(type())
// NOLINTEND(bugprone-macro-parentheses)

#include <mutex>

#include "base/error.h"
#include "frontends/ge/node.h"
#include "os/fork.h"

namespace tensorkiln::ge {
namespace {
bool add_built_in(const Operator& prototype);
}  // namespace
}  // namespace tensorkiln::ge

#include "tensorkiln/ge/ops.h"

namespace tensorkiln::ge {

using detail::Access;
using detail::attempt;
using detail::text_of;

namespace {

struct Prototypes {
  ForkSafeMutex mutex;
  std::map<std::string, Operator> by_type;
  std::set<std::string> built_in;
};

/// Never destroyed, since static objects may create operators.
Prototypes& prototypes() {
  return lazy([] { return new Prototypes; });
}

bool add_built_in(const Operator& prototype) {
  detail::Declaration::add_to_factory(prototype);
  const std::scoped_lock lock(prototypes().mutex);
  return prototypes().built_in.insert(prototype.GetOpType()).second;
}

detail::Declared declare(Operator& op, detail::Ports detail::Node::* side, const char* name, PortKind kind) {
  attempt([&] { (Access::node(op).*side).declare(name, kind, kind == PortKind::dynamic ? 0 : 1); });
  return {};
}

}  // namespace

namespace detail {

Declared Declaration::input(const char* name, bool optional) {
  return declare(op_, &Node::inputs, name, optional ? PortKind::optional : PortKind::required);
}
Declared Declaration::output(const char* name) {
  return declare(op_, &Node::outputs, name, PortKind::required);
}
Declared Declaration::dynamic_input(const char* name) {
  return declare(op_, &Node::inputs, name, PortKind::dynamic);
}
Declared Declaration::dynamic_output(const char* name) {
  return declare(op_, &Node::outputs, name, PortKind::dynamic);
}

Declared Declaration::required_attribute(const char* name) {
  Access::node(op_).required_attributes.insert(name);
  return {};
}

Declared Declaration::make_default(const char* name) {
  Node& node = Access::node(op_);
  node.defaults.insert(node.attributes.extract(name));
  return {};
}

bool Declaration::add_to_factory(const Operator& prototype) {
  const std::scoped_lock lock(prototypes().mutex);
  prototypes().by_type[prototype.GetOpType()] = prototype;
  return true;
}

bool is_built_in(const std::string& type) {
  const std::scoped_lock lock(prototypes().mutex);
  return prototypes().built_in.contains(type);
}

}  // namespace detail

Operator OperatorFactory::CreateOperator(const AscendString& name, const AscendString& type) {
  return detail::value_or_default([&] {
    const std::scoped_lock lock(prototypes().mutex);
    const auto found = prototypes().by_type.find(text_of(type));
    if (found == prototypes().by_type.end()) {
      fail(ErrorKind::value, "there is no operator type '{}'; REG_OP declares one", text_of(type));
    }
    const detail::Node& prototype = Access::node(found->second);
    Operator op(name, type);
    detail::Node& node = Access::node(op);
    node.inputs.list = prototype.inputs.list;
    node.outputs.list = prototype.outputs.list;
    node.required_attributes = prototype.required_attributes;
    for (const auto& [attribute, value] : prototype.defaults) {
      const Tensor* tensor = std::get_if<Tensor>(&value);
      node.defaults.emplace(attribute, tensor != nullptr ? tensor->Clone() : value);
    }
    return op;
  });
}

bool OperatorFactory::IsExistOp(const AscendString& type) {
  const std::scoped_lock lock(prototypes().mutex);
  return prototypes().by_type.contains(text_of(type));
}

graphStatus OperatorFactory::GetOpsTypeList(std::vector<std::string>& types) {
  return attempt([&] {
    const std::scoped_lock lock(prototypes().mutex);
    types.clear();
    for (const auto& entry : prototypes().by_type) types.push_back(entry.first);
  });
}

}  // namespace tensorkiln::ge
