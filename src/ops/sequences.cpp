// The operators on sequences and optionals.
#include <algorithm>

#include "lower/aggregate.h"
#include "lower/control.h"
#include "lower/scope.h"
#include "ops/reduction.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

using graph::as_value;
using graph::form_if;

/// SequenceMap is unrolled for up to this many items, and beyond that is a loop where possible.
constexpr std::int64_t most_items_unrolled = 8;

expr::Tensor sequence_input(Call& call, std::size_t i) {
  expr::Tensor value = graph::unwrap(call.input(i), call.shape_env);
  if (!value->aggregate()) fail(ErrorKind::type, "{} is a tensor, expected a sequence", call.label(i));
  return value;
}

const expr::Tensor& tensor_input(const Call& call, std::size_t i) {
  const expr::Tensor& value = call.input(i);
  if (value->aggregate())
    fail(ErrorKind::type, "{} is {}, expected a tensor", call.label(i), graph::kind_of(value));
  return value;
}

/// The position that an input gives, or else `last`. It may count from the end, and is at most `last`.
Dim position_input(Call& call, std::size_t i, const Dim& length, const Dim& last) {
  if (call.has_input(i)) tensor_input(call, i);
  const Dim given = call.has_input(i) ? call.shape_env.simplify(call.value(i)) : last;
  if (!call.has_input(i) && provably_le(0, last)) return last;
  Message message = {std::string("position "), given,
                     std::string(" is out of range for a sequence of length "), length,
                     fmt::format(" (node '{}')", expr::OriginScope::current())};
  const Dim first = call.has_input(i) ? -length : 0;
  const Dim is_valid =
      provably_lt(last, first) ? 0 : is_less_equal(first, given) * is_less_equal(given, last);
  call.shape_env.require({is_valid, std::move(message), ErrorKind::index});
  return call.has_input(i) ? given + length * is_less_equal(given, -1) : given;
}

expr::Tensor construct(Call& call) {
  return as_value({graph::List{shared_dtype(call), call.inputs_from(0)}});
}

expr::Tensor insert(Call& call) {
  const expr::Tensor sequence = sequence_input(call, 0);
  const Dim length = graph::length_of(sequence);
  const Dim position = call.has_input(2) ? position_input(call, 2, length, length) : length;
  return graph::with_item(sequence, position, tensor_input(call, 1), call.shape_env);
}

expr::Tensor erase(Call& call) {
  const expr::Tensor sequence = sequence_input(call, 0);
  const Dim length = graph::length_of(sequence);
  return graph::without_item(sequence, position_input(call, 1, length, length - 1), call.shape_env);
}

expr::Tensor item(Call& call) {
  const expr::Tensor sequence = sequence_input(call, 0);
  const Dim length = graph::length_of(sequence);
  return graph::item_at(sequence, position_input(call, 1, length, length - 1), call.shape_env);
}

expr::Tensor split(Call& call) {
  const expr::Tensor& x = input_of_least_rank(call, 0, 1);
  const int axis = to_axis(call.integer("axis", 0), x.rank());
  const Dim size = call.shape_env.simplify(x.shape()[axis]);
  if (call.has_input(1) && call.input(1).rank() > 0) {
    Tensors items;
    Dim start = 0;
    for (const Dim& given : call.values(1)) {
      const Dim length = as_size(call, given, "a length in split is negative");
      items.push_back(slice_axis(x, axis, std::exchange(start, start + length), length));
    }
    call.shape_env.require_equal(start, size, "the lengths in split do not add up to the axis");
    return as_value({graph::List{x.dtype(), std::move(items)}});
  }
  Dim chunk = 1;
  if (call.has_input(1)) {
    call.shape_env.require_le(1, chunk = call.value(1), "split must be positive");
    chunk = max(chunk, 1);
  }
  const std::optional<Dim> count = divide_exactly(size, chunk);
  if (!count) return as_value({graph::Chunks{x, axis, chunk}});
  // The specification has `split` override keepdims, but PyTorch exports `unbind` as a split of 1 without it.
  const bool keeps_axis = chunk != 1 || call.flag("keepdims", true);
  Shape shape = joined({&*count, 1}, with(x.shape(), axis, chunk));
  if (!keeps_axis) shape.erase(shape.begin() + 1 + axis);
  const auto source = [&](const Indices& i) {
    Indices at(i.begin() + 1, i.end());
    if (!keeps_axis) at.insert(at.begin() + axis, 0);
    return with(at, axis, i[0] * chunk + at[axis]);
  };
  return as_value({graph::Stack{view(x, shape, source, "items")}});
}

