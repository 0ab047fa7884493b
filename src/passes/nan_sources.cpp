#include "passes/nan_sources.h"

#include <algorithm>
#include <ranges>

#include "expr/build.h"
#include "expr/reduce.h"

namespace tensorkiln::passes {
namespace {

/// With more, the tensor is searched itself.
constexpr std::size_t most_sources = 4;

/// Whether it is finite wherever what it reads is of moderate size.
bool makes_no_nan(const PrimExpr& body) {
  bool holds = true;
  expr::visit(body, [&](const PrimExpr& e) {
    if (!e->has_read || expr::is_constant({}, e)) return false;
    switch (e.op()) {
      case Op::read: holds = holds && expr::are_plain(e->args); return false;
      case Op::div: holds = holds && expr::is_constant({}, e.arg(1)) && !is_zero(e.arg(1)); break;
      case Op::cast: holds = holds && itemsize(e.dtype()) >= itemsize(e.arg(0).dtype()); break;
      case Op::add:
      case Op::sub:
      case Op::mul:
      case Op::fma:
      case Op::neg:
      case Op::abs:
      case Op::min:
      case Op::max:
      case Op::sigmoid:
      case Op::tanh:
      case Op::erf:
      case Op::reduce: break;
      default: holds = holds && (is_choice(e.op()) || is_comparison(e.op()));
    }
    return holds;
  });
  return holds;
}

bool keeps_samples(const Stage& reader, const PrimExpr& read) {
  if (reader.axes.empty() || read->args.empty()) return false;
  const Dim& samples = extent_of(reader.axes[0]);
  return read->tensor.shape()[0] == samples && (samples == 1 || read.arg(0).same_as(reader.axes[0]));
}

Exprs activations_in(const PrimExpr& e) {
  Exprs reads = expr::reads_of(e);
  std::erase_if(reads,
                [](const PrimExpr& read) { return read->tensor->is_constant || !is_float(read.dtype()); });
  return reads;
}

/// Whether data chooses between formulas of different elements, as in `Where` but not in a leaky ReLU.
bool masks(const PrimExpr& body) {
  bool found = false;
  expr::visit(body, [&](const PrimExpr& e) {
    found = found || (is_choice(e.op()) && e.arg(0)->has_read &&
                      !std::ranges::is_permutation(activations_in(e.arg(1)), activations_in(e.arg(2)), {},
                                                   &PrimExpr::get, &PrimExpr::get));
    return e->has_read && !found;
  });
  return found;
}

}  // namespace

void NanSources::find_masked(const Module& module) {
  for (const Stage& stage : std::views::reverse(module.stages)) {
    if (!masked_.contains(stage.tensor.get()) && !masks(stage.body)) continue;
    const Exprs reads = activations_in(stage.body);
    // A product of two activations, as in attention, spreads a NaN through the sample anyway.
    if (factors_of(stage.body) && reads.size() > 1) continue;
    for (const PrimExpr& read : reads) masked_.insert(read->tensor.get());
  }
}

NanSources::NanSources(const Module& module) {
  find_masked(module);
  for (const Stage& stage : module.stages) {
    if (stage.tensor->is_constant || stage.block != main_block || masked_.contains(stage.tensor.get()) ||
        !makes_no_nan(stage.body) || masks(stage.body))
      continue;
    const Exprs reads = activations_in(stage.body);
    if (reads.empty() ||
        !std::ranges::all_of(reads, [&](const PrimExpr& read) { return keeps_samples(stage, read); }))
      continue;
    // Only where channels come second is the first axis known to be all that tells samples apart.
    const bool is_convolution = reads.size() == 1 && factors_of(stage.body) && reads[0]->args.size() > 1 &&
                                !axes_used(reads[0].arg(1), stage.body->axes).empty();
    expr::Tensors all, unknown;
    for (const PrimExpr& read : reads) {
      const auto known = sources_.find(read->tensor.get());
      if (known == sources_.end()) (is_convolution ? all : unknown).push_back(read->tensor);
      if (known == sources_.end()) continue;
      std::ranges::copy_if(known->second, std::back_inserter(all),
                           [&](const expr::Tensor& t) { return std::ranges::count(all, t) == 0; });
    }
    // An infinity in any other operand may or may not become a NaN.
    const auto is_searched = [&](const expr::Tensor& t) { return std::ranges::count(all, t) > 0; };
    if (all.size() <= most_sources && std::ranges::all_of(unknown, is_searched))
      sources_[stage.tensor.get()] = std::move(all);
  }
}

PrimExpr NanSources::flag(StageList& stages, const Stage& product) const {
  const auto known = sources_.find(product.tensor.get());
  if (known == sources_.end()) return {};
  PrimExpr flags;
  for (const expr::Tensor& source : known->second) {
    Axes axes;
    for (const Dim& extent : filled_shape(source)) axes.push_back(make_variable("i", extent));
    const PrimExpr lost =
        expr::sum(expr::cast(DType::float32, source(axes)) * 0, {axes.begin() + 1, axes.end()});
    const PrimExpr found =
        expr::substitute(stages.add(".nans", {axes[0]}, lost), {{axes[0], product.axes[0]}});
    flags = flags.defined() ? flags + found : found;
  }
  return expr::substitute(flags, units_at_zero(product.axes));
}

}  // namespace tensorkiln::passes
