#include "schedule/loop_ir.h"

#include <fmt/core.h>

#include "base/text.h"
#include "expr/printer.h"

namespace tensorkiln::schedule {
namespace {

class LoopPrinter {
 public:
  std::string print(const LoopNest& kernel) {
    std::string arguments =
        join(kernel.buffers, ", ", [&](const expr::Tensor& buffer) { return declare(buffer); });
    for (const Dim& symbol : kernel.symbols) arguments += ", " + printer_.print(symbol);
    nested(fmt::format("kernel({})", arguments), kernel.body);
    return text_;
  }

  void operator()(const Loop& s) {
    constexpr const char* keywords[] = {"for", "parallel", "workgroups", "threads", "unrolled"};
    nested(range(keywords[static_cast<int>(s.binding)], s.variable), s.body);
  }
  void operator()(const Lanes& s) {
    const std::string head = range("lanes", s.variable);
    nested(s.active == extent_of(s.variable) ? head : head + ", below " + printer_.print(s.active), s.body);
  }
  void operator()(const Branch& s) {
    nested("if " + printer_.print(s.condition), s.if_true);
    if (!s.if_false.empty()) nested("else", s.if_false);
  }
  void operator()(const Let& s) {
    line(fmt::format("let {} = {}", printer_.print(s.variable), printer_.print(s.value)));
  }
  void operator()(const Scratch& s) {
    line(fmt::format("scratch {} at {}", declare(s.buffer), printer_.print(s.byte_offset)));
  }
  void operator()(const Registers& s) { line(fmt::format("registers {} by {}", declare(s.buffer), s.lanes)); }
  void operator()(const Window& s) {
    line(fmt::format("window {} at {} if {}{}", declare(s.buffer), printer_.print(s.first),
                     printer_.print(s.condition),
                     s.other.defined() ? " else " + printer_.print(s.other) : ""));
  }
  void operator()(const Store& s) { line(printer_.print(s.element) + " = " + printer_.print(s.value)); }
  void operator()(const Stores& s) {
    Block each;
    for (std::size_t i = 0; i < s.values.size(); ++i) each.emplace_back(Store{s.elements[i], s.values[i]});
    nested("together", each);
  }
  void operator()(const Prefetch& s) { line("prefetch " + printer_.print(s.element)); }
  void operator()(const Call& s) {
    const auto print = [&](const auto& argument) { return printer_.print(argument); };
    line(fmt::format("call {}({}; {})", s.routine, join(s.elements, ", ", print),
                     join(s.integers, ", ", print)));
  }
  void operator()(const Barrier&) { line("barrier"); }

 private:
  std::string declare(const expr::Tensor& buffer) { return printer_.print(buffer, {}, {}); }

  std::string range(const char* keyword, const Dim& variable) {
    return fmt::format("{} {} < {}", keyword, printer_.print(variable), printer_.print(extent_of(variable)));
  }

  void line(const std::string& text) { text_ += std::string(2 * depth_, ' ') + text + "\n"; }

  void nested(const std::string& head, const Block& block) {
    line(head + ":");
    ++depth_;
    for (const Stmt& stmt : block) std::visit(*this, static_cast<const Stmt::variant&>(stmt));
    --depth_;
  }

  expr::Printer printer_;
  std::string text_;
  std::size_t depth_ = 0;
};

}  // namespace

std::string to_string(const LoopNest& kernel) { return LoopPrinter().print(kernel); }

}  // namespace tensorkiln::schedule
