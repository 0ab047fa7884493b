#include "quantise/sub_byte.h"

#include <algorithm>

#include "expr/build.h"
#include "ops/dtype_codes.h"
#include "passes/stage_list.h"
#include "quantise/replacement.h"

namespace tensorkiln::quantise {
namespace {

using namespace passes;

constexpr std::int64_t least_elements = 4096;
/// A view, a dequantising formula and a cast are each a step.
constexpr int most_steps = 8;

bool is_packable(const Tensor& weight) {
  const int bits = bit_width(weight.dtype());
  return (bits == 2 || bits == 4) && weight.numel() >= least_elements && weight.is_contiguous();
}

/// The read of such a weight that a constant is computed from, element by element, or nothing.
PrimExpr codes_beneath(const StageList& stages, const PrimExpr& e, int steps = most_steps) {
  for (const PrimExpr& read : expr::reads_of(e)) {
    if (read->tensor->is_data() && is_packable(read->tensor->data())) return read;
    const Stage* stage = read->tensor->is_constant && steps > 0 ? stages.producer(read) : nullptr;
    if (stage == nullptr || stage->body->has_reduce) continue;
    if (PrimExpr codes = codes_beneath(stages, StageList::definition_at(*stage, read), steps - 1);
        codes.defined())
      return codes;
  }
  return {};
}

/// Packs along the longest axis that is `allowed` and fills whole bytes.
std::optional<Replacement> pack(const expr::Tensor& weight, FunctionRef<bool(std::size_t axis)> allowed) {
  const Tensor data = materialised(weight->data());
  const int bits = bit_width(data.dtype()), per_byte = 8 / bits;
  std::vector<std::int64_t> shape(data.shape().begin(), data.shape().end());
  std::optional<std::size_t> axis;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (allowed(i) && shape[i] % per_byte == 0 && (!axis || shape[i] >= shape[*axis])) axis = i;
  }
  if (!axis) return std::nullopt;
  shape[*axis] /= per_byte;
  const Tensor packed = zeros(shape, DType::uint8);
  const std::int64_t run = packed.strides()[*axis];
  const auto* from = static_cast<const std::uint8_t*>(data.raw_data());
  for (auto *to = packed.data<std::uint8_t>(), *end = to + packed.numel(); to != end; to += run) {
    for (int shift = 0; shift < 8; shift += bits, from += run) {
      for (std::int64_t i = 0; i < run; ++i) to[i] |= (from[i] & ((1 << bits) - 1)) << shift;
    }
  }
  return Replacement{
      weight.shape(),
      "PackedWeights",
      {{"axis", static_cast<std::int64_t>(*axis)}, {"output_dtype", ops::onnx_code_of(data.dtype())}},
      {packed}};
}

}  // namespace

void pack_sub_byte_weights(graph::Graph& graph, const graph::LowerOptions& lowering) {
  bool has_any = false;
  graph::for_each_graph(graph, [&](const graph::Graph& part) {
    for (const auto& [name, weight] : part.constants) has_any = has_any || is_packable(weight);
  });
  if (!has_any) return;
  graph::Specialisation specialisation{.takes_defaults = true};
  Module module = make_module(graph::lower(graph, lowering, specialisation));
  Replacements for_products, for_lookups;
  const auto add = [](Replacements& all, const PrimExpr& codes, FunctionRef<bool(std::size_t)> allowed) {
    const MemoryIdentity identity = identity_of(codes->tensor->data());
    if (auto packed = all.contains(identity) ? std::nullopt : pack(codes->tensor, allowed))
      all.emplace(identity, std::move(*packed));
  };
  isolate_reductions(module, host_target());
  StageList::rewrite_all(module, [&](StageList& stages, const Stage& stage) {
    if (stage.tensor->is_constant) return;
    if (const PrimExpr codes = factors_of(stage.body) ? codes_beneath(stages, stage.body) : PrimExpr();
        codes.defined())
      return add(for_products, codes,
                 [&](std::size_t i) { return axes_used(codes.arg(i), stage.axes).empty(); });
    for (const PrimExpr& read : expr::reads_of(stage.body)) {
      if (expr::are_plain(read->args) || !read->tensor->is_constant) continue;
      Axes axes;
      for (const Dim& extent : read->tensor.shape()) axes.push_back(make_variable("i", extent));
      const PrimExpr codes = codes_beneath(stages, read->tensor(axes));
      if (codes.defined())
        add(for_lookups, codes, [&](std::size_t i) { return i + 1 == codes->args.size(); });
    }
  });
  for_products.merge(for_lookups);
  replace_weights(graph, for_products);
}

}  // namespace tensorkiln::quantise
