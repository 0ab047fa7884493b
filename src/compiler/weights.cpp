#include "compiler/weights.h"

#include <algorithm>
#include <ranges>

#include "expr/build.h"
#include "expr/compute.h"
#include "expr/simplify.h"
#include "expr/traverse.h"
#include "passes/passes.h"
#include "tensor/strided_copy.h"

namespace tensorkiln::compiler {
namespace {

using expr::Op;
using expr::PrimExpr;
using runtime::PackedPart;

std::optional<Rearrangement> as_rearrangement(const ir::Stage& stage) {
  const Shape strides = row_major_strides(stage.tensor.shape());
  if (stage.body->has_reduce || stage.result >= 0 || product(stage.tensor.shape()) == 0) return std::nullopt;
  // Panels are padded, so it is the operand's own columns that run over the weight and nothing else.
  std::vector<Dim> indices = stage.axes, columns;
  PackedPart part{};
  if (const auto& panels = stage.panels) {
    for (const Dim& extent : panels->columns) columns.push_back(make_variable("n", extent));
    const Dim n = flatten_index(columns, panels->columns);
    part.panel_width = stage.tensor.shape()[panels->column_axis].value();
    part.column_stride = strides[panels->column_axis].value();
    part.panel_stride = strides[panels->axis].value();
    indices[panels->axis] = floordiv(n, part.panel_width);
    indices[panels->column_axis] = mod(n, part.panel_width);
  }
  const PrimExpr read = stage.tensor(indices);
  if (read.op() != Op::read) return std::nullopt;
  PrimExpr source = passes::unpack(stage, read);
  if (source.op() == Op::cast && expr::is_lossless_cast(source.arg(0).dtype(), source.dtype()))
    source = PrimExpr(source.arg(0));
  if (source.op() != Op::read || !source->tensor->is_data() || !expr::are_plain(source->args) ||
      source->tensor->data().nbytes() < least_bytes_to_unpack) {
    return std::nullopt;
  }

  const Dim offset = expr::offset_of(source)->index;
  const auto is_linear = [](const Term& term) {
    return term.factors.size() == 1 && term.factors[0]->is_leaf();
  };
  if (!std::ranges::all_of(terms(offset), is_linear)) return std::nullopt;
  const auto axis_of = [&](const Dim& variable, const Dim& packed_stride) {
    return PackedPart::Axis{extent_of(variable).value(), stride_of(offset, variable).value().value(),
                            packed_stride.value()};
  };
  part.dtype = source.dtype();
  part.offset = constant_term(offset);
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (!stage.panels || (i != stage.panels->axis && i != stage.panels->column_axis))
      part.axes.push_back(axis_of(indices[i], strides[i]));
  }
  for (const Dim& column : columns) part.columns.push_back(axis_of(column, 0));
  if (columns.empty()) part.columns.push_back({1, 0, 0});
  return Rearrangement{source->tensor, read, offset, std::move(part)};
}

/// The elements [first, end) of every `period` of a weight: all of it, or a slice along one axis.
struct Slice {
  std::int64_t period, first, end;
  Rearrangement source;
};

std::optional<Slice> as_slice(Rearrangement source) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  std::int64_t first = constant_term(source.offset);
  for (const Term& term : terms(source.offset)) {
    const std::int64_t extent = term.factors[0]->a.value();
    if (extent > 1) axes.emplace_back(std::abs(term.coefficient), extent);
    first += std::min<std::int64_t>(term.coefficient, 0) * (extent - 1);
  }
  std::ranges::sort(axes);
  auto axis = axes.begin();
  const auto extend = [&](std::int64_t span) {
    for (; axis != axes.end() && axis->first == span; ++axis) span *= axis->second;
    return span;
  };
  const std::int64_t count = source.weight->data().numel(), length = extend(1),
                     period = axis == axes.end() ? count : axis->first;
  if (extend(period) != count || axis != axes.end()) return std::nullopt;
  return Slice{period, first, first + length, std::move(source)};
}

