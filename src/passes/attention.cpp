// Finding attention, however it was written: sum(softmax(logit(sum(q * k))) * v).
#include <algorithm>
#include <map>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/reduce.h"
#include "ir/estimate.h"
#include "passes/split_axes.h"
#include "passes/stage_list.h"

namespace tensorkiln::passes {
namespace {

/// The stages from the scores to the weights, or in the formula of a mask.
constexpr int longest_chain = 8;
/// In a mask that is computed from indices, and in one that also reads an element for each score.
constexpr std::int64_t most_mask_operations = 48, most_added_operations = 16;
/// On each vector of keys or values, which every tile of queries repeats.
constexpr int most_operand_operations = 4;
/// With fewer, most lanes would be idle.
constexpr std::int64_t least_rows = 8, least_keys = 4;
/// The keys of one thread's share, and the number of heads that needs no such shares.
constexpr std::int64_t keys_in_part = 256, enough_heads = 16;

PrimExpr minus_infinity() { return expr::lowest_value(DType::float32); }
PrimExpr marker() { return expr::placeholder({1}, DType::float32, "marker")(0); }

/// Whether `e` folds `term` over an axis like `j`, from the usual start.
bool is_fold_of(const PrimExpr& e, Op op, const PrimExpr& term, const Dim& j) {
  return e.op() == Op::reduce && expr::Reduction(e).is_fold(op) && e->axes.size() == 1 &&
         extent_of(e->axes[0]) == extent_of(j) &&
         (op == Op::add ? is_zero(e.arg(1)) : e.arg(1).same_as(minus_infinity())) &&
         expr::substitute(e.arg(0), {{e->axes[0], j}}).same_as(term);
}

/// The order of the stages, and who reads each.
struct Uses {
  explicit Uses(const Module& module) {
    for (const Stage& stage : module.stages) {
      positions.emplace(stage.tensor.get(), positions.size());
      for (const PrimExpr& read : expr::reads_of(stage.body))
        readers[read->tensor.get()].insert(stage.tensor.get());
    }
  }

  expr::TensorMap<std::size_t> positions;
  expr::TensorMap<TensorSet> readers;
};

/// One attempt to read a sum of `weights * values` as attention.
class Recogniser {
 public:
  Recogniser(const StageList& stages, const Uses& uses, const Stage& stage, const PrimExpr& product)
      : stages_(stages), uses_(uses), stage_(stage), product_(product), j_(product->axes[0]) {}

  /// The stages whose formulas the new body has.
  std::vector<const Stage*> inlined;

  /// The new body, or nothing.
  PrimExpr rewritten(const PrimExpr& weights, const PrimExpr& values) {
    scores_ = find_scores(weights, longest_chain);
    if (scores_ == nullptr) return {};
    const PrimExpr whole = marker();
    PrimExpr weight = from_scores(weights), body = from_scores(expr::replace(stage_.body, product_, whole));
    if (!are_private() || !find_softmax(weight)) return {};

    for (PrimExpr* e : {&weight, &body})
      *e = expr::replace(*e, [&](const PrimExpr& node) {
        return is_fold_of(node, Op::add, power_, j_) ? total_ : PrimExpr();
      });
    const PrimExpr sum = summed(weight, mixed_);
    if (!sum.defined()) return {};
    body = expr::replace(body, whole, expr::select(expr::lt(0, extent_of(j_)), sum, 0));
    if (body->has_reduce) return {};

    SoftmaxSums sums = SoftmaxSums{with_operands_inlined(logit_), 1, operand(values)}.over({j_});
    // A softmax that subtracts the plain maximum gives NaN for a row of -inf.
    const PrimExpr is_undefined = expr::eq(sums.largest, minus_infinity()) & expr::lt(0, extent_of(j_));
    for (const auto& [from, to] : {std::pair(total_, sums.total), std::pair(mixed_, sums.mixed)})
      body = expr::replace(
          body, from,
          is_shift_safe_ ? to : expr::select(is_undefined, std::numeric_limits<double>::quiet_NaN(), to));
    return body;
  }

