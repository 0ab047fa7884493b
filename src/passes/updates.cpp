// Finding the outputs that are an input with new rows along one axis.
#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/dtype.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "passes/passes.h"

namespace tensorkiln::passes {
namespace {

/// An int64 as a Dim plus multiples of other formulas, so that equal parts cancel.
struct Linear {
  explicit Linear(const PrimExpr& e) { add(e, 1); }

  Linear& add(const PrimExpr& e, std::int64_t factor) {
    if (e.op() == Op::index) {
      known = known + e->index * factor;
    } else if ((e.op() == Op::add || e.op() == Op::sub) && e.dtype() == DType::int64 && e->depth < 16) {
      add(e.arg(0), factor).add(e.arg(1), e.op() == Op::add ? factor : -factor);
    } else {
      const auto same =
          std::ranges::find_if(others, [&](const auto& other) { return other.first.same_as(e); });
      (same != others.end() ? *same : others.emplace_back(e, 0)).second += factor;
      std::erase_if(others, [](const auto& other) { return other.second == 0; });
    }
    return *this;
  }

  PrimExpr value() const {
    PrimExpr sum = known;
    for (const auto& [e, factor] : others) sum = sum + e * factor;
    return sum;
  }

  Dim known = 0;
  std::vector<std::pair<PrimExpr, std::int64_t>> others;
};

/// a - b, if that is a Dim.
std::optional<Dim> difference(const PrimExpr& a, const PrimExpr& b) {
  const Linear sum = Linear(a).add(b, -1);
  return sum.others.empty() ? std::optional(sum.known) : std::nullopt;
}

/// For a test that is `t >= bound` (with `sign` 1) or `t < bound` (with -1): the bound.
PrimExpr bound_in(const PrimExpr& test, const Dim& t, int sign) {
  if ((test.op() != Op::lt && test.op() != Op::le) || test.arg(0).dtype() != DType::int64) return {};
  // The test is `slack >= 0`.
  const PrimExpr slack = test.arg(1) - test.arg(0) - (test.op() == Op::lt ? 1 : 0);
  const PrimExpr bound = Linear(t + (sign < 0 ? 1 : 0)).add(slack, -sign).value();
  return expr::uses(bound, t) ? PrimExpr() : bound;
}

/// The new rows of an output.
struct Rows {
  std::size_t axis;
  Dim length;
  PrimExpr start{};  ///< Undefined if they follow the input.
  bool pads = false;
};

PrimExpr same_element(const expr::Tensor& input, Axes at) {
  for (Dim& index : at) index = extent_of(index) == 1 ? Dim(0) : index;
  return input(at);
}

/// If the stage starts with the whole of `input` along an axis, and goes on.
std::optional<Rows> find_appended(const Stage& stage, const expr::Tensor& input) {
  for (std::size_t axis = 0; axis < stage.axes.size() && stage.body.op() == Op::if_then_else; ++axis) {
    const Dim &length = input.shape()[axis], &total = stage.tensor.shape()[axis];
    if (length == total || !provably_le(length, total)) continue;
    Axes at = stage.axes;
    at[axis] = make_variable("i", length);
    if (expr::substitute(stage.body, {{stage.axes[axis], length == 1 ? Dim(0) : at[axis]}})
            .same_as(same_element(input, at)))
      return Rows{axis, total - length};
  }
  return std::nullopt;
}

/// If the stage is `start <= t < start + length ? new : input`, or has zeros after the new rows.
std::optional<Rows> find_overwritten(const Stage& stage, const expr::Tensor& input) {
  if (!expr::is_choice(stage.body.op())) return std::nullopt;
  const PrimExpr &test = stage.body.arg(0), &rest = stage.body.arg(2), old = same_element(input, stage.axes);
  const bool is_equality = test.op() == Op::eq && test.arg(0).dtype() == DType::int64;
  if (!is_equality && test.op() != Op::bit_and) return std::nullopt;
  const Exprs sides = is_equality
                          ? Exprs{expr::le(test.arg(0), test.arg(1)), expr::le(test.arg(1), test.arg(0))}
                          : test->args;
  for (std::size_t axis = 0; axis < stage.axes.size(); ++axis) {
    const Dim& t = stage.axes[axis];
    for (const int lower : {0, 1}) {
      const PrimExpr start = bound_in(sides[lower], t, 1), end = bound_in(sides[1 - lower], t, -1);
      const auto length = start.defined() && end.defined() ? difference(end, start) : std::nullopt;
      if (!length || has_variables(*length) || range_of(*length).low < 0 ||
          !axes_used(start, std::span(stage.axes).subspan(1)).empty())
        continue;
      if (rest.same_as(old)) return Rows{axis, *length, start};
      if (rest.op() != Op::if_then_else || !rest.arg(1).same_as(old) ||
          !rest.arg(2).same_as(expr::make_constant(old.dtype(), 0)))
        continue;
      const PrimExpr kept = bound_in(rest.arg(0), t, -1);
      if (kept.defined() && difference(kept, start) == 0) return Rows{axis, *length, start, true};
    }
  }
  return std::nullopt;
}

expr::Tensor with_capacity(const expr::Tensor& tensor, std::size_t axis, const Dim& spare) {
  Shape shape = tensor.shape();
  shape[axis] = shape[axis] + spare;
  return expr::make_tensor({.name = tensor->name,
                            .dtype = tensor.dtype(),
                            .shape = shape,
                            .kind = expr::TensorNode::View{tensor}});
}

class Updates {
 public:
  Updates(Module& module, const Target& target)
      : module_(module), function_(module.function), is_cpu_(!target.device) {
    for (const expr::Input& input : function_.inputs) {
      inputs_.emplace(input.tensor.get(), inputs_.size());
      for (const Dim& size : input.tensor.shape()) names_.insert(size.str());
    }
    for (const Stage& stage : module.stages) {
      for (const PrimExpr& read : expr::reads_of(stage.body)) ++reads_[read->tensor.get()];
    }
    for (const Block& block : module.blocks) {
      for (const Step& step : block.steps) {
        if (const auto* source = std::get_if<expr::SymbolSource>(&step))
          read_whole_.insert(source->tensor.get());
        // A branch only shows its operands to its kernels.
        const auto* perform = std::get_if<Perform>(&step);
        if (perform == nullptr || is_branch(*perform)) continue;
        for (const expr::Tensor& operand : perform->operands) read_whole_.insert(operand.get());
      }
    }
    const expr::Tensors& outputs = module.blocks[main_block].outputs;
    for (int port = 0; port < std::ssize(outputs); ++port) follow_output(main_block, outputs[port], port);
  }

