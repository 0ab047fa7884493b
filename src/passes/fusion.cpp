#include <algorithm>
#include <array>
#include <ranges>
#include <set>
#include <unordered_map>

#include "base/dtype.h"
#include "expr/build.h"
#include "expr/node_map.h"
#include "expr/quantise.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "ir/running.h"
#include "passes/passes.h"
#include "passes/split_axes.h"

namespace tensorkiln::passes {
namespace {

// These bound the size of a kernel, and so keep compile time linear in the length of a chain.
constexpr int most_operations = 128;
constexpr int most_index_operations = 24;
constexpr std::size_t most_index_factors = 16;

/// A read, and where it stands in its reader.
struct Use {
  PrimExpr read;
  PrimExpr reduce;  ///< The reduction that it is in, if any.
  bool guarded = false;
};

class UseFinder {
 public:
  explicit UseFinder(const expr::Tensor& tensor) : tensor_(tensor) {}

  std::vector<Use> find(const PrimExpr& body) {
    walk(body, {}, false, seen_[nullptr]);
    return std::move(uses_);
  }

 private:
  /// Whether a node has been met unguarded, and guarded.
  using Seen = expr::NodeMap<std::array<bool, 2>>;

  void walk(const PrimExpr& e, const PrimExpr& reduce, bool guarded, Seen& seen) {
    if (!e->has_read || std::exchange(seen[e.get()][guarded ? 1 : 0], true)) return;
    if (e.op() == Op::read && e->tensor == tensor_) {
      const auto same = std::ranges::find_if(
          uses_, [&](const Use& use) { return use.read.same_as(e) && use.reduce.same_as(reduce); });
      if (same == uses_.end()) {
        uses_.push_back({e, reduce, guarded});
      } else {
        same->guarded = true;
      }
    }
    const bool reduces = e.op() == Op::reduce;
    for (std::size_t i = 0; i < e->args.size(); ++i) {
      walk(e.arg(i), reduces ? e : reduce, guarded || (e.op() == Op::if_then_else && i > 0),
           reduces ? seen_[e.get()] : seen);
    }
  }

