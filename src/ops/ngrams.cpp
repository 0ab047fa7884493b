// TfIdfVectorizer, on tokens that are integers, as strings are after import.
#include <algorithm>
#include <map>

#include "expr/operation.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

using Integers = std::vector<std::int64_t>;

/// It bounds the memory that a small file can ask for.
constexpr std::int64_t most_columns = 1 << 26;

/// For each length in use, a sorted table whose rows are an n-gram and then its column of the result.
Tensors vocabularies(const Call& call, const Integers& columns) {
  const Integers pool = call.integers("pool_int64s");
  Integers starts = call.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  if (starts[0] < 0 || !std::ranges::is_sorted(starts))
    fail(ErrorKind::value, "ngram_counts must be ascending positions in pool_int64s");
  Tensors tables;
  std::size_t seen = 0;
  for (std::int64_t length = 1; length < std::ssize(starts); ++length) {
    const std::int64_t first = starts[length - 1], tokens = starts[length] - first;
    if (tokens % length != 0 || seen + tokens / length > columns.size())
      fail(ErrorKind::value, "the {}-grams in pool_int64s do not fit ngram_counts and ngram_indexes", length);
    std::map<Integers, std::int64_t> sorted;
    for (auto gram = pool.begin() + first; gram != pool.begin() + starts[length]; gram += length)
      sorted[{gram, gram + length}] = columns[seen++];
    if (sorted.empty() || length < call.integer("min_gram_length") ||
        length > call.integer("max_gram_length"))
      continue;
    Integers rows;
    for (const auto& [gram, column] : sorted) {
      rows.insert(rows.end(), gram.begin(), gram.end());
      rows.push_back(column);
    }
    tables.push_back(constant_of(rows, {std::ssize(sorted), length + 1}, "vocabulary"));
  }
  return tables;
}

/// The `weights` attribute, reordered from the pool's order to that of the result's columns.
expr::Tensor weights_by_column(const Call& call, const Integers& columns, std::int64_t width) {
  const std::vector<double> given = call.reals("weights");
  if (!given.empty() && given.size() != columns.size())
    fail(ErrorKind::value, "there are {} weights for {} n-grams", given.size(), columns.size());
  std::vector<float> weights(width, 1);
  for (std::size_t i = 0; i < given.size(); ++i) weights[columns[i]] = static_cast<float>(given[i]);
  return constant_of(weights, {width}, "weights");
}

expr::Tensor tf_idf(Call& call) {
  const expr::Tensor& x = integer_input(call, 0, 1);
  if (x.rank() > 2) fail(ErrorKind::value, "X must have 1 or 2 axes");
  const Integers columns = call.integers("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0 || std::ranges::max(columns) >= most_columns)
    fail(ErrorKind::value, "ngram_indexes must list positions from 0 to {}", most_columns - 1);
  const std::int64_t width = std::ranges::max(columns) + 1, skips = call.integer("max_skip_count");
  if (skips < 0) fail(ErrorKind::value, "max_skip_count is negative");

  Tensors operands = vocabularies(call, columns);
  operands.insert(operands.begin(), cast_to(DType::int64, x));
  const expr::Tensor counts = expr::host_call({"count_ngrams", {{"max_skip_count", skips}}}, operands,
                                              {{DType::int64, with(x.shape(), x.rank() - 1, width)}})[0];
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "TF") return cast_to(DType::float32, counts);
  const expr::Tensor weights = weights_by_column(call, columns, width);
  const auto element = [&](const Indices& i) {
    return cast(DType::float32, mode == "IDF" ? minimum(counts(i), 1) : counts(i)) * weights(i.back());
  };
  return expr::compute(counts.shape(), element, "weighted");
}

}  // namespace

void define_ngrams(Table& table) {
  table.add(
      {"TfIdfVectorizer", 9, "X -> Y",
       "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s weights"},
      tf_idf);
}

}  // namespace tensorkiln::ops