 private:
  const Stage* find_scores(const PrimExpr& e, int depth) const {
    for (const PrimExpr& read : expr::reads_of(e)) {
      const Stage* stage = depth > 0 && expr::uses(read, j_) ? stages_.producer(read) : nullptr;
      if (stage == nullptr || stage->is_foldable()) continue;
      const PrimExpr definition = StageList::definition_at(*stage, read);
      for (const PrimExpr& reduce : expr::reductions_of(definition)) {
        const auto factors = factors_of(reduce);
        if (factors && expr::uses(factors->first, j_) != expr::uses(factors->second, j_)) return stage;
      }
      if (const Stage* found = definition->has_reduce ? nullptr : find_scores(definition, depth - 1))
        return found;
    }
    return nullptr;
  }

  bool depends_on_scores(const Stage* stage) {
    if (stage == nullptr || stage == scores_) return stage != nullptr;
    // Unrelated stages lie between them too, but the softmax is never far behind.
    constexpr std::size_t farthest = 64;
    const std::size_t first = uses_.positions.at(scores_->tensor.get()),
                      own = uses_.positions.at(stage->tensor.get());
    if (own < first || own > first + farthest) return false;
    if (const auto known = dependents_.find(stage); known != dependents_.end()) return known->second;
    return dependents_[stage] = std::ranges::any_of(expr::reads_of(stage->body), [&](const PrimExpr& read) {
             return depends_on_scores(stages_.producer(read));
           });
  }

  /// With the scores, and all that is computed from them, inlined.
  PrimExpr from_scores(const PrimExpr& e) {
    return expr::replace(e, [&](const PrimExpr& node) -> PrimExpr {
      const Stage* stage = stages_.producer(node);
      if (!depends_on_scores(stage)) return {};
      constexpr int most_expansions = 64;
      if (++expansions_ > most_expansions || e->depth + stage->body->depth > expr::max_expression_depth / 8)
        return node;
      note(stage);
      return from_scores(StageList::definition_at(*stage, node));
    });
  }

  void note(const Stage* stage) {
    if (std::ranges::count(inlined, stage) == 0) inlined.push_back(stage);
  }

  /// Whether nothing else needs the stages that have been inlined.
  bool are_private() const {
    TensorSet inside = {stage_.tensor.get()};
    for (const Stage* stage : inlined) inside.insert(stage->tensor.get());
    return std::ranges::all_of(inlined, [&](const Stage* stage) {
      return stage->result < 0 &&
             std::ranges::all_of(
                 uses_.readers.at(stage->tensor.get()),
                 [&](const expr::TensorNode* reader) { return inside.contains(reader); });
    });
  }

  /// Looks for exp(logit - max(logit)).
  bool find_softmax(const PrimExpr& weight) {
    return has_node(weight, [&](const PrimExpr& e) {
      if (e.op() != Op::exp || e.dtype() != DType::float32 || e.arg(0).op() != Op::sub || !expr::uses(e, j_))
        return false;
      const PrimExpr& shift = e.arg(0).arg(1);
      power_ = e;
      logit_ = e.arg(0).arg(0);
      is_shift_safe_ = shift.op() == Op::select && SoftmaxSums::shift(shift.arg(2)).same_as(shift);
      return is_fold_of(is_shift_safe_ ? shift.arg(2) : shift, Op::max, logit_, j_);
    });
  }

  /// The sum of `weight * value`, from that of `power_ * value`. Undefined unless the weight is linear in the
  /// power.
  PrimExpr summed(const PrimExpr& weight, const PrimExpr& sum) const {
    if (weight.same_as(power_)) return sum;
    const bool chooses = expr::is_choice(weight.op());
    if (!chooses && weight.op() != Op::mul && weight.op() != Op::div) return {};
    Exprs args = weight->args;
    const std::size_t first = chooses ? 1 : 0, inner = expr::uses(args[first], j_) ? first : first + 1;
    const PrimExpr varying = args[inner], other = args[2 * first + 1 - inner];
    if (expr::uses(other, j_) || (chooses && !is_zero(other)) || (weight.op() == Op::div && inner != 0))
      return {};
    args[inner] = summed(varying, sum);
    if (!args[inner].defined()) return {};
    if (chooses && expr::uses(args[0], j_)) {
      // If one probability of a row is NaN, all are.
      const bool is_normalised = has_node(varying, [&](const PrimExpr& e) { return e.same_as(total_); });
      if (!is_normalised || !args[0].same_as(expr::is_nan(varying))) return {};
      args[0] = expr::is_nan(summed(varying, total_));
    }
    return expr::with_args(weight, std::move(args));
  }

