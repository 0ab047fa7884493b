// Control flow: If, Loop and Scan.

#include <limits>

#include "lower/aggregate.h"
#include "lower/control.h"
#include "lower/scope.h"
#include "ops/common.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

Tensors branch(Call& call) {
  const auto body = [&](bool holds, graph::ShapeEnv& shape_env) {
    return call.scope.run_body(call.graph(holds ? "then_branch" : "else_branch"), {}, shape_env);
  };
  for (const char* name : {"then_branch", "else_branch"}) {
    const std::size_t count = call.graph(name).outputs.size();
    if (count != call.output_count())
      fail(ErrorKind::value, "{} has {} outputs, expected {}", name, count, call.output_count());
  }
  return graph::make_branch(call.shape_env, call.shape_env.value(cast(DType::bool_, call.scalar(0))), body);
}

using graph::Iteration;
using graph::ShapeEnv;

Tensors part_of(const Tensors& all, std::size_t first, std::size_t end) {
  return {all.begin() + static_cast<std::ptrdiff_t>(first), all.begin() + static_cast<std::ptrdiff_t>(end)};
}

/// The only element of a tensor, as a size.
Dim only_value(const expr::Tensor& x, DType dtype, std::string_view name, ShapeEnv& shape_env) {
  if (x->aggregate()) fail(ErrorKind::type, "{} is {}, expected a tensor", name, graph::kind_of(x));
  shape_env.require_equal(product(x.shape()), 1, fmt::format("{} must have one element", name));
  return shape_env.value(cast(dtype, x(Indices(x.shape().size()))));
}

const graph::Graph& body_of(const Call& call, std::size_t inputs, std::size_t least_outputs) {
  const graph::Graph& body = call.graph("body");
  if (body.inputs.size() != inputs || body.outputs.size() < least_outputs) {
    fail(ErrorKind::value, "the body has {} inputs and {} outputs, expected {} and at least {}",
         body.inputs.size(), body.outputs.size(), inputs, least_outputs);
  }
  return body;
}

Tensors loop(Call& call) {
  const Tensors initial = call.inputs_from(2);
  const graph::Graph& body = body_of(call, 2 + initial.size(), 1 + initial.size());
  const Dim limit = call.has_input(0) ? only_value(call.input(0), DType::int64, "M", call.shape_env)
                                      : Dim(std::numeric_limits<std::int64_t>::max());
  const Dim starts =
      call.has_input(1) ? only_value(call.input(1), DType::bool_, "cond", call.shape_env) : Dim(1);
  const auto iterate = [&](const Dim& counter, const Tensors& states, ShapeEnv& shape_env) {
    // Some models declare these two as lists of one element.
    Tensors arguments = {filled(Shape(body.inputs[0].desc.shape.size(), 1), counter),
                         filled(Shape(body.inputs[1].desc.shape.size(), 1), truth(true))};
    arguments.insert(arguments.end(), states.begin(), states.end());
    const Tensors outputs = call.scope.run_body(body, arguments, shape_env);
    Iteration next{part_of(outputs, 1, 1 + states.size()),
                   part_of(outputs, 1 + states.size(), outputs.size())};
    // The specification ignores the body's condition when there is a trip count and no `cond`. ONNX Runtime
    // obeys it, and exporters rely on that for `break`.
    next.continues = only_value(outputs[0], DType::bool_, "the body's condition", shape_env);
    return next;
  };
  return graph::make_loop(call.shape_env, limit, starts, initial, iterate);
}

/// A list attribute with an entry for each of `count` values, which are 0 by default.
std::vector<std::int64_t> entries(const Call& call, std::string_view name, std::size_t count) {
  std::vector<std::int64_t> list = call.has(name) ? call.integers(name) : std::vector<std::int64_t>(count);
  if (list.size() != count)
    fail(ErrorKind::value, "{} has {} entries, expected {}", name, list.size(), count);
  return list;
}

expr::Tensor row_of(const expr::Tensor& x, int axis, const Dim& position) {
  const Dims shape = x.shape();
  return view(
      x, joined(shape.first(axis), shape.subspan(axis + 1)),
      [&](const Indices& i) { return joined(Dims(i).first(axis), {&position, 1}, Dims(i).subspan(axis)); },
      x->name);
}

/// The logic that both versions of Scan share.
struct Scan {
  Scan(Call& call, std::size_t first_input) : call(call) {
    const Tensors inputs = call.inputs_from(first_input);
    const auto scanned_count = static_cast<std::size_t>(positive_attribute(call, "num_scan_inputs"));
    if (scanned_count > inputs.size())
      fail(ErrorKind::value, "num_scan_inputs is {}, but there are {} inputs", scanned_count, inputs.size());
    initial = part_of(inputs, 0, inputs.size() - scanned_count);
    scanned = part_of(inputs, initial.size(), inputs.size());
    body = &body_of(call, inputs.size(), initial.size());
    backward = entries(call, call.version() < 9 ? "directions" : "scan_input_directions", scanned_count);
  }

