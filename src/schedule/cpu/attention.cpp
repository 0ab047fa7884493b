// The attention template: a sweep over blocks of keys, with a running maximum and sum for each row.
//
// With many rows, vectors lie along the queries. Keys and values are then broadcast, so they need no packing,
// and the softmax has no step across lanes. With few rows, vectors lie along a key or a value, which is read
// in place.
#include <algorithm>
#include <bit>

#include "expr/build.h"
#include "expr/intervals.h"
#include "expr/reduce.h"
#include "ir/estimate.h"
#include "schedule/accumulate.h"
#include "schedule/cpu/templates.h"

namespace tensorkiln::schedule {
namespace {

constexpr std::int64_t queries_in_tile = 64;
/// A multiple of the register tiles' heights. On Zen 5, from 72 to 192 are equally fast.
constexpr std::int64_t keys_in_block = 96;
/// Memory is idle between one block's scores and the next one's. On Zen 5, 64 reads a seventh more slowly.
constexpr std::int64_t keys_in_block_for_few = 32;
constexpr std::int64_t longest_prefetch = 256;

/// A mask hides a key by taking its logit to -inf or near the lowest float, far below any score.
constexpr double ordinary_logit = 1e30, hidden_logit = -1e38;

PrimExpr real(double x) { return expr::make_constant(DType::float32, x); }

/// The vectors in a register tile, which then has six rows.
std::int64_t widest_panel(const Target& target) { return target.vector_registers >= 32 ? 4 : 2; }

/// Several axes as one row-major index, in flattened formulas.
Dim as_one(const Axes& axes, std::string_view name, std::initializer_list<PrimExpr*> formulas) {
  const Dim index = make_variable(name, volume(axes));
  const Substitution digits = assign(axes, unflatten_index(index, extents_of(axes)));
  for (PrimExpr* e : formulas) *e = rejoin_indices(expr::substitute(*e, digits));
  return index;
}

/// `element(m, n) = epilogue(sum of a * b over k)`, by the contraction template. The columns `n` are one
/// panel.
void multiply(Builder& b, const Dim& m, const Dim& n, const Dim& k, const PrimExpr& left,
              const PrimExpr& right, const PrimExpr& element, Rewrite epilogue) {
  const PrimExpr sum = expr::sum(left * right, {k});
  Nest nest{{{m, n}, epilogue(sum)}, element};
  if (sum.op() == Op::reduce) {
    Contraction form{
        sum, {left}, {right, Packing{make_variable("panel", 1), make_variable("column", extent_of(n))}},
        {},  {m},    {n}};
    form.b.packing->element = expr::substitute(right, {{n, form.b.packing->column}});
    nest.set_form(std::move(form));
  }
  schedule_nest(b, nest);
}

/// Some rows at one value of the batch axes. Its formulas are flattened.
class Sweep {
 public:
  /// `point` places the batch axes, and gives the rows in terms of `row`.
  Sweep(Builder& b, const Nest& nest, const Substitution& point, Dim row)
      : b_(b), row_(std::move(row)), score_(expr::placeholder({1}, DType::float32, "score")(0)) {
    const Attention& form = *nest.attention();
    const auto placed = [&](const PrimExpr& e) {
      return b.flatten(expr::substitute(e, point + units_at_zero(nest.axes)));
    };
    query_ = placed(form.query);
    key_ = placed(form.key);
    value_ = placed(form.value);
    logit_ = placed(expr::replace(form.logit, form.score, score_));
    for (PrimExpr* sum : {&sums_.largest, &sums_.total, &sums_.mixed})
      *sum = expr::placeholder({1}, DType::float32, "sum")(0);
    result_ = placed(form.epilogue(nest.body, sums_));
    element_ = placed(nest.element);
    masked_ = placed(form.logit);
    j_ = as_one(form.keys(), "j", {&key_, &value_, &logit_, &masked_});
    d_ = as_one(form.score->axes, "d", {&query_, &key_});
    c_ = as_one(form.columns, "c", {&value_, &result_, &element_});
    repeats_ = form.repeats;
    length_ = b.let("length", substitute(form.length, point), extent_of(j_) + 1);
  }