  const expr::Tensor& tensor_;
  std::unordered_map<const expr::ExprNode*, Seen> seen_;  ///< By the reduction around.
  std::vector<Use> uses_;
};

bool is_view(const PrimExpr& body) { return body.op() == Op::read && expr::are_plain(body->args); }

bool is_padded_view(const PrimExpr& body) {
  return body.op() == Op::if_then_else && !body.arg(0)->has_read && is_view(body.arg(1)) &&
         is_uniform(body.arg(2));
}

/// Widening a half-precision float is one instruction, and reading it narrow saves more than that.
bool is_widening(const PrimExpr& e) {
  return e.op() == Op::cast && e.dtype() == DType::float32 && is_view(e.arg(0)) && is_half(e.arg(0).dtype());
}

/// So is dequantising a byte with one scale, unless a product's register tile would do it for each term.
bool absorbs_rescaling(const PrimExpr& body, const Use& use) {
  const auto without = [](const PrimExpr& e, Op op) {
    return e.op() == op && expr::as_constant(e.arg(1)) ? e.arg(0) : e;
  };
  const PrimExpr code = without(without(body, Op::mul), Op::sub);
  if (code.op() != Op::cast || code.dtype() != DType::float32 || !is_view(code.arg(0)) ||
      !expr::is_byte(code.arg(0).dtype()) || code.arg(0)->tensor->is_constant) {
    return false;
  }
  return !use.reduce.defined() || expr::reads_of(use.reduce).size() == 1;
}

/// One scale for all times a scale for each column, which a loop over rows computes once.
bool is_scaling(const PrimExpr& body, const Use& use) {
  const auto scales = [](const PrimExpr& all, const PrimExpr& each) {
    return is_uniform(all) && is_view(each) && each->tensor->is_constant;
  };
  return !use.reduce.defined() && body.op() == Op::mul &&
         (scales(body.arg(0), body.arg(1)) || scales(body.arg(1), body.arg(0)));
}

int count_operations(const PrimExpr& body) {
  int count = 0;
  expr::visit(body, [&](const PrimExpr& e) {
    count += e->args.empty() ? 0 : 1;
    return true;
  });
  return count;
}

/// The most divisions, remainders, minima and maxima of variables that one index in `e` has.
int index_operations(const PrimExpr& e) {
  int most = 0;
  expr::for_each_dim(e, [&](const Dim& dim) {
    int count = 0;
    for_each_atom(dim, [&](const AtomPtr& atom) {
      count += !atom->is_leaf() && (atom->leaves & variable_bit) != 0 ? 1 : 0;
    });
    most = std::max(most, count);
  });
  return most;
}

/// The most factors in one term of an index in `e`. Each broadcast of an unknown size adds one.
std::size_t index_factors(const PrimExpr& e) {
  std::size_t most = 0;
  expr::for_each_dim(e, [&](const Dim& dim) {
    for (const Term& term : terms(dim)) most = std::max(most, term.factors.size());
  });
  return most;
}

PrimExpr definition_at(const Stage& producer, const PrimExpr& read) {
  return expr::substitute(producer.body, producer.axes, read->args);
}

PrimExpr inlined(const Stage& producer, const PrimExpr& body) {
  const PrimExpr zero = expr::make_constant(DType::float32, 0);
  return expr::rewrite(body, [&](const PrimExpr& e) {
    if (e.op() == Op::read && e->tensor == producer.tensor) return definition_at(producer, e);
    // The templates know an operand that is padded and then widened.
    if (e.op() != Op::if_then_else || !is_widening(e.arg(1)) || !e.arg(2).same_as(zero)) return e;
    return expr::cast(e.dtype(), expr::if_then_else(e.arg(0), e.arg(1).arg(0), 0));
  });
}

bool would_recompute(const Stage& producer, const Stage& reader, const Use& use) {
  Dim evaluations = volume(reader.axes) * (use.reduce.defined() ? volume(use.reduce->axes) : 1);
  for (const PrimExpr& outer : use.reduce.defined() ? expr::reductions_of(reader.body) : Exprs()) {
    if (std::ranges::count(expr::reductions_of(outer.arg(0)), use.reduce.get(), &PrimExpr::get) > 0)
      evaluations = evaluations * volume(outer->axes);
  }
  const std::int64_t elements = size_hint(volume(producer.axes));
  if (size_hint(evaluations) <= (reader.is_packing ? 2 * elements : elements)) return false;
  // Under a guard, as in a concatenation, the reader's size says nothing. Its indices tell.
  const auto matters = [&](const Dim& axis) { return extent_of(axis) == 1 || expr::uses(use.read, axis); };
  return !use.guarded || use.reduce.defined() || !expr::are_plain(use.read->args) ||
         index_operations(use.read) > 0 || !std::ranges::all_of(reader.axes, matters);
}

/// Whether an axis of the read is broadcast in some runs only, so that nothing bounds how often it is read.
bool may_be_broadcast(const Stage& reader, const Use& use) {
  return std::ranges::any_of(reader.axes, [&](const Dim& axis) {
    return std::ranges::any_of(use.read->args, [&](const PrimExpr& index) {
      const auto stride = stride_of(index->index, axis);
      return stride && !stride->is_constant() && range_of(*stride).high == 1;
    });
  });
}

/// A window reduction tests padding as it goes, if that is once for a long run of channels, or once for a
/// vector.
bool absorbs_padding(const Stage& padding, const Stage& reader, const Use& use) {
  if (!use.reduce.defined() || use.guarded) return false;
  const PrimExpr padded = definition_at(padding, use.read);
  if (padded.op() != Op::if_then_else) return true;
  Dim run = 1;
  for (const Dim& axis : use.reduce->axes)
    run = run * (expr::uses(padded.arg(0), axis) ? 1 : extent_of(axis));
  if (run != 1) return run.is_constant() && run.value() >= 16;
  return !std::holds_alternative<Contraction>(match_contraction(reader.axes, inlined(padding, reader.body)));
}

/// Narrow weights stay narrow if a product's template can widen them, or if only some are looked up.
bool absorbs_dequantising(const Stage& weights, const Stage& reader, const Use& use) {
  if (!weights.tensor->is_constant || reader.tensor->is_constant) return false;
  Axes axes = weights.axes;
  Exprs body = {weights.body};
  split_variables(axes, body);
  if (!is_dequantising(body[0], axes)) return false;
  if (!expr::are_plain(use.read->args)) return true;
  if (!use.reduce.defined()) return false;
  const auto match = match_contraction(reader.axes, reader.body);
  const auto* form = std::get_if<Contraction>(&match);
  return form != nullptr &&
         std::ranges::count(expr::reads_of(form->b.value), use.read.get(), &PrimExpr::get) > 0;
}

/// Whether a running reduction, which takes one pass, would no longer be one, for most of its elements.
bool would_stop_running(const Stage& producer, const Stage& reader, const Use& use) {
  const auto runs = Runs::match(producer.axes, producer.body);
  return runs && !axes_used(use.read.arg(runs->axis), reader.axes).empty() &&
         !Runs::match(reader.axes, definition_at(producer, use.read));
}

/// Why `producer` cannot be inlined at a use, or nothing if it can. `is_only_use` covers all its readers.
std::string obstacle(const Stage& producer, const Stage& reader, const Use& use, bool is_only_use) {
  const PrimExpr& body = producer.body;
  for (std::size_t i = 0; i < producer.axes.size(); ++i) {
    if (use.read.arg(i).op() != Op::index && !expr::uses(body, producer.axes[i]))
      return "an index into it must be checked";
  }
  const int operations = count_operations(body);
  const bool is_free =
      is_view(body) || is_widening(body) ||
      (!body->has_read && !body->has_reduce && operations <= 4 && size_hint(operation_count(body)) <= 4);
  if (!is_free && !(is_padded_view(body) && absorbs_padding(producer, reader, use)) &&
      !absorbs_dequantising(producer, reader, use) && !absorbs_rescaling(body, use)) {
    if (producer.tensor->is_constant && !reader.tensor->is_constant) return "it is a constant";
    if (!is_only_use) return "it is read in several places";
    if (would_recompute(producer, reader, use) && !is_scaling(body, use))
      return "its reader uses each element several times";
    // Otherwise a product before it, which could not follow, would store floats.
    if (reader.body->has_reduce && expr::Quantisation::of(body)) return "it takes least memory as bytes";
  }
  if (reader.body->depth + body->depth > expr::max_expression_depth / 2 ||
      (!is_view(body) && !expr::as_constant(body) &&
       operations + count_operations(reader.body) > most_operations)) {
    return "its reader is large enough";
  }
  if (const PrimExpr definition = definition_at(producer, use.read);
      index_operations(definition) > most_index_operations || index_factors(definition) > most_index_factors)
    return "its reader's indices would be too complex";
  if (body->has_reduce) {
    if (reader.body->has_reduce) return "its reader has a reduction already";
    if (use.guarded || !expr::are_plain(use.read->args)) return "its reader needs only some of its elements";
    if (index_operations(split_axes(reader.axes, use.read).body) > 0) return "its reader mixes up its axes";
    if (would_stop_running(producer, reader, use)) return "its reader would sum each prefix from its start";
    // A product is worth the risk: attention's scores often meet a mask whose sizes have other names.
    if (expr::reads_of(expr::reductions_of(body)[0]).size() == 1 && may_be_broadcast(reader, use))
      return "its reader may use each element several times";
  }
  return {};
}

void inline_stages(Module& module, FunctionRef<bool(const Stage& producer, const Stage& reader)> allowed) {
  // Last stage first, so that when a stage's turn comes, the stages that will read it are final in number.
  std::unordered_map<const expr::TensorNode*, std::set<Stage*>> readers;
  for (Stage& producer : std::views::reverse(module.stages)) {
    const std::set<Stage*> its_readers = std::move(readers[producer.tensor.get()]);
    if (its_readers.empty() && producer.result < 0) continue;

    bool fuses = producer.result < 0 && !producer.is_packing;
    if (producer.result >= 0) producer.why_stored = "it is a result";
    for (const Stage* reader : its_readers) {
      fuses = fuses && allowed(producer, *reader);
      const std::vector<Use> uses =
          fuses ? UseFinder(producer.tensor).find(reader->body) : std::vector<Use>();
      for (const Use& use : uses) {
        if (!fuses) break;
        producer.why_stored = obstacle(producer, *reader, use, its_readers.size() == 1 && uses.size() == 1);
        fuses = producer.why_stored.empty();
      }
    }

    const Exprs reads = expr::reads_of(producer.body);
    for (Stage* reader : fuses ? its_readers : std::set<Stage*>{&producer}) {
      for (const PrimExpr& read : reads) readers[read->tensor.get()].insert(reader);
      if (!fuses) continue;
      reader->rewrite([&](const PrimExpr& e) { return inlined(producer, e); });
      reader->origins.insert(reader->origins.begin(), producer.origins.begin(), producer.origins.end());
    }
  }
  remove_dead_stages(module);
}

}  // namespace

void fuse(Module& module, const Target&) {
  inline_stages(module, [](const Stage&, const Stage&) { return true; });
}

void fuse_into_packing(Module& module, const Target&) {
  inline_stages(module, [](const Stage& producer, const Stage& reader) {
    return reader.is_packing && !producer.body->has_reduce;
  });
}

void fuse_views(Module& module, const TensorSet& views) {
  inline_stages(module,
                [&](const Stage& producer, const Stage&) { return views.contains(producer.tensor.get()); });
}

}  // namespace tensorkiln::passes
