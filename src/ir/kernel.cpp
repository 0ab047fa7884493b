#include "ir/kernel.h"

#include <fmt/core.h>

#include <unordered_set>

#include "base/text.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "ir/estimate.h"

namespace tensorkiln::ir {
namespace {

Dim flops_of(const PrimExpr& root) {
  Dim count = 0;
  expr::visit(root, [&](const PrimExpr& e) {
    if (e.op() == Op::read || e.dtype() == DType::bool_) return false;
    if (e.op() != Op::reduce) {
      count = count + info(e.op()).flops;
      return true;
    }
    // Each result of a tuple is a node, and answers for its own source.
    count = count + volume(e->axes) * (flops_of(expr::Reduction(e).sources[e->bits]) + 1);
    return false;
  });
  return count;
}

}  // namespace

std::vector<std::string> Kernel::origins() const {
  std::vector<std::string> all;
  std::unordered_set<std::string_view> seen;
  for (const Stage& stage : stages) {
    for (const std::string& origin : stage.origins) {
      if (seen.insert(origin).second) all.push_back(origin);
    }
  }
  return all;
}

Dim Kernel::flops() const {
  Dim count = 0;
  for (const Stage& stage : stages) {
    if (stage.attention() != nullptr) return stage.attention()->flops();
    // Widening a contraction's operands is not repeated for each term.
    const Contraction* form = stage.contraction();
    const PrimExpr body = expr::replace(stage.usual_body(), [&](const PrimExpr& e) {
      const bool is_operand = form != nullptr && (e.same_as(form->a.value) || e.same_as(form->b.value));
      return is_operand ? expr::placeholder({1}, e.dtype(), "operand")(0) : PrimExpr();
    });
    count = count + stage.evaluations() * flops_of(body);
  }
  return count;
}

Dim Kernel::integer_ops() const {
  Dim count = 0;
  for (const Stage& stage : stages) {
    if (const Contraction* form = stage.contraction(); form != nullptr && form->dot)
      count = count + 2 * volume(stage.axes) * volume(form->depth());
  }
  return count;
}

Dim Kernel::bytes() const {
  // A gather or a slice reads less than the whole tensor.
  expr::TensorMap<Dim> elements_read;
  for (const Stage& stage : stages) {
    for (const PrimExpr& read : expr::reads_of(stage.usual_body())) {
      Dim& count = elements_read.try_emplace(read->tensor.get(), 0).first->second;
      count = count + volume(expr::free_variables(read));
    }
  }
  for (const Stage& stage : stages) elements_read.erase(stage.tensor.get());
  Dim total = 0;
  for (const Stage& output : outputs())
    total = total + product(output.tensor.shape()) * itemsize(output.tensor.dtype());
  for (const auto& [tensor, count] : elements_read)
    total = total + min(count, product(tensor->shape)) * itemsize(tensor->dtype);
  return total;
}

std::string describe_tiling(const Kernel& kernel) {
  const auto* rows = std::get_if<RowTiling>(&kernel.tiling);
  if (rows == nullptr) return std::holds_alternative<SiblingTiling>(kernel.tiling) ? "of siblings" : "";
  return fmt::format("by {}tiles of {} leading {}", rows->halo ? "overlapped " : "", rows->axes,
                     rows->axes == 1 ? "axis" : "axes");
}

std::string print(expr::Printer& printer, const Stage& stage) {
  std::string text = printer.print(stage.tensor, stage.axes, stage.body);
  const auto list = [&](std::span<const Dim> axes) {
    return join(axes, ", ", [&](const Dim& axis) {
      return std::to_string(std::ranges::find(stage.axes, axis) - stage.axes.begin());
    });
  };
  if (const Contraction* form = stage.contraction()) {
    text += fmt::format("\n    a contraction: batch axes ({}), rows ({}), columns ({})", list(form->batch),
                        list(form->rows), list(form->columns));
    if (form->b.packing) text += fmt::format(" in panels of {}", form->b.packing->width());
    if (form->dot) text += fmt::format(", by {}dot products", form->dot->saturates ? "saturating " : "");
  } else if (const Attention* sweep = stage.attention()) {
    text += fmt::format("\n    attention: batch axes ({}), rows ({}), columns ({})", list(sweep->batch),
                        list(sweep->rows), list(sweep->columns));
  } else if (stage.butterflies() != nullptr) {
    text += "\n    a Hadamard transform";
  } else if (!stage.unrolled_axes().empty()) {
    text += fmt::format("\n    unrolled over axes ({})", list(stage.unrolled_axes()));
  } else if (const std::string& reason = std::get<Generic>(stage.form).declined; !reason.empty()) {
    text += "\n    not a contraction, since " + reason;
  }
  return text;
}

Signature signature_of(const Kernel& kernel) {
  Signature signature{.key = describe_tiling(kernel)};
  expr::Printer printer(expr::Printer::Names::anonymous);
  const auto add_symbols = [&](const Dim& dim) {
    for_each_atom(dim, [&](const AtomPtr& atom) {
      if (!atom->is_leaf() || atom->kind == AtomKind::variable) return;
      if (const Dim symbol = to_dim(atom); std::ranges::count(signature.symbols, symbol) == 0)
        signature.symbols.push_back(symbol);
    });
  };
  std::unordered_set<const expr::TensorNode*> known;
  const auto add_stage = [&](const Stage& stage) {
    known.insert(stage.tensor.get());
    signature.key += (stage.is_in_scratch ? "\nscratch " : "\n") + print(printer, stage);
    // A padded tensor's shape does not give the extents of its axes.
    for (const Dim& axis : stage.axes) signature.key += "\nover " + printer.print(extent_of(axis));

    std::ranges::for_each(stage.tensor.shape(), add_symbols);
    expr::for_each_dim(stage.body, add_symbols);
    expr::visit(stage.body, [&](const expr::PrimExpr& e) {
      if (e.op() == expr::Op::read && known.insert(e->tensor.get()).second) {
        signature.tensors.push_back(e->tensor);
        signature.key += (e->tensor->is_constant ? "\nconstant " : "\n") + printer.declare(e->tensor);
        std::ranges::for_each(e->tensor.shape(), add_symbols);
      } else if (expr::is_check(e.op())) {
        const auto position = std::ranges::find(signature.checks, e->label) - signature.checks.begin();
        if (position == std::ssize(signature.checks)) signature.checks.push_back(e->label);
        signature.key += "\ncheck " + std::to_string(position);
      }
      return true;
    });
  };
  std::ranges::for_each(kernel.stages, add_stage);
  if (kernel.shortcut) {
    signature.key += "\nwhere " + printer.print(kernel.shortcut->condition);
    add_symbols(kernel.shortcut->condition);
    std::ranges::for_each(kernel.shortcut->stages, add_stage);
  }
  for (const Dim& symbol : signature.symbols) signature.key += "\nhint " + std::to_string(size_hint(symbol));
  for (const Stage& output : kernel.outputs()) signature.tensors.push_back(output.tensor);
  return signature;
}

}  // namespace tensorkiln::ir