/// The shape that the items are required to share, except along `free_axis`. One whose length along that is 0
/// does not count.
Shape common_shape(Call& call, const graph::Ragged& ragged, int free_axis) {
  const expr::Tensor& shapes = ragged.shapes;
  const Dim k = expr::reduce_axis(shapes.shape()[0]);
  const PrimExpr counts = free_axis < 0 ? truth(true) : gt(shapes(k, free_axis), 0);
  const expr::Tensor model = filled({}, expr::reduce_max(select(counts, k, 0), {k}));
  const PrimExpr row = free_axis < 0 ? 0 : maximum(model(), 0);
  Shape shape;
  PrimExpr differs = truth(false);
  for (int axis = 0; axis < shapes.shape()[1].value(); ++axis) {
    shape.push_back(max(
        call.shape_env.value(axis == free_axis ? expr::sum(shapes(k, axis), {k}) : shapes(row, axis)), 0));
    if (axis != free_axis) differs = differs | (counts & ne(shapes(k, axis), shapes(row, axis)));
  }
  call.shape_env.require_equal(call.shape_env.value(expr::sum(cast(DType::int64, differs), {k})), 0,
                               "the items' shapes do not agree");
  return shape;
}

expr::Tensor concat_ragged(Call& call, const graph::Ragged& ragged, int axis) {
  const Shape shape = common_shape(call, ragged, axis);
  const auto flat = [&](const Indices& i) { return Indices{flatten_index(i, shape)}; };
  if (axis == 0) return view(ragged.elements, shape, flat, "concat");

  const Dim count = ragged.shapes.shape()[0];
  const auto total_before = [&](const Indices& i) {
    const Dim k = expr::reduce_axis(count);
    return expr::sum(select(expr::lt(k, i[0]), ragged.shapes(k, axis), 0), {k});
  };
  const expr::Tensor starts = expr::compute({count + 1}, total_before, "starts");
  const auto last_started = [&](const Indices& i) {
    const Dim k = expr::reduce_axis(count);
    return expr::sum(cast(DType::int64, le(starts(k + 1), i[0])), {k});
  };
  const expr::Tensor owners = expr::compute({shape[axis]}, last_started, "owners");
  const Dims before = Dims(shape).first(axis), after = Dims(shape).subspan(axis + 1);
  const auto element = [&](const Indices& i) {
    const PrimExpr owner = owners(i[axis]), start = starts(owner);
    const PrimExpr row = start * PrimExpr(product(before)) +
                         ragged.shapes(owner, axis) * PrimExpr(flatten_index(Dims(i).first(axis), before)) +
                         (PrimExpr(i[axis]) - start);
    return ragged.elements(row * PrimExpr(product(after)) +
                           PrimExpr(flatten_index(Dims(i).subspan(axis + 1), after)));
  };
  return expr::compute(shape, element, "concat");
}