  void run() {
    for (Stage& stage : std::exchange(module_.stages, {})) {
      if (!becomes_update(stage)) module_.stages.push_back(std::move(stage));
    }
    if (strided_.empty()) return;
    for (Stage& stage : module_.stages) {
      stage.body =
          expr::redirect_reads(stage.body, strided_, [](const Strided& strided, const PrimExpr& read) {
            PrimExpr element = expr::make_read(strided.view, read->args);
            if (!strided.starts.defined()) return element;
            const PrimExpr start = expr::make_read(
                strided.starts, Exprs(read->args.begin(), read->args.begin() + strided.starts.rank()));
            return expr::if_then_else(expr::lt(read.arg(strided.axis), start + strided.length), element,
                                      expr::make_constant(read.dtype(), 0));
          });
    }
  }

 private:
  /// How kernels read a port. In place, padding is not written, so they must not read it.
  struct Strided {
    expr::Tensor view;
    expr::Tensor starts{};  ///< Defined if there is padding,
    std::size_t axis = 0;
    Dim length = 0;  ///< which comes after so many new rows.
  };

  bool is_branch(const Perform& step) const {
    return is_cpu_ && std::holds_alternative<expr::Branch>(step.operation->action);
  }

  /// Notes that the tensor is that output, as are those of the branches that give it, if nothing reads
  /// theirs.
  void follow_output(int block, const expr::Tensor& tensor, int port) {
    outputs_[tensor.get()] = port;
    if (!tensor->operation() || reads_.contains(tensor.get()) || read_whole_.contains(tensor.get())) return;
    for (const Step& step : module_.blocks[block].steps) {
      const auto* perform = std::get_if<Perform>(&step);
      if (perform == nullptr || perform->operation.get() != tensor->operation() || !is_branch(*perform))
        continue;
      for (const int body : perform->bodies)
        follow_output(body, module_.blocks[body].outputs[tensor->output().position], port);
    }
  }

  bool may_have_capacity(const expr::Tensor& tensor) const {
    return !read_whole_.contains(tensor.get()) && !is_complex(tensor.dtype()) && product(tensor.shape()) != 0;
  }

