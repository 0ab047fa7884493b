#include "quantise/layers.h"

#include <algorithm>
#include <numeric>

#include "expr/build.h"
#include "passes/split_axes.h"

namespace tensorkiln::quantise {
namespace {

using namespace passes;

constexpr std::int64_t least_elements = 512;
/// The products of more terms might not fit an int32.
constexpr std::int64_t most_terms = 32768;
/// Longer transforms gain little accuracy. Shorter ones would leave most of a vector idle.
constexpr std::int64_t longest_rotation = 128, shortest_rotation = 8;

bool is_weight(const PrimExpr& e) {
  return e.op() == Op::read && e->tensor->is_data() && (e.dtype() == DType::float32 || is_half(e.dtype())) &&
         e->tensor->data().numel() >= least_elements;
}

/// Cycles for one row of a product, on Zen 5. The ratios are much the same with AVX2 alone.
bool is_faster_in_integers(double columns, double terms, bool measures_ranges) {
  const double saved = columns * terms * (1.0 / 32 - 1.0 / 128);
  const double spent = 0.15 * columns + (measures_ranges ? 0.35 * terms + 30 : 0.15 * terms);
  return terms >= (measures_ranges ? 32 : 16) && saved > 1.5 * spent;
}

/// The longest runs along `k` that are neighbours on the last axis of what `x` reads.
std::int64_t rotation_for(const PrimExpr& x, const Dim& k) {
  if (x.op() != Op::read || x->args.empty() || !expr::are_plain(x->args)) return 1;
  for (std::int64_t length = longest_rotation; length >= shortest_rotation; length /= 2) {
    const auto blocks = divide_exactly(extent_of(k), length);
    if (!blocks) continue;
    const Dim within = make_variable("j", length);
    const PrimExpr read = expr::substitute(x, {{k, make_variable("block", *blocks) * length + within}});
    const auto moves = [&](const PrimExpr& index) { return expr::uses(index, within); };
    if (std::ranges::count_if(read->args, moves) == 1 && stride_of(read->args.back()->index, within) == 1)
      return length;
  }
  return 1;
}

/// Follows the activations back through a sum and a product with constant vectors along `k`.
void find_gain(const StageList& stages, PrimExpr x, const Dim& k, Layer& layer) {
  for (const auto& [op, vector] : {std::pair(Op::add, &layer.bias), std::pair(Op::mul, &layer.gain)}) {
    x = stages.through_views(x);
    if (const Stage* stage = stages.producer(x))
      x = stages.through_views(StageList::definition_at(*stage, x));
    for (const int side : {1, 0}) {
      if (x.op() != op) break;
      const PrimExpr read = stages.through_views(x.arg(side));
      if (read.op() != Op::read || !read->tensor->is_data() || !expr::offset_of(read).same_as(k) ||
          product(read->tensor.shape()) != extent_of(k)) {
        continue;
      }
      *vector = read->tensor->data();
      x = PrimExpr(x.arg(1 - side));
      break;
    }
  }
}

/// The layer as one product sees it, unless an axis of the weight is both summed over and not.
std::optional<Layer> describe(const StageList& stages, const Stage& stage, const PrimExpr& given,
                              const PrimExpr& w) {
  const PrimExpr x = stages.through_views(given);
  const Axes& depth = stage.body->axes;
  Layer layer{.weight = w->tensor};
  std::vector<std::int64_t> summed;
  for (std::int64_t i = 0; i < std::ssize(w->args); ++i) {
    const bool is_summed = !axes_used(w.arg(i), depth).empty();
    if (is_summed && !axes_used(w.arg(i), stage.axes).empty()) return std::nullopt;
    (is_summed ? summed : layer.order).push_back(i);
    (is_summed ? layer.terms : layer.rows) *= w->tensor.shape()[i].value();
  }
  if (summed.empty()) return std::nullopt;
  const bool slides = expands(x, axes_used(x, stage.axes + depth));
  const auto is_channel = [&](const PrimExpr& index) {
    return x.op() == Op::read && std::ranges::count(x->args, index.get(), &PrimExpr::get) > 0;
  };
  std::ranges::stable_sort(summed, {}, [&](std::int64_t i) {
    return std::pair(slides && is_channel(w.arg(i)), w->tensor.shape()[i].value());
  });
  layer.order.insert(layer.order.end(), summed.begin(), summed.end());
  if (depth.size() == 1 && w.arg(summed.back()).same_as(depth[0]) && extent_of(depth[0]) == layer.terms &&
      !slides)
    layer.rotation = rotation_for(x, depth[0]);
  if (layer.rotation > 1) find_gain(stages, x, depth[0], layer);

  Axes axes = stage.axes;
  Exprs operands = {x, w};
  split_variables(axes, operands);
  double columns = 1;
  for (const Dim& axis : axes_used(operands[1], axes))
    columns *= expr::uses(operands[0], axis) ? 1 : static_cast<double>(size_hint(extent_of(axis)));
  const auto terms = static_cast<double>(size_hint(volume(depth)));
  const bool fits = layer.terms <= most_terms;
  layer.gains_measured = fits && is_faster_in_integers(columns, terms, true);
  // Rows can be measured as fast as they are rounded, and more accurately.
  const bool has_rows = !slides && x.op() == Op::read && !x->args.empty() && depth.size() == 1 &&
                        expr::uses(x->args.back(), depth[0]);
  layer.gains_fixed =
      fits && !has_rows && stage.block == main_block && is_faster_in_integers(columns, terms, false);
  layer.work = static_cast<double>(size_hint(volume(stage.axes))) * terms;
  const PrimExpr whole = stages.through_transposes(given);
  const bool is_visible = stage.block == main_block && whole.op() == Op::read;
  layer.products.push_back({stage.tensor, is_visible ? whole->tensor : expr::Tensor()});
  return layer;
}

void merge(Layer& layer, const Layer& use) {
  if (layer.order != use.order || layer.terms != use.terms) {
    layer.gains_measured = layer.gains_fixed = false;
  } else if (layer.products.empty()) {
    layer = use;
    layer.is_looked_up = true;
  } else if (!use.products.empty()) {
    layer.products.push_back(use.products[0]);
    layer.rotation = std::min(layer.rotation, use.rotation);
    layer.work += use.work;
    layer.gains_fixed = layer.gains_fixed && use.gains_fixed;
  }
  layer.is_looked_up = layer.is_looked_up || use.is_looked_up;
}

}  // namespace

std::optional<std::pair<PrimExpr, PrimExpr>> operands_of(const StageList& stages, const Stage& stage) {
  const auto operands = stages.activations_and_weights(stage);
  return operands && is_weight(operands->second) && expr::are_plain(operands->second->args) ? operands
                                                                                            : std::nullopt;
}

std::vector<Layer> find_layers(const expr::Function& function) {
  const SizeHintScope hints(&function.size_hints);
  Module module = make_module(function);
  isolate_reductions(module, host_target());
  std::vector<Layer> layers;
  std::map<MemoryIdentity, std::size_t> positions;
  const auto add = [&](const Layer& use) {
    const auto [entry, is_new] = positions.emplace(identity_of(use.weight->data()), layers.size());
    if (is_new) return layers.push_back(use);
    merge(layers[entry->second], use);
  };
  StageList::rewrite_all(module, [&](StageList& stages, const Stage& stage) {
    if (const auto operands = operands_of(stages, stage)) {
      if (const auto use = describe(stages, stage, operands->first, operands->second)) add(*use);
    }
    for (const PrimExpr& read : expr::reads_of(stage.body)) {
      if (read->args.size() != 2 || read.arg(0).op() == Op::index || read.arg(1).op() != Op::index) continue;
      const Shape& shape = read->tensor.shape();
      const Axes all = {make_variable("row", shape[0]), make_variable("column", shape[1])};
      const PrimExpr table = stages.through_views(read->tensor(all));
      if (is_weight(table) && table->tensor.shape() == shape && table.same_as(table->tensor(all)))
        add({table->tensor, {0, 1}, shape[0].value(), shape[1].value(), {}, true});
    }
  });
  return layers;
}

}  // namespace tensorkiln::quantise
