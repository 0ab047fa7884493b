// How a kernel was scheduled. The templates record it, the kernel cache keeps it, and a Report shows it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorkiln {

enum class Template {
  empty,
  pointwise,
  transpose,
  unrolled,
  reduction_along,      ///< Vectors lie along the reduced axis.
  reduction_across,     ///< Each lane has an output of its own.
  reduction_window,     ///< A sliding window, with a tile of outputs in registers.
  reduction_in_thread,  ///< On a device: one thread for each output.
  reduction_in_group,   ///< On a device: several.
  running,              ///< A running sum, or its like.
  contraction,
  butterflies,
  attention,
  // These combine the stages of a kernel, which have templates of their own.
  row_tiles,
  row_bands,      ///< Overlapped tiling.
  row_subgroups,  ///< On a device: some threads take a row through every stage.
  siblings,
  shortcut,  ///< Specialised code for one row.
};

struct TemplateText {
  std::string_view name;
  std::string_view phrase;  ///< A format of the tile and the number of stages.
};

/// By `Template`.
inline constexpr auto template_texts = std::to_array<TemplateText>({
    {"empty", "nothing to compute"},
    {"pointwise", "pointwise"},
    {"transpose", "pointwise with a transpose"},
    {"unrolled", "pointwise in unrolled blocks"},
    {"reduction_along", "reduction along vectors"},
    {"reduction_across", "reduction across vectors"},
    {"reduction_window", "reduction in {0} window tiles"},
    {"reduction_in_thread", "reduction in each thread"},
    {"reduction_in_group", "reduction"},
    {"running", "running reduction"},
    {"contraction", "contraction in {0} tiles"},
    {"butterflies", "Hadamard transform"},
    {"attention", "attention in {0} blocks"},
    {"row_tiles", "{1} stages by tiles of {0} rows"},
    {"row_bands", "{1} stages by bands of {0} rows"},
    {"row_subgroups", "{1} stages by rows"},
    {"siblings", "{1} siblings"},
    {"shortcut", "and for one row"},
});
static_assert(template_texts.size() == static_cast<std::size_t>(Template::shortcut) + 1);

struct TemplateUse {
  Template kind;
  /// The register tile or, on a device, a workgroup's tile or a pointwise thread's vector. It may be empty.
  std::vector<std::int64_t> tile{};
  std::string detail{};  ///< An integer product's instruction or, on a device, how threads share the work.
  std::size_t stages = 1;

  bool operator==(const TemplateUse&) const = default;
};

struct KernelSummary {
  std::vector<TemplateUse> templates;  ///< Without repeats, and each before those that it nests.
  std::vector<std::string> declined;   ///< Why stages that look like contractions did not get that template.
  // For CUDA: what the assembler reported, unless the code stays PTX.
  bool is_ptx = false;
  std::int64_t registers = 0, spilled_bytes = 0, stack_bytes = 0;
};

}  // namespace tensorkiln