  bool becomes_update(const Stage& stage) {
    const auto output = outputs_.find(stage.tensor.get());
    if (output == outputs_.end() || !may_have_capacity(stage.tensor)) return false;
    for (const PrimExpr& read : expr::reads_of(stage.body)) {
      const expr::Tensor& input = read->tensor;
      if (!inputs_.contains(input.get()) || !may_have_capacity(input) || input.rank() != stage.tensor.rank())
        continue;
      auto rows = find_appended(stage, input);
      // Overwritten in place, the old rows are gone for any other reader.
      if (!rows && is_cpu_ && reads_.at(input.get()) == 1) rows = find_overwritten(stage, input);
      if (rows && split(stage, input, output->second, *rows)) return true;
    }
    return false;
  }

  Dim new_spare() {
    std::string name = "spare" + std::to_string(names_.size());
    while (!names_.insert(name).second) name += '\'';
    return Dim(name);
  }

  /// The formula of the new row `u`.
  static PrimExpr new_row(const Stage& stage, const expr::Tensor& input, const Rows& rows, const Dim& u) {
    const Dim& t = stage.axes[rows.axis];
    if (!rows.start.defined()) return expr::substitute(stage.body, {{t, input.shape()[rows.axis] + u}});
    const PrimExpr from_start = t - rows.start, position = rows.start + u;
    const PrimExpr formula = expr::replace(stage.body.arg(1), [&](const PrimExpr& e) {
      const auto shift =
          e.dtype() == DType::int64 && expr::uses(e, t) ? difference(e, from_start) : std::nullopt;
      return shift && !depends_on(*shift, t) ? PrimExpr(u + *shift) : PrimExpr();
    });
    PrimExpr row = expr::substitute(formula, {&t, 1}, {&position, 1});
    if (!expr::may_fail(row) && std::ranges::all_of(expr::reads_of(row), expr::is_provably_inside))
      return row;
    return expr::if_then_else(expr::in_range(position, 0, extent_of(t)), row,
                              expr::make_constant(row.dtype(), 0));
  }

  expr::Tensor add_result(const Stage& owner, const char* suffix, const Axes& axes, const PrimExpr& body,
                          std::vector<Step>& steps) {
    const Stage& stage = module_.stages.emplace_back(derive_stage(
        owner, owner.tensor->name + suffix, axes, body, static_cast<int>(module_.results.size())));
    steps.emplace_back(Compute{stage.result});
    return module_.results.emplace_back(stage.tensor);
  }

  /// Whether the new rows are an input that no other update could give spare capacity.
  bool is_whole_input(const PrimExpr& row, const Axes& axes) const {
    return row.op() == Op::read && inputs_.contains(row->tensor.get()) && reads_.at(row->tensor.get()) == 1 &&
           row->tensor.shape() == extents_of(axes) && row.same_as(same_element(row->tensor, axes));
  }

  /// Adds an `Update` and the stages that it needs, unless it cannot take this stage's place.
  bool split(const Stage& stage, const expr::Tensor& input, int output, const Rows& rows) {
    Axes axes = stage.axes;
    axes[rows.axis] = make_variable("i", rows.length);
    const PrimExpr row = new_row(stage, input, rows, axes[rows.axis]);
    // A run may stop halfway and start again in a variant, so writing twice must do no harm.
    if (rows.start.defined() &&
        std::ranges::count(expr::reads_of(row), input, [](const PrimExpr& read) { return read->tensor; }) > 0)
      return false;

    Update update{.input = inputs_.at(input.get()), .output = output, .axis = static_cast<int>(rows.axis)};
    const auto earlier = std::ranges::find_if(
        updates_, [&](const Update& other) { return other.input == update.input || other.output == output; });
    if (earlier == updates_.end()) {
      update.input_spare_capacity = new_spare();
      update.output_spare_capacity = new_spare();
    } else if (std::tie(earlier->input, earlier->output, earlier->axis) ==
               std::tie(update.input, output, update.axis)) {
      update = *earlier;  // That of the other branch.
    } else {
      return false;
    }
    update.target = stage.tensor;
    update.pads = rows.pads;
    update.starts = {};

    std::vector<Step> steps;
    if (rows.start.defined())
      update.starts = add_result(stage, ".starts", axes_used(rows.start, stage.axes), rows.start, steps);
    update.rows = is_whole_input(row, axes) ? row->tensor : add_result(stage, ".rows", axes, row, steps);
    steps.emplace_back(updates_.emplace_back(update));
    std::vector<Step>& block = module_.blocks[stage.block].steps;
    const auto step = std::ranges::find_if(block, [&](const Step& other) {
      return std::holds_alternative<Compute>(other) && std::get<Compute>(other).result == stage.result;
    });
    block.insert(block.erase(step), steps.begin(), steps.end());

    strided_.emplace(input.get(), Strided{with_capacity(input, rows.axis, update.input_spare_capacity)});
    strided_.emplace(update.target.get(),
                     Strided{with_capacity(update.target, rows.axis, update.output_spare_capacity),
                             rows.pads ? update.starts : expr::Tensor(), rows.axis, rows.length});
    return true;
  }