/// The weight's element at `indices` as a read of its packed form, if that holds it all and in forward order.
PrimExpr read_packed(const Rearrangement& packed, std::span<const PrimExpr> indices) {
  std::vector<Dim> axes;
  for (const Dim& extent : packed.weight.shape()) axes.push_back(make_variable("i", extent));
  const Dim wanted = flatten_index(axes, packed.weight.shape());
  Substitution digits;
  std::int64_t count = 1;
  for (const Dim& variable : expr::free_variables(packed.read)) {
    const std::int64_t stride = stride_of(packed.offset, variable).value().value();
    if (stride < 0) return {};
    digits.emplace_back(variable, stride == 0 ? 0 : mod(floordiv(wanted, stride), extent_of(variable)));
    count *= stride == 0 ? 1 : extent_of(variable).value();
  }
  const PrimExpr element = expr::substitute(packed.read, digits);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    // An index that the result dropped would not be checked.
    if (indices[i].op() != Op::index && !expr::uses(element, axes[i])) return {};
  }
  if (count != packed.weight->data().numel()) return {};
  return expr::cast(packed.weight.dtype(), expr::substitute(element, axes, indices));
}

}  // namespace

std::vector<Rearrangement> find_rearrangements(const ir::Module& folded, const ir::TensorSet& stored) {
  std::map<std::pair<std::uint64_t, std::int64_t>, std::vector<Slice>> slices_by_weight_and_period;
  for (const ir::Kernel* kernel : folded.kernels()) {
    for (const ir::Stage& stage : kernel->outputs()) {
      auto found = stored.contains(stage.tensor.get()) ? as_rearrangement(stage) : std::nullopt;
      if (auto slice = found ? as_slice(std::move(*found)) : std::nullopt)
        slices_by_weight_and_period[{slice->source.weight->serial, slice->period}].push_back(*slice);
    }
  }
  std::vector<Rearrangement> covering;
  for (auto& [key, slices] : slices_by_weight_and_period) {
    std::ranges::stable_sort(slices, {}, &Slice::first);
    const std::size_t before = covering.size();
    std::int64_t reached = 0;
    for (Slice& slice : slices) {
      if (slice.first > reached || slice.end <= reached) continue;
      reached = slice.end;
      covering.push_back(std::move(slice.source));
    }
    if (reached != key.second) covering.resize(before);
  }
  return covering;
}

void gather_from_packed(std::span<const Rearrangement> rearrangements, ir::Module& code) {
  expr::TensorMap<const Rearrangement*> by_weight;
  for (const Rearrangement& packed : rearrangements) by_weight.emplace(packed.weight.get(), &packed);
  const auto is_gather = [&](const PrimExpr& e) {
    return e.op() == Op::read && by_weight.contains(e->tensor.get()) && !expr::are_plain(e->args);
  };
  const auto redirect = [&](const PrimExpr& e) {
    const PrimExpr read = is_gather(e) ? read_packed(*by_weight.at(e->tensor.get()), e->args) : PrimExpr();
    return read.defined() ? read : e;
  };
  for (ir::Kernel* kernel : code.kernels()) {
    for (ir::Stage& stage : kernel->stages) {
      if (std::ranges::any_of(expr::reads_of(stage.body), is_gather))
        stage.rewrite([&](const PrimExpr& e) { return expr::rewrite(e, redirect); });
    }
  }
}

// Each copy takes a run of columns that are evenly spaced in the weight: whole panels, or part of one.
void unpack(const PackedPart& part, const Tensor& packed, std::byte* weight) {
  const PackedPart::Axis& inner = part.columns.back();
  const std::int64_t width = part.panel_width;
  std::vector<std::int64_t> shape{0, 0}, to{width * inner.weight_stride, inner.weight_stride},
      from{part.panel_stride, part.column_stride};
  for (const PackedPart::Axis& axis : part.axes) {
    shape.push_back(axis.extent);
    to.push_back(axis.weight_stride);
    from.push_back(axis.packed_stride);
  }
  for (std::int64_t n = 0;; n += shape[0] * shape[1]) {
    std::int64_t rest = n, offset = part.offset;
    for (const PackedPart::Axis& axis : std::views::reverse(part.columns)) {
      offset += rest % axis.extent * axis.weight_stride;
      rest /= axis.extent;
    }
    if (rest > 0) return;
    const std::int64_t left = inner.extent - n % inner.extent,
                       first = n / width * part.panel_stride + n % width * part.column_stride;
    shape[1] = std::min(left, width - n % width);
    shape[0] = shape[1] == width ? left / width : 1;
    strided_copy(shape, {weight + offset * itemsize(part.dtype), to.data(), part.dtype},
                 {impl_of(packed).data + first * itemsize(packed.dtype()), from.data(), packed.dtype()});
  }
}

}  // namespace tensorkiln::compiler
