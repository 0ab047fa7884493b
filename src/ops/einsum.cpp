// Einstein summation, as a chain of contractions of two operands each.
#include <algorithm>
#include <map>

#include "ops/common.h"
#include "ops/contraction.h"

namespace tensorkiln::ops {
namespace {

/// A letter for each axis. Those that an ellipsis stands for are 1, 2, ... counted from the last.
using Labels = std::string;

struct Operand {
  expr::Tensor tensor;
  Labels labels;
};

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool has_label(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels ellipsis_labels(std::size_t count) {
  Labels labels;
  for (std::size_t k = count; k > 0; --k) labels += static_cast<char>(k);
  return labels;
}

[[noreturn]] void refuse(const Call& call, std::string_view fault) {
  fail(ErrorKind::value, "the equation '{}' {}", call.text("equation"), fault);
}

/// `ellipsis_rank(n)` is the number of axes that an ellipsis stands for in a term of n letters.
Labels parse_term(const Call& call, std::string term, FunctionRef<std::size_t(std::size_t)> ellipsis_rank) {
  const std::size_t ellipsis = term.find("...");
  if (ellipsis != term.npos) term.erase(ellipsis, 3);
  if (!std::ranges::all_of(term, is_letter)) refuse(call, "may have only letters and one '...' in a term");
  return ellipsis == term.npos ? term : term.insert(ellipsis, ellipsis_labels(ellipsis_rank(term.size())));
}

std::pair<std::vector<Operand>, Labels> parse(const Call& call) {
  std::string equation = call.text("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = std::min(equation.find("->"), equation.size());
  std::vector<Operand> operands;
  std::map<char, int> uses;
  for (std::size_t start = 0; start <= arrow;) {
    const std::size_t end = std::min(equation.find(',', start), arrow);
    if (operands.size() == call.inputs().size()) refuse(call, "has more terms than there are inputs");
    const expr::Tensor& tensor = call.input(operands.size());
    const std::size_t rank = tensor.shape().size();
    const Labels labels = parse_term(call, equation.substr(start, end - start),
                                     [&](std::size_t letters) { return rank - std::min(rank, letters); });
    if (labels.size() != rank) refuse(call, "does not fit the rank of " + call.label(operands.size()));
    for (const char label : labels) ++uses[label];
    operands.push_back({tensor, labels});
    start = end + 1;
  }
  if (operands.size() != call.inputs().size()) refuse(call, "has fewer terms than there are inputs");

  const std::size_t ellipsis_rank =
      std::ranges::count_if(uses, [](const auto& use) { return !is_letter(use.first); });
  Labels result = ellipsis_labels(ellipsis_rank);
  if (arrow < equation.size()) {
    result = parse_term(call, equation.substr(arrow + 2), [&](std::size_t) { return ellipsis_rank; });
  } else {
    for (const auto& [label, count] : uses) {
      if (is_letter(label) && count == 1) result += label;
    }
  }
  for (const char label : result) {
    if (!uses.contains(label) || std::ranges::count(result, label) > 1) {
      refuse(call, "must name each axis of its result once, and in some input");
    }
  }
  return {operands, result};
}

/// Whether one of two sizes for a letter may be 1 and broadcast. Allowing for that slows a contraction.
bool may_stretch(Call& call, const Dim& a, const Dim& b) {
  if (call.shape_env.known_equal(a, b)) return false;
  if (call.shape_env.known_equal(a, 1) || call.shape_env.known_equal(b, 1)) return true;
  const Dim neither_is_one = (1 - is_equal(a, 1)) * (1 - is_equal(b, 1));
  return !call.shape_env.assume(max(is_equal(a, b), neither_is_one), "a size of 1 broadcasts along a letter");
}

/// Multiplies one or two operands and sums over every label but those of `result`.
Operand contract(Call& call, const std::vector<Operand>& operands, const Labels& result) {
  std::map<char, Dim> sizes;
  for (const Operand& operand : operands) {
    for (std::size_t axis = 0; axis < operand.labels.size(); ++axis) {
      const char label = operand.labels[axis];
      const Dim& size = operand.tensor.shape()[axis];
      Dim& known = sizes.emplace(label, size).first->second;
      const std::string what =
          is_letter(label) ? fmt::format("the sizes for '{}' differ", label) : "the sizes for '...' differ";
      const bool broadcasts =
          operand.labels.find(label) == axis && (!is_letter(label) || may_stretch(call, known, size));
      known = broadcasts ? call.shape_env.broadcast(known, size, what)
                         : call.shape_env.require_equal(known, size, what);
    }
  }
  Shape shape;
  for (const char label : result) shape.push_back(sizes.at(label));
  const auto element = [&](const Indices& i) {
    std::map<char, Dim> index;
    std::vector<Dim> summed;
    for (const auto& [label, size] : sizes) {
      index[label] =
          has_label(result, label) ? i[result.find(label)] : summed.emplace_back(expr::reduce_axis(size));
    }
    Exprs factors;
    for (const Operand& operand : operands) {
      Indices at;
      Shape whole;
      for (const char label : operand.labels) {
        at.push_back(index.at(label));
        whole.push_back(sizes.at(label));
      }
      factors.push_back(read_broadcast(call, operand.tensor, whole, at));
    }
    return factors.size() == 1 ? sum(widen(factors[0]), summed)
                               : sum_of_products(factors[0], factors[1], summed);
  };
  return {expr::compute(shape, element, "einsum"), result};
}

/// The distinct labels of `labels` that are also in `needed`.
Labels keep_only(const Labels& labels, const Labels& needed) {
  Labels kept;
  for (const char label : labels) {
    if (has_label(needed, label) && !has_label(kept, label)) kept += label;
  }
  return kept;
}

expr::Tensor einsum(Call& call) {
  const DType dtype = shared_dtype(call);
  const auto [operands, result] = parse(call);
  if (operands.size() == 1) return cast_to(dtype, contract(call, operands, result).tensor);

  // For each position, the labels that the result or an operand from there on still uses.
  std::vector<Labels> needed(operands.size() + 1, result);
  for (std::size_t k = operands.size(); k-- > 0;) {
    const Labels both = needed[k + 1] + operands[k].labels;
    needed[k] = keep_only(both, both);
  }
  // An axis that only one operand has is summed before the product, which is then smaller.
  const auto reduced = [&](const Operand& operand, const Labels& others) {
    const Labels kept = keep_only(operand.labels, others);
    return kept == operand.labels ? operand : contract(call, {operand}, kept);
  };
  Operand so_far = reduced(operands[0], needed[1]);
  for (std::size_t k = 1; k < operands.size(); ++k) {
    const Operand next = reduced(operands[k], so_far.labels + needed[k + 1]);
    so_far =
        contract(call, {so_far, next},
                 k + 1 == operands.size() ? result : keep_only(so_far.labels + next.labels, needed[k + 1]));
  }
  return cast_to(dtype, so_far.tensor);
}

}  // namespace

void define_einsum(Table& table) { table.add({"Einsum", 12, "Inputs* -> Output", "equation"}, einsum); }

}  // namespace tensorkiln::ops