expr::Tensor concat_sequence(Call& call) {
  const expr::Tensor sequence = sequence_input(call, 0);
  const Dim length = graph::length_of(sequence);
  call.shape_env.require_le(1, length, "the sequence is empty");
  const bool adds_axis = call.flag("new_axis");
  const auto axis_in = [&](std::int64_t rank) {
    return to_axis(call.integer("axis"), static_cast<int>(rank) + (adds_axis ? 1 : 0));
  };

  if (const auto* list = form_if<graph::List>(sequence)) {
    const Tensors& items = list->items;
    if (!adds_axis) return concat_ignoring_empty(call, items, call.integer("axis"));
    for (const expr::Tensor& x : items) {
      if (x.rank() != items[0].rank()) fail(ErrorKind::value, "the items differ in rank");
    }
    return stack(call, items, axis_in(items[0].rank()));
  }
  expr::Tensor rows;
  if (graph::is_uniform(sequence)) {
    rows = graph::as_stack(sequence, {});
  } else {
    const auto* chunks = form_if<graph::Chunks>(sequence);
    if (chunks != nullptr && !adds_axis && axis_in(chunks->whole.rank()) == chunks->axis)
      return chunks->whole;
    const graph::Ragged ragged = graph::as_ragged(
        sequence, {sequence.dtype(), chunks != nullptr ? chunks->whole.shape() : Shape()}, call.shape_env);
    if (!adds_axis) return concat_ragged(call, ragged, axis_in(ragged.shapes.shape()[1].value()));
    const Shape shape = joined({&length, 1}, common_shape(call, ragged, -1));
    rows = view(
        ragged.elements, shape, [&](const Indices& i) { return Indices{flatten_index(i, shape)}; }, "stack");
  }
  const int axis = axis_in(rows.rank() - 1);
  expr::Tensor moved = move_axis(rows, 0, axis);
  if (adds_axis) return moved;
  const Dims shape = moved.shape();
  return reshape(call, moved,
                 joined(shape.first(axis), Shape{shape[axis] * shape[axis + 1]}, shape.subspan(axis + 2)));
}

Tensors map_sequence(Call& call) {
  const graph::Graph& body = call.graph("body");
  Dim length = graph::length_of(sequence_input(call, 0));
  Tensors inputs;
  bool has_list = false;
  for (std::size_t i = 0; i < call.inputs().size(); ++i) {
    const expr::Tensor& input = inputs.emplace_back(graph::unwrap(call.input(i), call.shape_env));
    if (input->aggregate())
      length =
          call.shape_env.require_equal(length, graph::length_of(input), "the sequences differ in length");
    has_list = has_list || form_if<graph::List>(input) != nullptr;
  }
  const auto append_results = [&](const Dim& position, const Tensors& so_far, graph::ShapeEnv& shape_env) {
    Tensors arguments;
    for (const expr::Tensor& input : inputs)
      arguments.push_back(input->aggregate() ? graph::item_at(input, position, shape_env) : input);
    graph::Iteration next;
    for (const expr::Tensor& result : call.scope.run_body(body, arguments, shape_env)) {
      if (result->aggregate())
        fail(ErrorKind::type, "the body gives {}, expected a tensor", graph::kind_of(result));
      const expr::Tensor& sequence = so_far[next.states.size()];
      next.states.push_back(graph::with_item(sequence, graph::length_of(sequence), result, shape_env));
    }
    return next;
  };
  Tensors outputs(body.outputs.size(), as_value({graph::List{inputs[0].dtype(), {}}}));
  if (!length.is_constant() || (!has_list && length.value() > most_items_unrolled))
    return graph::make_loop(call.shape_env, length, 1, outputs, append_results);
  for (std::int64_t k = 0; k < length.value(); ++k)
    outputs = append_results(k, outputs, call.shape_env).states;
  return outputs;
}

// A sequence at a program's edge: see base/edge.h.

expr::Tensor from_tensors(Call& call) {
  const expr::Tensor &elements = input_of_rank(call, 0, 1), &given = input_of_rank(call, 1, 2);
  const Shape shape = {given.shape()[0],
                       call.shape_env.specialise(given.shape()[1], "the rank of a sequence's items")};
  const expr::Tensor shapes =
      expr::compute(shape, [&](const Indices& i) { return cast(DType::int64, given(i)); }, "shapes");
  // In float64, since a count that wrapped could be any size. A negative size makes it infinite.
  const auto count = [&](const Indices& i) {
    PrimExpr total = expr::make_constant(DType::float64, 1);
    for (std::int64_t axis = 0; axis < shape[1].value(); ++axis) {
      const PrimExpr size = cast(DType::float64, shapes(i[0], axis));
      total = total * select(lt(size, 0), expr::highest_value(DType::float64), size);
    }
    return total;
  };
  const PrimExpr total = Over({shape[0]}, {0}).reduce(expr::sum, count, "total")(0);
  const PrimExpr fits = eq(total, expr::cast(DType::float64, elements.shape()[0]));
  call.shape_env.require_le(1, call.shape_env.value(cast(DType::int64, fits)),
                            "the shapes do not fit the elements");
  return as_value({graph::Ragged{elements, shapes}});
}

