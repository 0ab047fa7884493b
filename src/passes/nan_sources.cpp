#include "passes/nan_sources.h"

#include <algorithm>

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

}  // namespace

NanSources::NanSources(const Module& module) {
  for (const Stage& stage : module.stages) {
    if (stage.tensor->is_constant || stage.block != main_block || !makes_no_nan(stage.body)) continue;
    Exprs reads = expr::reads_of(stage.body);
    const bool has_weights =
        std::erase_if(reads, [](const PrimExpr& e) { return e->tensor->is_constant; }) > 0;
    const bool is_product = has_weights && factors_of(stage.body);
    const auto is_known = [&](const PrimExpr& read) { return sources_.contains(read->tensor.get()); };
    if (!is_product && std::ranges::none_of(reads, is_known)) continue;
    Sources all;
    for (const PrimExpr& read : reads) {
      for (const Source& source : reaching(stage, read, is_product)) {
        if (std::ranges::count(all, source) == 0) all.push_back(source);
      }
    }
    if (all.size() <= most_sources) sources_[stage.tensor.get()] = std::move(all);
  }
}

NanSources::Sources NanSources::reaching(const Stage& reader, const PrimExpr& read, bool is_product) const {
  if (!is_float(read.dtype())) return {};
  const auto known = reader.block == main_block ? sources_.find(read->tensor.get()) : sources_.end();
  Sources sources = known != sources_.end() ? known->second : Sources{{read->tensor, is_product, true}};
  for (Source& source : sources) source.keeps_samples = source.keeps_samples && keeps_samples(reader, read);
  return sources;
}

PrimExpr NanSources::flag(StageList& stages, const Stage& product, const PrimExpr& read) const {
  const auto known = sources_.find(product.tensor.get());
  PrimExpr flags;
  for (const Source& source : known != sources_.end() ? known->second : reaching(product, read, true)) {
    Axes axes;
    for (const Dim& extent : filled_shape(source.tensor)) axes.push_back(make_variable("i", extent));
    const PrimExpr x = expr::cast(DType::float32, source.tensor(axes));
    const PrimExpr lost = source.counts_infinities ? x * 0 : expr::select(expr::is_nan(x), x, 0);
    const auto samples = axes.begin() + (source.keeps_samples ? 1 : 0);
    PrimExpr found = stages.add(".nans", {axes.begin(), samples}, expr::sum(lost, {samples, axes.end()}));
    if (source.keeps_samples) found = expr::substitute(found, {{axes[0], product.axes[0]}});
    flags = flags.defined() ? flags + found : found;
  }
  return flags.defined() ? expr::substitute(flags, units_at_zero(product.axes))
                         : expr::make_constant(DType::float32, -0.0);
}

}  // namespace tensorkiln::passes