  PrimExpr with_operands_inlined(const PrimExpr& logit) {
    return expr::replace(logit, [&](const PrimExpr& e) -> PrimExpr {
      if (e.op() == Op::read) return mask(e, longest_chain);
      if (e.op() != Op::reduce) return {};
      const auto factors = factors_of(e);
      return factors ? expr::sum(operand(factors->first) * operand(factors->second), e->axes) : e;
    });
  }

  /// The formula in the place of a read, if it is short and reads much less than the stored tensor would be.
  PrimExpr mask(const PrimExpr& read, int depth) {
    const Stage* stage = depth > 0 ? stages_.producer(read) : nullptr;
    if (stage == nullptr || stage->body->has_reduce ||
        size_hint(operation_count(stage->body)) > most_mask_operations)
      return read;
    const std::size_t before = inlined.size(), rank = expr::free_variables(read).size();
    PrimExpr formula = expr::replace(StageList::definition_at(*stage, read), [&](const PrimExpr& e) {
      return e.op() == Op::read ? mask(e, depth - 1) : PrimExpr();
    });
    const std::int64_t operations = size_hint(operation_count(formula));
    const auto large = std::ranges::count_if(
        expr::reads_of(formula), [&](const PrimExpr& e) { return expr::free_variables(e).size() >= rank; });
    // What is checked for a whole sample, such as its length, is not checked again for each score.
    const auto is_costly = [&](const PrimExpr& e) {
      return weight_of(e.op()) > 4 || (expr::is_check(e.op()) && expr::uses(e, j_));
    };
    const auto compares = [](const PrimExpr& e) {
      return (e.op() == Op::lt || e.op() == Op::le) && is_integer(e.arg(0).dtype());
    };
    const bool pays = large == 0
                          ? operations <= most_mask_operations
                          : large == 1 && operations <= most_added_operations && has_node(formula, compares);
    if (!pays || has_node(formula, is_costly)) {
      inlined.resize(before);
      return read;
    }
    note(stage);
    return formula;
  }

  /// A query, key or value with what only scales, widens, pads or joins it inlined, so that no cache is
  /// copied.
  PrimExpr operand(PrimExpr e) {
    for (int depth = 0; depth < longest_chain; ++depth) {
      const Exprs reads = expr::reads_of(e);
      const auto read = std::ranges::max_element(
          reads, {}, [](const PrimExpr& x) { return expr::free_variables(x).size(); });
      const Stage* stage = read == reads.end() ? nullptr : stages_.producer(*read);
      if (stage == nullptr || stage->body->has_reduce || stage->result >= 0 || stage->axes.empty() ||
          stage->is_foldable() || uses_.readers.at(stage->tensor.get()).size() > 1) {
        break;
      }
      const PrimExpr next = expr::replace(e, *read, StageList::definition_at(*stage, *read));
      int operations = 0;
      const std::size_t rank = expr::free_variables(*read).size();
      expr::visit(next, [&](const PrimExpr& node) {
        const bool is_per_element = node.op() != Op::read && node->has_read &&
                                    expr::free_variables(node).size() > std::min<std::size_t>(rank - 1, 2);
        operations += is_per_element ? weight_of(node.op()) : 0;
        return is_per_element;
      });
      if (operations > most_operand_operations) break;
      note(stage);
      e = next;
    }
    return e;
  }