  Module& module_;
  const expr::Function& function_;
  bool is_cpu_;
  TensorSet read_whole_;
  expr::TensorMap<int> inputs_, outputs_;  ///< Their ports.
  expr::TensorMap<int> reads_;
  std::unordered_set<std::string> names_;
  std::vector<Update> updates_;
  expr::TensorMap<Strided> strided_;
};

/// The shape in which a stage's elements lie as an update's new rows do in its output, if there is one.
std::optional<Shape> shape_in_output(const Stage& stage, const Update& update) {
  const std::span whole(update.target.shape());
  const Dim lines = product(whole.first(update.axis)), row = product(whole.subspan(update.axis + 1)),
            length = update.rows.shape()[update.axis];
  Shape shape = stage.tensor.shape();
  if (shape != extents_of(stage.axes)) return std::nullopt;
  if (lines == 1) return shape;
  // Short lines fill no vector unless they are side by side.
  if (size_hint(length * row) * itemsize(update.rows.dtype()) < cache_line_bytes) return std::nullopt;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim step = product(std::span(shape).subspan(axis + 1));
    if (product(std::span(shape).first(axis)) != lines || step == 0 || floordiv(row, step) * step != row)
      continue;
    const Dim padded = (whole[update.axis] + update.output_spare_capacity) * floordiv(row, step);
    if (provably_le(std::exchange(shape[axis], padded), padded)) return shape;
    break;
  }
  return std::nullopt;
}

void store_in_output(Kernel& kernel, Stage& stage, Update& update) {
  const std::optional<Shape> shape = shape_in_output(stage, update);
  if (!shape) return;
  expr::TensorNode padded = *stage.tensor.get();
  padded.shape = *shape;
  const expr::Tensor before = std::exchange(stage.tensor, expr::make_tensor(std::move(padded)));
  for (Stage& other : kernel.shortcut ? std::span(kernel.shortcut->stages) : std::span<Stage>()) {
    if (other.tensor == before) other.tensor = stage.tensor;
  }
  update.has_rows_in_output = true;
}

}  // namespace

void find_updates(Module& module, const Target& target) { Updates(module, target).run(); }

void append_directly(Module& module, const Target&) {
  TensorSet read;
  for (const Kernel* kernel : module.kernels()) {
    for (const Stage& stage : kernel->stages) {
      for (const PrimExpr& element : expr::reads_of(stage.body))
        read.insert({element->tensor.get(), element->tensor->memory_of().get()});
    }
  }
  for (Block& block : module.blocks) {
    expr::TensorMap<std::pair<Kernel*, Stage*>> writers;
    for (Step& step : block.steps) {
      if (auto* kernel = std::get_if<Kernel>(&step)) {
        for (Stage& stage : kernel->stages) {
          if (!read.contains(stage.tensor.get()) && !read.contains(module.stored_by(stage).get()))
            writers[module.stored_by(stage).get()] = {kernel, &stage};
        }
      } else if (auto* update = std::get_if<Update>(&step)) {
        const auto writer = writers.find(update->rows.get());
        if (writer != writers.end() && !update->starts.defined())
          store_in_output(*writer->second.first, *writer->second.second, *update);
      } else {
        writers.clear();  // It may bind a size of the output.
      }
    }
  }
}

const Shape& filled_shape(const expr::Tensor& tensor) {
  const expr::Tensor& owner = tensor->memory_of();
  return owner.defined() && owner.dtype() == tensor.dtype() ? owner.shape() : tensor.shape();
}

}  // namespace tensorkiln::passes