Tensors to_tensors(Call& call) {
  const expr::Tensor sequence = sequence_input(call, 0);
  const auto* chunks = form_if<graph::Chunks>(sequence);
  const auto* list = form_if<graph::List>(sequence);
  if (list != nullptr &&
      std::ranges::adjacent_find(list->items, std::not_equal_to(), &expr::Tensor::rank) != list->items.end())
    fail(ErrorKind::unsupported, "the items of a sequence that is an output must have one rank");
  const graph::Ragged ragged = graph::as_ragged(
      sequence, {sequence.dtype(), chunks != nullptr ? chunks->whole.shape() : Shape()}, call.shape_env);
  return {ragged.elements, ragged.shapes};
}

expr::Tensor one_bool(bool value) { return filled({}, truth(value)); }

expr::Tensor optional(Call& call) {
  if (!call.has_input(0)) return graph::as_value({graph::Optional{one_bool(false), {}}});
  return graph::as_value({graph::Optional{one_bool(true), graph::unwrap(call.input(0), call.shape_env)}});
}

expr::Tensor has_element(Call& call) {
  const auto* optional = call.has_input(0) ? graph::form_if<graph::Optional>(call.input(0)) : nullptr;
  return optional != nullptr ? optional->is_present : one_bool(call.has_input(0));
}

}  // namespace

void define_sequences(Table& table) {
  const auto row = [](std::string_view type, int since, std::string_view ports,
                      std::string_view attributes = "") {
    return Row{
        .type = type, .since = since, .ports = ports, .attributes = attributes, .takes_aggregates = true};
  };
  table.add({.type = "SequenceFromTensors",
             .since = 1,
             .ports = "elements shapes -> sequence",
             .domain = "tensorkiln"},
            from_tensors);
  table.add({.type = "SequenceToTensors",
             .since = 1,
             .ports = "sequence -> elements shapes",
             .domain = "tensorkiln",
             .takes_aggregates = true},
            to_tensors);
  table.add({"SequenceEmpty", 11, "-> output", "dtype"}, [](Call& call) {
    return as_value({graph::List{dtype_attribute(call, "dtype", DType::float32), {}}});
  });
  table.add({"SequenceConstruct", 11, "inputs* -> output_sequence"}, construct);
  table.add({"SplitToSequence", 11, "input split? -> output_sequence", "axis keepdims"}, split);
  table.add(row("SequenceInsert", 11, "input_sequence tensor position? -> output_sequence"), insert);
  table.add(row("SequenceErase", 11, "input_sequence position? -> output_sequence"), erase);
  table.add(row("SequenceAt", 11, "input_sequence position -> tensor"), item);
  table.add(row("SequenceLength", 11, "input_sequence -> length"),
            [](Call& call) { return filled({}, graph::length_of(sequence_input(call, 0))); });
  table.add(row("ConcatFromSequence", 11, "input_sequence -> concat_result", "axis new_axis"),
            concat_sequence);
  table.add(row("SequenceMap", 17, "input_sequence additional_inputs* -> out_sequence*", "body"),
            map_sequence);
  table.add(row("Optional", 15, "input? -> output", "type"), optional);
  table.add(row("OptionalHasElement", 15, "input? -> output"), has_element);
  table.add(row("OptionalGetElement", 15, "input -> output"),
            [](Call& call) { return graph::unwrap(call.input(0), call.shape_env); });
}

}  // namespace tensorkiln::ops