  void by_queries() {
    const int lanes = b_.target().lanes();
    const Dim &rows = extent_of(row_), vectors = ceildiv(rows, lanes);
    const expr::Tensor queries = floats("queries", {extent_of(d_), queries_in_tile}),
                       mixed = floats("mixed", {extent_of(c_), queries_in_tile});
    declare_sums(queries_in_tile);
    const Dim padded = make_variable("row", vectors * lanes), last = make_variable("lane", lanes);
    b_.branch(expr::lt(0, length_), [&] {
      fill({d_, last}, queries(d_, (vectors - 1) * lanes + last), real(0));
      fill({d_, row_}, queries(d_, row_), query_);
    });

    const auto reset = [&] {
      fill({c_, padded}, mixed(c_, padded), real(0));
      reset_sums(padded);
    };
    sweep(keys_in_block, reset, [&](const Dim& first, const Dim& j) {
      const Substitution block = {{j_, first + j}};
      const Block operands{.queries = queries,
                           .keys = readable("keys", j, d_, expr::substitute(key_, block)),
                           .values = readable("values", j, c_, expr::substitute(value_, block)),
                           .mixed = mixed,
                           .logit = staged_in_rows(expr::substitute(logit_, block), j),
                           .first = first,
                           .j = j};
      const std::int64_t wide = widest_panel(b_.target());
      b_.loop("panel", floordiv(vectors, wide),
              [&](const Dim& i) { panel(operands, i * wide * lanes, wide * lanes); });
      b_.loop("vector", mod(vectors, wide),
              [&](const Dim& i) { panel(operands, (floordiv(vectors, wide) * wide + i) * lanes, lanes); });
    });
    finish(mixed(c_, row_));
  }

  void by_depth() {
    const int lanes = b_.target().lanes();
    const Dim &rows = extent_of(row_), &columns = extent_of(c_);
    const expr::Tensor queries = floats("queries", {rows, extent_of(d_)}),
                       mixed = floats("mixed", {rows, columns}),
                       weights = floats("weights", {rows, keys_in_block_for_few}),
                       factors = floats("factors", {rows});
    declare_sums(rows);
    b_.branch(expr::lt(0, length_), [&] { fill({row_, d_}, queries(row_, d_), query_); });

    const auto reset = [&] {
      fill({row_, c_}, mixed(row_, c_), real(0));
      reset_sums(row_);
    };
    sweep(keys_in_block_for_few, reset, [&](const Dim& first, const Dim& j) {
      score_by_depth(queries, weights, first, extent_of(j));
      b_.loop("row", rows, [&](const Dim& row) {
        const PrimExpr weight = weights(row, j), factor = factors(row);
        fill({j}, weight,
             expr::replace(expr::substitute(logit_, {{row_, row}, {j_, first + j}}), score_, weight));
        b_.store(factor, largest_(row));
        b_.store(
            largest_(row),
            expr::maximum(largest_(row), accumulate_along(b_, b_.flatten(expr::reduce_max(weight, {j})))));
        b_.store(factor, expr::exp(factor - SoftmaxSums::shift(largest_(row))));
        fill({j}, weight, expr::exp(weight - SoftmaxSums::shift(largest_(row))));
        b_.store(total_(row),
                 total_(row) * factor + accumulate_along(b_, b_.flatten(expr::sum(weight, {j}))));
      });
      PrimExpr value = expr::substitute(value_, {{j_, first + j}});
      if (!as_plain_operand(value)) value = staged("values", j, c_, value, keys_in_block_for_few);
      std::int64_t width = widest_panel(b_.target()) * lanes;
      while (columns.value() % width != 0) width -= lanes;
      b_.loop("panel", columns.value() / width, [&](const Dim& i) {
        const Dim n = make_variable("n", width), column = i * width + n;
        multiply(b_, row_, n, j, weights(row_, j), expr::substitute(value, {{c_, column}}),
                 mixed(row_, column),
                 [&](const PrimExpr& sum) { return expr::fma(mixed(row_, column), factors(row_), sum); });
      });
    });
    finish(mixed(row_, c_));
  }

 private:
  /// A block of keys, for a tile of queries.
  struct Block {
    expr::Tensor queries;
    PrimExpr keys, values;
    expr::Tensor mixed;
    PrimExpr logit;
    Dim first, j;
  };

  expr::Tensor floats(std::string name, Shape shape) {
    return b_.scratch(std::move(name), DType::float32, std::move(shape));
  }
  void fill(Axes axes, const PrimExpr& element, const PrimExpr& value) {
    schedule_pointwise(b_, {{std::move(axes), value}, element});
  }

  /// A copy in scratch, as float32.
  PrimExpr staged(std::string name, const Dim& j, const Dim& inner, const PrimExpr& value,
                  std::int64_t most) {
    PrimExpr copy = floats(std::move(name), {most, extent_of(inner)})(j, inner);
    fill({j, inner}, copy, value);
    return copy;
  }

