#include "codegen/source/expressions.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "base/zero_divisor.h"
#include "codegen/lanes.h"
#include "codegen/source/arithmetic.h"
#include "devices/device_code.h"
#include "expr/build.h"
#include "expr/expand.h"
#include "expr/traverse.h"

namespace tensorkiln::codegen::source {
namespace {

using expr::Op;
using expr::PrimExpr;

const std::string& in_lane(const Values& values, std::size_t lane) {
  return values[values.size() == 1 ? 0 : lane];
}

/// Whether `e` is known to be a multiple of `factor`, which is a power of two.
bool is_multiple(const PrimExpr& e, int factor) {
  if (e.op() == Op::index) return mod(e->index, factor) == 0;
  if (e.op() == Op::add) return is_multiple(e.arg(0), factor) && is_multiple(e.arg(1), factor);
  return e.op() == Op::mul && (is_multiple(e.arg(0), factor) || is_multiple(e.arg(1), factor));
}

/// The expansions of these work in float64, which most GPUs run at a small fraction of their speed, or else
/// gain only from a CPU's vectors.
bool is_left_to_the_library(const PrimExpr& e) {
  const Op op = e.op();
  if (e.dtype() == DType::float64 && expr::info(op).is_approximate) return op != Op::sigmoid;
  if (op == Op::pow) return !expr::has_simple_exponent(e);
  return op == Op::sin || op == Op::cos || op == Op::tan || op == Op::log10 || op == Op::rem ||
         op == Op::floormod;
}

}  // namespace

void Expressions::bind(const expr::Tensor& buffer, std::string name, MemorySpace space) {
  buffers_[buffer.get()] = {std::move(name), space};
}

void Expressions::in_lanes(const Dim& lane, FunctionRef<void()> body) {
  TK_ASSERT(lanes_ == 0);
  lane_ = lane;
  lanes_ = static_cast<int>(extent_of(lane).value());
  body();
  lanes_ = 0;
}

bool Expressions::varies(const PrimExpr& e) const { return lanes_ != 0 && expr::uses(e, lane_); }

std::string Expressions::uniform_value(const PrimExpr& e) {
  ++statement_;
  const Values values = emit(e);
  TK_ASSERT(values.size() == 1);
  return values[0];
}

Values Expressions::emit(const PrimExpr& e) {
  if (e.op() == Op::constant) return {spell_constant(w_, {e.dtype(), e->bits})};
  if (e.op() == Op::index) return varies(e) ? lane_by_lane(e) : Values{"(i64)" + indices_.spell(e->index)};
  const Known* known = known_.find(e.get());
  if (known != nullptr && known->statement.value_or(statement_) == statement_) {
    read_writable_ = read_writable_ || known->statement.has_value();
    return known->values;
  }
  const bool outer = std::exchange(read_writable_, false);
  Values values = compute(e);
  known_.add(e.get(), {e, values, read_writable_ ? std::optional(statement_) : std::nullopt});
  read_writable_ = read_writable_ || outer;
  return values;
}

Values Expressions::lane_by_lane(const PrimExpr& e) {
  Values values;
  for (int lane = 0; lane < lanes_; ++lane) values.push_back(emit(expr::substitute(e, {{lane_, lane}}))[0]);
  return values;
}

Values Expressions::map(const PrimExpr& e, FunctionRef<std::string(const Values&)> spell) {
  std::vector<Values> operands;
  std::size_t count = 1;
  for (const PrimExpr& arg : e->args) count = std::max(count, operands.emplace_back(emit(arg)).size());
  Values results;
  for (std::size_t lane = 0; lane < count; ++lane) {
    Values x;
    for (const Values& operand : operands) x.push_back(in_lane(operand, lane));
    results.push_back(w_.define(e.dtype(), spell(x)));
  }
  return results;
}

Values Expressions::compute(const PrimExpr& e) {
  const Op op = e.op();
  if (op == Op::read) return load(e);
  if (op == Op::if_then_else) return choose(e);
  if (expr::is_comparison(op) && expr::are_plain(e->args)) return compare_indices(e);

  const DType from = e.arg(0).dtype();
  if (!is_left_to_the_library(e) && !(op == Op::cast && converts_half(w_.dialect(), from, e.dtype()))) {
    if (const auto expanded = expr::expand(e)) return emit(*expanded);
  }
  return map(e, [&](const Values& x) {
    if (expr::is_index_check(op)) return check_index(e, x[0], x[1]);
    if (op == Op::checked_divisor) {
      return fmt::format("{0} != 0 ? {0} : ({1}){2}", x[0], w_.type(from),
                         failure(e, "0", std::to_string(zero_divisor)));
    }
    if (op == Op::select) return fmt::format("{} ? {} : {}", x[0], x[1], x[2]);
    if (op == Op::cast) return spell_cast(w_, from, e.dtype(), x[0]);
    if (op == Op::bitcast) return spell_bitcast(w_, from, e.dtype(), x[0]);
    TK_ASSERT(expr::is_arithmetic(op));
    return spell_arithmetic(w_, op, from, x);
  });
}

Values Expressions::compare_indices(const PrimExpr& e) {
  if (varies(e)) {
    const PrimExpr uniform = same_in_all_lanes(e, lane_);
    return uniform.defined() ? emit(uniform) : lane_by_lane(e);
  }
  const Values x = {indices_.spell(e.arg(0)->index), indices_.spell(e.arg(1)->index)};
  return {w_.define(DType::bool_, spell_arithmetic(w_, e.op(), DType::int64, x))};
}

/// A call that records that the check `e` failed, and gives 0.
std::string Expressions::failure(const PrimExpr& e, const std::string& index,
                                 const std::string& extent) const {
  const auto check = std::ranges::find(kernel_.checks, e->label);
  TK_ASSERT(check != kernel_.checks.end());
  return fmt::format("out_of_range(status, first_check + {}, {}, {})", check - kernel_.checks.begin() + 1,
                     index, extent);
}

std::string Expressions::check_index(const PrimExpr& e, const std::string& index, const std::string& extent) {
  const std::string position =
      e.op() == Op::checked_index
          ? index
          : w_.define(DType::int64, fmt::format("{0} < 0 ? {0} + {1} : {0}", index, extent));
  return fmt::format("(u64){0} < (u64){1} ? {0} : {2}", position, extent, failure(e, index, extent));
}

Values Expressions::choose(const PrimExpr& e) {
  const Values condition = emit(e.arg(0));
  if (condition.size() > 1) return lane_by_lane(e);

  Values results(varies(e.arg(1)) || varies(e.arg(2)) ? lanes_ : 1);
  for (std::string& result : results) result = w_.fresh_name('v');
  w_.line(fmt::format("{} {};", w_.type(e.dtype()), join(results)));
  const auto assign = [&](const PrimExpr& value) {
    const Values values = emit(value);
    for (std::size_t lane = 0; lane < results.size(); ++lane)
      w_.line(fmt::format("{} = {};", results[lane], in_lane(values, lane)));
  };
  if (e.arg(1).op() != Op::if_then_else && e.arg(2).op() != Op::if_then_else) {
    w_.block(fmt::format("if ({})", condition[0]), [&] { assign(e.arg(1)); });
    w_.block("else", [&] { assign(e.arg(2)); });
    return results;
  }
  // Compilers limit the nesting of blocks, so a chain of choices, as in a concatenation, stays flat.
  const auto chain = [&] {
    PrimExpr rest = e;
    while (rest.op() == Op::if_then_else) {
      const Values taken = emit(rest.arg(0));
      if (taken.size() > 1) break;
      const bool goes_on_if_true =
          rest.arg(1).op() == Op::if_then_else &&
          (rest.arg(2).op() != Op::if_then_else || rest.arg(1)->depth > rest.arg(2)->depth);
      w_.block(fmt::format("if ({}{})", goes_on_if_true ? "!" : "", taken[0]), [&] {
        assign(rest.arg(goes_on_if_true ? 2 : 1));
        w_.line("break;");
      });
      rest = PrimExpr(rest.arg(goes_on_if_true ? 1 : 2));
    }
    assign(rest);
  };
  w_.block("do", chain, " while (0);");
  return results;
}

int Expressions::elements_per_access(const PrimExpr& read) const {
  if (lanes_ < 2 || buffers_.at(read->tensor.get()).space == MemorySpace::registers) return 1;
  // An offset is some terms that depend on data, and then a Dim.
  PrimExpr affine = read.arg(0);
  while (affine.op() == Op::add && !varies(affine.arg(0))) affine = PrimExpr(affine.arg(1));
  if (affine.op() != Op::index || !varies(affine)) return 1;
  for (auto count = static_cast<int>(device_buffer_alignment / itemsize(read.dtype())); count > 1;
       count /= 2) {
    if (lanes_ % count != 0) continue;
    const Dim first = make_variable("access", lanes_ / count) * count,
              within = make_variable("within", count);
    if (stride_of(substitute(affine->index, {{lane_, first + within}}), within) == 1 &&
        is_multiple(expr::substitute(read.arg(0), {{lane_, first}}), count))
      return count;
  }
  return 1;
}

std::vector<std::pair<std::string, std::string>> Expressions::locate(const PrimExpr& read, int count) {
  const PrimExpr& offset = read.arg(0);
  Values offsets;
  if (count == 1 && offset.op() != Op::index) {
    offsets = emit(offset);
  } else {
    const bool is_uniform = !varies(offset);
    for (int lane = 0; lane < (is_uniform ? 1 : lanes_); lane += count) {
      const PrimExpr first = is_uniform ? offset : expr::substitute(offset, {{lane_, lane}});
      offsets.push_back(first.op() == Op::index ? indices_.spell(first->index) : emit(first)[0]);
    }
  }
  const auto& [name, space] = buffers_.at(read->tensor.get());
  std::vector<std::pair<std::string, std::string>> places;
  for (const std::string& at : offsets) {
    if (checks_accesses_ && offset.op() == Op::index) {
      // A trap would be a way out that passes no barrier, which PoCL cannot compile.
      const std::string last = indices_.spell(read->tensor.shape()[0] - count);
      w_.line(fmt::format("if ({0} < 0 || {0} > {1} || {0} % {2} != 0) *(volatile {3}int*)0 = 0;", at, last,
                          count, w_.dialect().global));
    }
    places.emplace_back(
        at, count == 1 ? fmt::format("{}[{}]", name, at)
                       : fmt::format("*({}{}{}*)({} + {})",
                                     space == MemorySpace::shared ? w_.dialect().shared : w_.dialect().global,
                                     space == MemorySpace::input ? "const " : "",
                                     w_.vector_type(read.dtype(), count), name, at));
  }
  return places;
}

Values Expressions::load(const PrimExpr& read) {
  const DType dtype = read.dtype();
  const int count = elements_per_access(read);
  read_writable_ = read_writable_ || buffers_.at(read->tensor.get()).space != MemorySpace::input;
  Values values;
  for (const auto& [offset, place] : locate(read, count)) {
    const std::string type = count == 1 ? std::string(w_.stored_type(dtype)) : w_.vector_type(dtype, count);
    const std::string name = w_.fresh_name('v');
    if (read.arg(0).op() == Op::index) {
      w_.line(fmt::format("const {} {} = {};", type, name, place));
    } else {
      // A check that fails gives the index 0 and carries on, and an empty axis lacks even that.
      const std::string last = indices_.spell(read->tensor.shape()[0] - count);
      w_.line(fmt::format("{} {} = {};", type, name, count == 1 ? "0" : "{{0}}"));
      w_.line(fmt::format("if ({0} >= 0 && {0} <= {1}) {2} = {3};", offset, last, name, place));
    }
    for (int i = 0; i < count; ++i) {
      const std::string element = count == 1 ? name : fmt::format("{}.e[{}]", name, i);
      values.push_back(dtype == DType::bool_ ? w_.define(dtype, element + " != 0") : element);
    }
  }
  return values;
}

void Expressions::store(const PrimExpr& element, const PrimExpr& value) {
  ++statement_;
  const Values values = emit(value);
  const int count = elements_per_access(element);
  std::size_t lane = 0;
  for (const auto& [offset, place] : locate(element, count)) {
    Values parts;
    for (int i = 0; i < count; ++i) parts.push_back(in_lane(values, lane++));
    if (count > 1) {
      const std::string name = w_.fresh_name('v');
      w_.line(fmt::format("const {} {} = {{{{{}}}}};", w_.vector_type(element.dtype(), count), name,
                          join(parts)));
      parts = {name};
    }
    w_.line(fmt::format("{} = {};", place, parts[0]));
  }
}

}  // namespace tensorkiln::codegen::source