  /// The size that the scanned inputs have along these axes.
  Dim common_size(const Axes& axes, std::string_view what) const {
    Dim size = scanned[0].shape()[axes[0]];
    for (std::size_t k = 1; k < scanned.size(); ++k)
      size = call.shape_env.require_equal(size, scanned[k].shape()[axes[k]], what);
    return size;
  }

  Tensors run(ShapeEnv& outer, const Dim& length, const Tensors& first_states, const Tensors& inputs,
              const Axes& axes) const {
    const auto iterate = [&](const Dim& counter, const Tensors& states, ShapeEnv& shape_env) {
      Tensors arguments = states;
      for (std::size_t k = 0; k < inputs.size(); ++k)
        arguments.push_back(row_of(inputs[k], axes[k], backward[k] != 0 ? length - 1 - counter : counter));
      const Tensors outputs = call.scope.run_body(*body, arguments, shape_env);
      return Iteration{part_of(outputs, 0, states.size()), part_of(outputs, states.size(), outputs.size())};
    };
    return graph::make_loop(outer, length, 1, first_states, iterate);
  }

  Call& call;
  Tensors initial, scanned;
  const graph::Graph* body;
  std::vector<std::int64_t> backward;
};

Tensors scan(Call& call) {
  const Scan scan(call, 0);
  Axes axes;
  for (const std::int64_t axis : entries(call, "scan_input_axes", scan.scanned.size()))
    axes.push_back(to_axis(axis, scan.scanned[axes.size()].rank()));
  const Dim length = scan.common_size(axes, "the scanned inputs differ in length");
  Tensors outputs = scan.run(call.shape_env, length, scan.initial, scan.scanned, axes);

  const std::span<expr::Tensor> stacks = std::span(outputs).subspan(scan.initial.size());
  const std::vector<std::int64_t> output_axes = entries(call, "scan_output_axes", stacks.size()),
                                  backward = entries(call, "scan_output_directions", stacks.size());
  for (std::size_t k = 0; k < stacks.size(); ++k) {
    expr::Tensor& stack = stacks[k];
    if (backward[k] != 0) stack = reversed(stack, 0);
    stack = move_axis(stack, 0, to_axis(output_axes[k], stack.rank()));
  }
  return outputs;
}

/// In opset 8 every value has a batch axis first, and each sample may have a length of its own.
Tensors scan_batches(Call& call) {
  const Scan scan(call, 1);
  for (std::size_t i = 1; i < call.inputs().size(); ++i)
    input_of_least_rank(call, i, i > scan.initial.size() ? 2 : 1);
  constexpr std::string_view batches_differ = "the inputs differ in batch size";
  const Dim batch = scan.common_size(Axes(scan.scanned.size(), 0), batches_differ),
            longest = scan.common_size(Axes(scan.scanned.size(), 1), "the scanned inputs differ in length");
  for (const expr::Tensor& state : scan.initial)
    call.shape_env.require_equal(state.shape()[0], batch, batches_differ);
  if (call.has_input(0)) input_of_shape(call, 0, Shape{batch});

  const auto one_sample = [&](const Dim& sample, const Tensors&, ShapeEnv& shape_env) {
    Dim length = longest;
    if (call.has_input(0)) {
      const Dim given = shape_env.value(call.input(0)(sample));
      length = clamp(given, 0, longest);
      shape_env.require(is_equal(given, length), "an entry of sequence_lens is outside the sequence");
    }
    Tensors states, inputs;
    for (const expr::Tensor& state : scan.initial) states.push_back(row_of(state, 0, sample));
    for (const expr::Tensor& input : scan.scanned) inputs.push_back(row_of(input, 0, sample));
    Tensors outputs = scan.run(shape_env, length, states, inputs, Axes(inputs.size(), 0));
    for (expr::Tensor& stack : std::span(outputs).subspan(states.size())) {
      if (!call.has_input(0)) break;
      stack = embed(stack, with(stack.shape(), 0, longest), Shape(stack.shape().size(), 0),
                    expr::make_constant(stack.dtype(), 0));
    }
    return Iteration{{}, std::move(outputs)};
  };
  return graph::make_loop(call.shape_env, batch, 1, {}, one_sample);
}

}  // namespace

void define_control(Table& table) {
  const auto on_any_value = [](Row row) {
    row.takes_aggregates = true;
    return row;
  };
  table.add(on_any_value({"Identity", 1, "input -> output"}), [](Call& call) { return call.input(0); });
  table.add({"If", 1, "cond -> outputs*", "else_branch then_branch"}, branch);
  table.add(on_any_value({"Loop", 1, "M? cond? v_initial* -> v_final_and_scan_outputs*", "body"}), loop);
  table.add({"Scan", 8, "sequence_lens? initial_state_and_scan_inputs* -> final_state_and_scan_outputs*",
             "body directions num_scan_inputs"},
            scan_batches);
  table.add(
      {"Scan", 9, "initial_state_and_scan_inputs* -> final_state_and_scan_outputs*",
       "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions"},
      scan);
}

}  // namespace tensorkiln::ops