  /// The keys or the values of a block as a plain read: in place, unless they would crowd into a few sets of
  /// L1.
  PrimExpr readable(std::string name, const Dim& j, const Dim& inner, const PrimExpr& value) {
    constexpr int crowding_stride = 256;
    const auto stride =
        value.op() == Op::read && expr::are_plain(value->args) && stride_along(value, inner) == 1
            ? stride_along(value, j)
            : std::nullopt;
    const bool stays = stride && (*stride == extent_of(inner) || mod(*stride, crowding_stride) != 0);
    return stays ? value : staged(std::move(name), j, inner, value, keys_in_block);
  }

  /// Moves what differs between rows and reads memory to scratch, in which rows are contiguous and fill their
  /// vectors.
  PrimExpr staged_in_rows(const PrimExpr& logit, const Dim& j) {
    const auto has_score = [&](const PrimExpr& e) {
      return std::ranges::count(expr::reads_of(e), score_.get(), &PrimExpr::get) > 0;
    };
    return expr::replace(logit, [&](const PrimExpr& e) -> PrimExpr {
      if (has_score(e)) return {};
      if (!expr::uses(e, row_) || (!e->has_read && !expr::may_fail(e))) return e;
      const bool by_key = expr::uses(e, j),
                 is_whole = !is_arithmetic(e.op()) && e.op() != Op::select && !is_conversion(e.op());
      if (by_key && !is_whole) return {};
      const Axes axes = by_key ? Axes{j, row_} : Axes{row_};
      const PrimExpr copy = b_.scratch(
          "bias", e.dtype(), by_key ? Shape{keys_in_block, queries_in_tile} : Shape{queries_in_tile})(axes);
      fill(axes, copy, e);
      return copy;
    });
  }

  void declare_sums(const Dim& rows) {
    largest_ = floats("largest", {rows});
    total_ = floats("total", {rows});
  }

  void reset_sums(const Dim& row) {
    fill({row}, largest_(row), expr::lowest_value(DType::float32));
    fill({row}, total_(row), real(0));
  }

  /// Runs `block(first, j)` on blocks that cover every key which some row sees.
  void sweep(std::int64_t size, Builder::Body reset, FunctionRef<void(const Dim&, const Dim&)> block) {
    const auto cover = [&](const Dim& first, const Dim& end) {
      reset();
      b_.loop("block", ceildiv(max(end - first, 0), size), [&](const Dim& i) {
        const Dim start = b_.let("start", first + i * size, extent_of(j_));
        block(start, make_variable("j", b_.let("keys", min(size, end - start), size + 1)));
      });
    };
    const expr::Tensor ends = b_.scratch("ends", DType::int64, {2});
    if (const auto most = expr::as_constant(most_between(ends(0), ends(1)));
        most && !(most->to_double() <= hidden_logit))
      return cover(0, length_);

    // If a row sees no key, those that a finite mask hides do count. The second attempt takes them in.
    b_.loop("attempt", 2, [&](const Dim& attempt) {
      const auto run = [&] {
        find_ends(ends,
                  expr::select(expr::lt(attempt, 1), real(hidden_logit), expr::lowest_value(DType::float32)));
        const Dim first = b_.load("first", ends(0), extent_of(j_) + 1),
                  end = b_.load("end", ends(1), extent_of(j_) + 1);
        cover(first, end);
        const PrimExpr least = accumulate_along(b_, expr::reduce_min(largest_(row_), {row_}));
        b_.store(ends(0), expr::cast(DType::int64,
                                     expr::lt(least, hidden_logit / 2) & expr::lt(end - first, length_)));
      };
      b_.branch(expr::lt(attempt, 1), [&] { b_.store(ends(0), 1); });
      b_.branch(expr::ne(ends(0), 0), run);
    });
  }

  /// The most that a logit can be, for keys from `first` to `last`.
  PrimExpr most_between(const PrimExpr& first, const PrimExpr& last) const {
    const std::pair<Dim, expr::Bounds> ranges[] = {{j_, {first, last}}, {row_, {0, extent_of(row_) - 1}}};
    return expr::bounds_of(masked_, ranges, ordinary_logit).high;
  }

