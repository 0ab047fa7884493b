#include "runtime/report.h"

#include <fmt/core.h>

#include "base/text.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::runtime {
namespace {

using Step = Report::Step;

std::string describe(const KernelSummary& summary) {
  std::string text = join(summary.templates, ", ", [](const TemplateUse& use) {
    const std::string tile = join(use.tile, "x", [](std::int64_t size) { return std::to_string(size); });
    return fmt::format(fmt::runtime(template_texts[static_cast<int>(use.kind)].phrase), tile, use.stages) +
           (use.detail.empty() ? "" : ", " + use.detail);
  });
  if (summary.is_ptx) return text + "; as PTX";
  if (summary.registers <= 0) return text;
  return fmt::format("{}; {} registers, {} bytes spilled, {} of stack", text, summary.registers,
                     summary.spilled_bytes, summary.stack_bytes);
}

std::string heading(const Step& step) {
  const std::string types = join(step.outputs, ", ", [](const TensorDesc& output) { return output.str(); });
  switch (step.kind) {
    case Step::Kind::launch:
      return fmt::format("kernel {} -> {}: {}", step.kernel, types, describe(step.summary));
    case Step::Kind::host_call: return fmt::format("host call {} -> {}", step.name, types);
    case Step::Kind::branch: return "if -> " + types;
    case Step::Kind::loop: return "loop -> " + types;
    case Step::Kind::update: break;
  }
  if (step.overwrites) {
    return fmt::format("output {} is input {} with {} written along axis {}; out= may update it in place",
                       step.output, step.input, types, step.axis);
  }
  return fmt::format("output {} is input {} and then {} along axis {}; out= may extend it in place",
                     step.output, step.input, types, step.axis);
}

/// Steps are numbered from `number` on, through the bodies too.
void list_steps(const std::vector<Step>& steps, const std::string& margin, int& number, std::string& text) {
  const auto add_line = [&](const std::string& line) { text += fmt::format("{}   {}\n", margin, line); };
  for (const Step& step : steps) {
    text += fmt::format("\n{}{}. {}\n", margin, number++, heading(step));
    if (!step.origins.empty()) {
      add_line("computes " + quoted_list(step.origins));
    } else if (step.kind == Step::Kind::launch) {
      add_line("stores " + quoted_list(step.outputs, &TensorDesc::name));
    }
    if (step.flushes_subnormals) add_line("flushes subnormals");
    for (const std::string& reason : step.summary.declined) add_line("no register tile, since " + reason);
    if (!step.why_not_fused.empty()) add_line("not fused further: " + step.why_not_fused);
    if (step.copies_to_cpu)
      add_line("runs on the CPU, since it has no device kernel: its operands are copied there and back");
    list_steps(step.body, margin + "     ", number, text);
    if (step.kind == Step::Kind::branch) text += fmt::format("\n{}   else\n", margin);
    list_steps(step.else_body, margin + "     ", number, text);
  }
}

std::string describe(const Report& report) {
  if (!report.deferred_because.empty())
    return fmt::format("compiled when it runs, since {}\n", report.deferred_because);
  std::string text = fmt::format(
      "target: {}\nlaunches: {} of {} kernels, in {} bytes of code\nweights: {} bytes\narena: {} bytes\n",
      report.target, report.launches, report.kernels, report.code_bytes, report.weight_bytes,
      report.arena_bytes.str());
  int number = 0;
  list_steps(report.steps, "", number, text);
  return text;
}

}  // namespace

std::string to_text(const ProgramReport& report) {
  std::string text = describe(report.main);
  if (!report.variants) return text;
  const auto& [compiled, kept] = *report.variants;
  text += fmt::format("specialisations: {} compiled, {} kept\n", compiled, kept.size());
  if (kept.empty()) return text;
  const VariantsReport::Variant& last = kept.front();
  return text + fmt::format("\nthe last one used, {}{}for the key {}:\n{}",
                            last.separates_dims ? "with no shared dimensions, " : "",
                            last.is_general ? "for rare sizes, " : "", list_text(last.key),
                            describe(last.report));
}

}  // namespace tensorkiln::runtime
