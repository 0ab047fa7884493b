#include "expr/printer.h"

#include <fmt/core.h>

#include "base/text.h"
#include "expr/dot.h"
#include "expr/operation.h"
#include "expr/traverse.h"

namespace tensorkiln::expr {

struct Printer::Sharing {
  std::unordered_map<const ExprNode*, int> users;
  std::unordered_map<const ExprNode*, std::string> names;
  std::string definitions;
};

std::string Printer::fresh_name(const std::string& given, const char* prefix, NameCounts& taken) const {
  if (names_ == Names::anonymous) return prefix + std::to_string(taken[prefix]++);
  const int earlier = taken[given]++;
  return earlier == 0 ? given : fmt::format("{}'{}", given, earlier);
}

const std::string& Printer::name_of(const Tensor& tensor) {
  auto& [owner, name] = tensors_[tensor.get()];
  if (!owner.defined()) {
    owner = tensor;
    name = fresh_name(tensor->name, "t", uses_of_name_);
  }
  return name;
}

std::string Printer::print(const Dim& dim) {
  return tensorkiln::to_string(dim, [&](const Atom& leaf) {
    const bool variable = leaf.kind == AtomKind::variable;
    std::string& name = variable ? variables_[leaf.id] : symbols_[leaf.name];
    if (name.empty() && variable) name = fresh_name(leaf.name, "v", uses_of_variable_name_);
    if (name.empty()) name = fresh_name(leaf.name, leaf.kind == AtomKind::size ? "n" : "s", uses_of_name_);
    return name;
  });
}

std::string Printer::print(const PrimExpr& e) {
  Sharing sharing;
  visit(e, [&](const PrimExpr& node) {
    for (const PrimExpr& arg : node->args) ++sharing.users[arg.get()];
    return true;
  });
  const std::string text = print(e, sharing, false);
  return sharing.definitions.empty() ? text : text + " where " + sharing.definitions;
}

std::string Printer::print(const PrimExpr& e, Sharing& sharing, bool enclose) {
  const bool is_short = e->args.empty() || (e.op() == Op::read && e->depth <= 2);
  if (is_short || sharing.users[e.get()] < 2) return spell(e, sharing, enclose);
  if (!sharing.names.contains(e.get())) {
    const std::string definition = spell(e, sharing, false);
    const std::string name = fmt::format("%{}", sharing.names.size());
    sharing.definitions += fmt::format("{}{} = {}", sharing.names.empty() ? "" : "; ", name, definition);
    sharing.names[e.get()] = name;
  }
  return sharing.names[e.get()];
}

std::string Printer::spell(const PrimExpr& e, Sharing& sharing, bool enclose) {
  const auto list = [&](std::span<const PrimExpr> items) {
    return join(items, ", ", [&](const PrimExpr& item) { return print(item, sharing, false); });
  };
  const auto enclosed = [&](const std::string& text) { return enclose ? "(" + text + ")" : text; };
  switch (e.op()) {
    case Op::constant:
      if (names_ == Names::anonymous) return fmt::format("{}({:#x})", short_name(e.dtype()), e->bits);
      return as_constant(e)->str();
    case Op::index:
      return e->index.is_constant() || as_atom(e->index) != nullptr ? print(e->index)
                                                                    : enclosed(print(e->index));
    case Op::parameter: return fmt::format("${}", e->bits);
    case Op::read: {
      const std::string name = name_of(e->tensor);
      return fmt::format("{}[{}]", name, list(e->args));
    }
    case Op::cast: return fmt::format("{}({})", short_name(e.dtype()), list(e->args));
    case Op::bitcast: return fmt::format("bitcast<{}>({})", short_name(e.dtype()), list(e->args));
    case Op::dot: {
      const auto [a, b, saturates] = dot_type(e);
      return fmt::format("dot<{}, {}{}>({})", short_name(a), short_name(b), saturates ? ", saturating" : "",
                         list(e->args));
    }
    case Op::reduce: {
      const Reduction reduction(e);
      const std::string axes = join(e->axes, ", ", [&](const Dim& axis) {
        const std::string name = print(axis);
        return name + " < " + print(extent_of(axis));
      });
      const std::string sources = list(reduction.sources);
      const auto identity = as_constant(reduction.identities[0]);
      if (reduction.is_fold(Op::add) && identity && identity->bits == 0)
        return fmt::format("sum({} for {})", sources, axes);
      const std::string identities = list(reduction.identities);
      const std::string member = reduction.sources.size() > 1 ? fmt::format(".{}", e->bits) : "";
      return fmt::format("reduce({} for {} from {} by {}){}", sources, axes, identities,
                         list(reduction.combined), member);
    }
    default: break;
  }
  if (const char* infix = info(e.op()).infix) {
    const std::string left = print(e.arg(0), sharing, true);
    return enclosed(fmt::format("{} {} {}", left, infix, print(e.arg(1), sharing, true)));
  }
  return fmt::format("{}({})", op_name(e.op()), list(e->args));
}

std::string Printer::declare(const Tensor& tensor) {
  const std::string name = name_of(tensor);
  return fmt::format("{}: {}[{}]", name, short_name(tensor.dtype()),
                     join(tensor.shape(), ", ", [&](const Dim& dim) { return print(dim); }));
}

std::string Printer::print(const Tensor& tensor, std::span<const Dim> axes, const PrimExpr& body) {
  std::string text = declare(tensor);
  if (const Operation* operation = tensor->operation()) {
    text += " = " + operation->name();
    text +=
        "(" + join(operation->operands, ", ", [&](const Tensor& operand) { return name_of(operand); }) + ")";
    if (operation->outputs.size() > 1) text += fmt::format(".{}", tensor->output().position);
  }
  if (!body.defined()) return text;
  text += " = (" + join(axes, ", ", [&](const Dim& axis) { return print(axis); }) + ") -> ";
  text += print(body);
  // Each definition has its own variables, so their names are free again.
  variables_.clear();
  uses_of_variable_name_.clear();
  return text;
}

std::string Printer::print(const Tensor& tensor) {
  return tensor->is_computed() ? print(tensor, tensor->axes(), tensor->body()) : print(tensor, {}, {});
}

std::string to_string(const PrimExpr& e) { return Printer().print(e); }
std::string to_string(const Tensor& tensor) { return Printer().print(tensor); }

void append_type(Message& message, const Tensor& tensor) {
  message.emplace_back(std::string(short_name(tensor.dtype())) + "[");
  for (const Dim& size : tensor.shape()) {
    if (&size != tensor.shape().data()) message.emplace_back(std::string(", "));
    message.emplace_back(size);
  }
  message.emplace_back(std::string("]"));
}

}  // namespace tensorkiln::expr