  /// Narrows the range of keys from both ends by bisection, dropping those whose logits are at most `limit`.
  void find_ends(const expr::Tensor& ends, const PrimExpr& limit) {
    const PrimExpr first = ends(0), end = ends(1);
    b_.store(first, 0);
    b_.store(end, length_);
    const auto steps = static_cast<int>(std::bit_width(
        static_cast<std::uint64_t>(std::min<std::int64_t>(range_of(extent_of(j_)).high, 1 << 24))));
    b_.loop("step", steps, [&](const Dim& step) {
      const PrimExpr size = PrimExpr(1) << PrimExpr(steps - 1 - step);
      b_.branch(expr::le(size, end - first), [&] {
        b_.store(end, end - expr::select(expr::le(most_between(end - size, end - 1), limit), size, 0));
        const PrimExpr drops =
            expr::le(size, end - first) & expr::le(most_between(first, first + size - 1), limit);
        b_.store(first, first + expr::select(drops, size, 0));
      });
    });
  }

  /// One block of keys, for `width` rows from `start` on.
  void panel(const Block& x, const Dim& start, std::int64_t width) {
    const expr::Tensor weights = floats("weights", {keys_in_block, width}),
                       factors = floats("factors", {width});
    const Dim &count = extent_of(x.j), n = make_variable("n", width), row = start + n;
    const std::int64_t height = width == b_.target().lanes() ? 8 : 6;
    b_.loop("tile", ceildiv(count, height), [&](const Dim& tile) {
      if (width > b_.target().lanes() && key_.op() != Op::read) {
        b_.loop("key", height, [&](const Dim& i) {
          prefetch(key_, d_, x.first + keys_in_block + tile * height + i);
          prefetch(value_, c_, x.first + keys_in_block + tile * height + i);
        });
      }
      // The last tile repeats the last key.
      const Dim m = make_variable("m", height), j = min(tile * height + m, count - 1);
      const PrimExpr logit = expr::substitute(x.logit, {{x.j, j}, {row_, row}});
      multiply(b_, m, n, d_, expr::substitute(x.keys, {{x.j, j}}), x.queries(d_, row),
               weights(tile * height + m, n),
               [&](const PrimExpr& score) { return expr::replace(logit, score_, score); });
    });

    b_.lanes(static_cast<int>(width), width, [&](const Dim& lane) {
      const auto held = [&](const char* name) {
        return b_.registers(name, DType::float32, 1, static_cast<int>(width))(lane);
      };
      const PrimExpr largest = held("largest"), shift = held("shift"), sum = held("sum");
      const PrimExpr old_largest = largest_(start + lane), total = total_(start + lane);
      b_.store(largest, old_largest);
      // This passes over a NaN, which reaches the sum.
      b_.loop("j", count, [&](const Dim& j) {
        b_.store(largest, expr::select(expr::gt(weights(j, lane), largest), weights(j, lane), largest));
      });
      b_.store(shift, SoftmaxSums::shift(largest));
      b_.store(factors(lane), expr::exp(old_largest - shift));
      b_.store(old_largest, largest);
      b_.store(sum, real(0));
      b_.loop("j", count, [&](const Dim& j) {
        b_.store(weights(j, lane), expr::exp(weights(j, lane) - shift));
        b_.store(sum, sum + weights(j, lane));
      });
      b_.store(total, expr::fma(total, factors(lane), sum));
    });

    multiply(b_, c_, n, x.j, x.values, weights(x.j, n), x.mixed(c_, row),
             [&](const PrimExpr& sum) { return expr::fma(x.mixed(c_, row), factors(n), sum); });
  }

  /// The scores of `count` keys. Each key leaves a vector of partial sums, and a tree of shuffles adds up a
  /// vector's worth of those into one.
  void score_by_depth(const expr::Tensor& queries, const expr::Tensor& scores, const Dim& first,
                      const Dim& count) {
    const int lanes = b_.target().lanes();
    const std::int64_t rows = extent_of(row_).value();
    const expr::Tensor partial = floats("partial", {rows, lanes, lanes});
    b_.loop("group", ceildiv(count, lanes), [&](const Dim& group) {
      b_.loop("key", lanes, [&](const Dim& i) {
        const Dim j = first + min(group * lanes + i, count - 1);
        prefetch(key_, d_, j + keys_in_block_for_few);
        prefetch(value_, c_, j + keys_in_block_for_few);
        b_.lanes(lanes, lanes, [&](const Dim& lane) {
          Exprs elements, sums;
          for (std::int64_t r = 0; r < rows; ++r) {
            PrimExpr sum;
            for (std::int64_t d = 0; d < extent_of(d_).value(); d += lanes) {
              const PrimExpr key = expr::substitute(key_, {{j_, j}, {d_, d + lane}}),
                             query = queries(r, d + lane);
              sum = d == 0 ? key * query : expr::fma(key, query, sum);
            }
            elements.push_back(partial(r, i, lane));
            sums.push_back(sum);
          }
          b_.store_together(std::move(elements), std::move(sums));
        });
      });
      b_.loop("row", rows, [&](const Dim& row) {
        b_.lanes(lanes, lanes, [&](const Dim& lane) {
          expr::Tensor level = b_.registers("partial", DType::float32, lanes, lanes);
          for (int i = 0; i < lanes; ++i) b_.store(level(i * lanes + lane), partial(row, i, lane));
          for (int vectors = lanes / 2; vectors > 0; vectors /= 2) {
            const expr::Tensor next = b_.registers("partial", DType::float32, vectors, lanes);
            for (int i = 0; i < vectors; ++i)
              b_.store(next(i * lanes + lane),
                       level(2 * (i * lanes + lane)) + level(2 * (i * lanes + lane) + 1));
            level = next;
          }
          b_.store(scores(row, group * lanes + lane), level(lane));
        });
      });
    });
  }