  const StageList& stages_;
  const Uses& uses_;
  const Stage& stage_;
  PrimExpr product_;
  Dim j_;
  const Stage* scores_ = nullptr;
  std::map<const Stage*, bool> dependents_;
  int expansions_ = 0;
  PrimExpr power_, logit_;
  bool is_shift_safe_ = false;
  PrimExpr total_ = marker(), mixed_ = marker();
};

bool is_worth_a_sweep(const Stage& stage, const PrimExpr& body) {
  const SplitDefinition split = split_axes(stage.axes, body);
  const auto form = Attention::match(split.axes, split.body);
  if (!form || volume(stage.axes) == 0 || size_hint(volume(form->keys())) < least_keys) return false;
  return form->has_few_rows() == 1 ||
         (form->queries() != nullptr && size_hint(extent_of(*form->queries())) >= least_rows);
}

}  // namespace

void fuse_attention(Module& module, const Target&) {
  const Uses uses(module);
  TensorSet inlined;
  StageList::rewrite_all(module, [&](StageList& stages, Stage& stage) {
    const Exprs reductions = expr::reductions_of(stage.body);
    if (reductions.size() != 1 || reductions[0].dtype() != DType::float32 ||
        reductions[0]->axes.size() != 1 || stage.is_foldable())
      return;
    const PrimExpr& term = reductions[0].arg(0);
    if (!factors_of(reductions[0]) || term.op() != Op::mul) return;
    for (const int weights : {0, 1}) {
      Recogniser recogniser(stages, uses, stage, reductions[0]);
      const PrimExpr body = recogniser.rewritten(term.arg(weights), term.arg(1 - weights));
      if (!body.defined() || !is_worth_a_sweep(stage, body)) continue;
      stage.body = body;
      std::ranges::sort(recogniser.inlined, std::greater(),
                        [&](const Stage* part) { return uses.positions.at(part->tensor.get()); });
      for (const Stage* part : recogniser.inlined) {
        inlined.insert(part->tensor.get());
        stage.origins.insert(stage.origins.begin(), part->origins.begin(), part->origins.end());
      }
      return;
    }
  });
  if (inlined.empty()) return;
  // A mask may be left with one reader, which looks for rows that are wholly hidden.
  remove_dead_stages(module);
  fuse_views(module, inlined);
}

void split_keys(Module& module, const Target&) {
  for (Stage& stage : std::exchange(module.stages, {})) {
    const Attention* form = stage.attention();
    const Dim is_split = form != nullptr && form->keys().size() == 1 && form->length == volume(form->keys())
                             ? form->has_few_rows()
                             : 0;
    std::int64_t heads = 1;
    for (const Dim& axis : is_split != 0 ? form->batch : Axes())
      heads *= extent_of(axis).is_constant() ? extent_of(axis).value() : 1;
    if (is_split != 0 && heads < enough_heads && range_of(form->length).high > 2 * keys_in_part) {
      const Dim &all = form->length, length = choose(is_split, keys_in_part, all);
      const Dim part = make_variable("part", choose(is_split, ceildiv(all, keys_in_part), 1)),
                j = make_variable("j", length), member = make_variable("member", 3),
                position = part * keys_in_part + j;
      const auto within = [&](const PrimExpr& e, const PrimExpr& beyond) {
        return expr::if_then_else(expr::lt(position, all), expr::substitute(e, {{form->keys()[0], position}}),
                                  beyond);
      };
      const SoftmaxSums sums =
          SoftmaxSums{within(form->logit, minus_infinity()), 1, within(form->value, 0)}.over({j});
      const Axes axes = form->batch + Axes{part} + form->rows + Axes{member} + form->columns;
      Stage parts = derive_stage(stage, stage.tensor->name + ".parts", axes,
                                 expr::select(expr::lt(member, 1), sums.largest,
                                              expr::select(expr::lt(member, 2), sums.total, sums.mixed)));
      if (auto swept = Attention::match(axes, parts.body); swept && swept->has_few_rows() == is_split) {
        parts.form = std::move(*swept);
        parts.why_stored = "threads share out its keys";
        const Dim k = make_variable("part", extent_of(part));
        const auto of_part = [&](int which) {
          return expr::substitute(parts.tensor(axes), {{part, k}, {member, which}});
        };
        stage.body = form->epilogue(stage.body, SoftmaxSums{of_part(0), of_part(1), of_part(2)}.over({k}));
        stage.form = Generic();
        module.stages.push_back(std::move(parts));
      }
    }
    module.stages.push_back(std::move(stage));
  }
}

}  // namespace tensorkiln::passes