  /// Fetches the key or the value at `j`, which need not exist.
  void prefetch(const PrimExpr& operand, const Dim& inner, const Dim& j) {
    for (const PrimExpr& read : expr::reads_of(operand)) {
      if (!expr::are_plain(read->args) || !expr::uses(read, j_) || stride_along(read, inner) != 1) continue;
      for (std::int64_t i = 0; i < std::min(size_hint(extent_of(inner)), longest_prefetch);
           i += cache_line_bytes / itemsize(read.dtype()))
        b_.prefetch(expr::substitute(read, {{j_, j}, {inner, i}}));
    }
  }

  void finish(const PrimExpr& mixed) {
    const PrimExpr result = expr::replace(result_, [&](const PrimExpr& e) {
      return e.same_as(sums_.largest) ? largest_(row_)
             : e.same_as(sums_.total) ? total_(row_)
             : e.same_as(sums_.mixed) ? mixed
                                      : PrimExpr();
    });
    fill(repeats_ + Axes{row_, c_}, element_, result);
  }

  Builder& b_;
  Dim row_, j_, d_, c_;  ///< A row of the tile, a key, a term of a score, and a column.
  Axes repeats_;
  Dim length_;
  PrimExpr query_, key_, value_;
  PrimExpr score_, logit_;  ///< A stand-in, and the formula of it.
  PrimExpr masked_;         ///< That formula with the score itself, of which nothing is known.
  SoftmaxSums sums_;        ///< Stand-ins,
  PrimExpr result_;         ///< and the formula of them.
  PrimExpr element_;
  expr::Tensor largest_, total_;
};

}  // namespace

void schedule_attention(Builder& b, const Nest& nest) {
  const Attention& form = *nest.attention();
  const Dim is_few = form.has_few_rows(),
            queries = form.queries() != nullptr ? *form.queries() : make_variable("i", 1);
  b.note({Template::attention, is_few == 1 ? std::vector{volume(form.rows).value(), keys_in_block_for_few}
                                           : std::vector{queries_in_tile, keys_in_block}});
  // With few rows, one chunk has them all. Otherwise the heads that share keys are separate chunks.
  Axes heads = form.rows;
  std::erase(heads, queries);
  const Dim tiles = ceildiv(extent_of(queries), queries_in_tile),
            each = choose(is_few, 1, volume(heads) * tiles);

  b.parallel(volume(form.batch) * each, [&](const Dim& chunk) {
    const std::vector<Dim> place = b.let_indices("batch", chunk, extents_of(form.batch) + Shape{each});
    const Substitution origin = assign(form.batch, std::span(place).first(form.batch.size()));
    const auto with_few = [&] {
      const Axes rows = is_few == 1 ? form.rows : heads;
      const Dim row = make_variable("row", volume(rows));
      Substitution point = origin + assign(rows, unflatten_index(row, extents_of(rows)));
      if (is_few != 1) point.emplace_back(queries, 0);
      Sweep(b, nest, point, row).by_depth();
    };
    const auto with_many = [&] {
      const std::vector<Dim> tile = b.let_indices("tile", place.back(), extents_of(heads) + Shape{tiles});
      const Dim first = tile.back() * queries_in_tile;
      const Dim count =
          mod(extent_of(queries), queries_in_tile) == 0
              ? queries_in_tile
              : b.let("rows", min(queries_in_tile, extent_of(queries) - first), queries_in_tile + 1);
      const Dim row = make_variable("row", count);
      Sweep(
          b, nest,
          origin + assign(heads, std::span(tile).first(heads.size())) + Substitution{{queries, first + row}},
          row)
          .by_queries();
    };
    b.branch(expr::lt(0, is_few), with_few, with_many);
  });
}

}  // namespace tensorkiln::schedule
