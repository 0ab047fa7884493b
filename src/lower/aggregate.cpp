#include "lower/aggregate.h"

#include <algorithm>

#include "base/error.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/reduce.h"
#include "lower/control.h"
#include "lower/rows.h"

namespace tensorkiln::graph {
namespace {

using expr::Indices;
using expr::PrimExpr;

/// A longer sequence is not unrolled into a List, so that the code does not grow with its length.
constexpr std::int64_t most_items = 256;

expr::Tensor flattened(const expr::Tensor& x) {
  const Dim count = product(x.shape());
  if (count == 0) return zeros_of({x.dtype(), {0}});
  return expr::compute(
      {count}, [&](const Indices& i) { return x(unflatten_index(i[0], x.shape())); }, x->name);
}

expr::Tensor shape_row(const expr::Tensor& item) {
  return expr::from_elements({1, item.rank()}, expr::Exprs(item.shape().begin(), item.shape().end()),
                             DType::int64, "shapes");
}

/// The offset of an item's first element in `ragged.elements`.
Dim start_of(const Ragged& ragged, const Dim& position, ShapeEnv& shape_env) {
  const Dim length = ragged.shapes.shape()[0];
  if (position == 0) return 0;
  if (position == length) return ragged.elements.shape()[0];
  const Dim k = expr::reduce_axis(length);
  PrimExpr count = 1;
  for (std::int64_t axis = 0; axis < ragged.shapes.shape()[1].value(); ++axis)
    count = count * ragged.shapes(k, axis);
  return shape_env.read(expr::sum(expr::select(expr::lt(k, position), count, 0), {k}));
}

Shape shape_at(const Ragged& ragged, const Dim& position, ShapeEnv& shape_env) {
  Shape shape;
  for (std::int64_t axis = 0; axis < ragged.shapes.shape()[1].value(); ++axis)
    shape.push_back(max(shape_env.value(ragged.shapes(position, axis)), 0));
  return shape;
}

Ragged with_item(const Ragged& ragged, const Dim& position, const expr::Tensor& item, ShapeEnv& shape_env) {
  return {spliced(ragged.elements, start_of(ragged, position, shape_env), 0, flattened(item)),
          spliced(ragged.shapes, position, 0, shape_row(item))};
}

/// The common rank of its items. Empty if it has no items, or their ranks differ.
std::optional<int> rank_of(const expr::Tensor& sequence) {
  if (const auto* stack = form_if<Stack>(sequence)) return stack->whole.rank() - 1;
  if (const auto* chunks = form_if<Chunks>(sequence)) return chunks->whole.rank();
  if (const auto* ragged = form_if<Ragged>(sequence))
    return static_cast<int>(ragged->shapes.shape()[1].value());
  const Tensors& items = form_if<List>(sequence)->items;
  const auto differs = [&](const expr::Tensor& item) { return item.rank() != items[0].rank(); };
  return items.empty() || std::ranges::any_of(items, differs) ? std::nullopt : std::optional(items[0].rank());
}

/// Its items, one by one. Only a List can hold items of different ranks, so this specialises on the length.
Tensors listed(const expr::Tensor& sequence, ShapeEnv& shape_env) {
  if (const auto* list = form_if<List>(sequence)) return list->items;
  Tensors items;
  const std::int64_t length =
      shape_env.specialise(length_of(sequence), "the length of a sequence with items of several ranks");
  if (length > most_items)
    fail(ErrorKind::unsupported, "a sequence with items of several ranks may have at most {}", most_items);
  for (std::int64_t k = 0; k < length; ++k) items.push_back(item_at(sequence, k, shape_env));
  return items;
}

std::int64_t known_position(const Dim& position, std::size_t end, ShapeEnv& shape_env) {
  const std::int64_t value = shape_env.specialise(position, "the position");
  if (value < 0 || static_cast<std::size_t>(value) >= end)
    fail(ErrorKind::index, "the position is outside the sequence");
  return value;
}

bool is_short(const expr::Tensor& sequence) {
  const Dim length = length_of(sequence);
  return form_if<List>(sequence) != nullptr || (length.is_constant() && length.value() <= most_items);
}

bool same_ranks(const std::vector<Shape>& a, const std::vector<Shape>& b) {
  return std::ranges::equal(a, b, {}, &Shape::size, &Shape::size);
}

expr::Tensor content_of(const expr::Tensor& value) {
  const auto* optional = form_if<Optional>(value);
  return optional != nullptr ? optional->value : value;
}

}  // namespace

expr::Tensor as_value(Aggregate aggregate) {
  const auto dtype_of = []<typename Form>(const Form& form) {
    if constexpr (std::is_same_v<Form, Optional>) {
      return form.value.defined() ? form.value.dtype() : DType::float32;
    } else if constexpr (std::is_same_v<Form, List>) {
      return form.dtype;
    } else if constexpr (std::is_same_v<Form, Ragged>) {
      return form.elements.dtype();
    } else {
      return form.whole.dtype();
    }
  };
  const DType dtype = std::visit(dtype_of, aggregate.form);
  return expr::make_tensor(
      {.name = "composite", .dtype = dtype, .kind = std::make_shared<const Aggregate>(std::move(aggregate))});
}

std::string_view kind_of(const expr::Tensor& value) {
  return !value->aggregate()                   ? "a tensor"
         : form_if<Optional>(value) != nullptr ? "an optional"
                                               : "a sequence";
}

expr::Tensor unwrap(const expr::Tensor& value, ShapeEnv& shape_env) {
  const auto* optional = form_if<Optional>(value);
  if (optional == nullptr) return value;
  shape_env.require(optional->value.defined() ? shape_env.value(optional->is_present()) : 0,
                    "the optional is empty");
  return optional->value;
}

Dim length_of(const expr::Tensor& sequence) {
  if (const auto* list = form_if<List>(sequence)) return list->items.size();
  if (const auto* stack = form_if<Stack>(sequence)) return stack->whole.shape()[0];
  if (const auto* chunks = form_if<Chunks>(sequence))
    return ceildiv(chunks->whole.shape()[chunks->axis], chunks->size);
  return form_if<Ragged>(sequence)->shapes.shape()[0];
}

bool is_uniform(const expr::Tensor& sequence) {
  const auto* list = form_if<List>(sequence);
  if (list == nullptr) return form_if<Stack>(sequence) != nullptr;
  return std::ranges::all_of(
      list->items, [&](const expr::Tensor& item) { return item.shape() == list->items[0].shape(); });
}

expr::Tensor as_stack(const expr::Tensor& sequence, const expr::TensorType& example) {
  if (const auto* stack = form_if<Stack>(sequence)) return stack->whole;
  std::vector<Rows> rows;
  for (const expr::Tensor& item : form_if<List>(sequence)->items) rows.emplace_back(as_row(item));
  return rows.empty() ? zeros_of({example.dtype, prefixed(0, example.shape)}) : concatenated(std::move(rows));
}

Ragged as_ragged(const expr::Tensor& sequence, const expr::TensorType& example, ShapeEnv& shape_env) {
  if (const auto* ragged = form_if<Ragged>(sequence)) return *ragged;
  if (const auto* stack = form_if<Stack>(sequence)) {
    const Shape item = tail(stack->whole.shape());
    const expr::Tensor row =
        expr::from_elements({item.size()}, expr::Exprs(item.begin(), item.end()), DType::int64);
    return {flattened(stack->whole),
            expr::compute(
                {length_of(sequence), item.size()}, [&](const Indices& i) { return row(i[1]); }, "shapes")};
  }
  const Ragged empty{zeros_of({example.dtype, {0}}), zeros_of({DType::int64, {0, example.shape.size()}})};
  if (const auto* list = form_if<List>(sequence)) {
    std::vector<Rows> elements, shapes;
    for (const expr::Tensor& item : list->items) {
      elements.emplace_back(flattened(item));
      shapes.emplace_back(shape_row(item));
    }
    return shapes.empty() ? empty
                          : Ragged{concatenated(std::move(elements)), concatenated(std::move(shapes))};
  }
  const auto append = [&](const Dim& counter, const Tensors& parts, ShapeEnv& inner) {
    const Ragged next =
        with_item(Ragged{parts[0], parts[1]}, parts[1].shape()[0], item_at(sequence, counter, inner), inner);
    return Iteration{{next.elements, next.shapes}};
  };
  const Tensors parts = make_loop(shape_env, length_of(sequence), 1, {empty.elements, empty.shapes}, append);
  return {parts[0], parts[1]};
}

expr::Tensor item_at(const expr::Tensor& sequence, const Dim& position, ShapeEnv& shape_env) {
  if (const auto* list = form_if<List>(sequence);
      list != nullptr && (position.is_constant() || !rank_of(sequence)))
    return list->items[known_position(position, list->items.size(), shape_env)];
  if (is_uniform(sequence)) {
    const expr::Tensor stack = as_stack(sequence, {});
    return expr::compute(
        tail(stack.shape()), [&](const Indices& i) { return stack(prefixed(position, i)); }, "item");
  }
  if (const auto* chunks = form_if<Chunks>(sequence)) {
    const Dim start = position * chunks->size;
    Shape shape = chunks->whole.shape();
    shape[chunks->axis] = clamp(shape[chunks->axis] - start, 0, chunks->size);
    const auto element = [&](Indices i) {
      i[chunks->axis] = i[chunks->axis] + start;
      return chunks->whole(i);
    };
    return expr::compute(shape, element, "item");
  }
  const Ragged ragged = as_ragged(sequence, {}, shape_env);
  const Shape shape = shape_at(ragged, position, shape_env);
  const Dim start = start_of(ragged, position, shape_env);
  return expr::compute(
      shape, [&](const Indices& i) { return ragged.elements(start + flatten_index(i, shape)); }, "item");
}

expr::Tensor with_item(const expr::Tensor& sequence, const Dim& position, const expr::Tensor& item,
                       ShapeEnv& shape_env) {
  // Exporters often give an empty sequence no dtype, which then defaults to float32.
  if (length_of(sequence) == 0) return as_value({List{item.dtype(), {item}}});
  if (item.dtype() != sequence.dtype())
    fail(ErrorKind::type, "a sequence of {} cannot hold {}", dtype_name(sequence.dtype()),
         dtype_name(item.dtype()));
  if ((position.is_constant() && is_short(sequence)) || rank_of(sequence) != item.rank()) {
    Tensors items = listed(sequence, shape_env);
    items.insert(items.begin() + known_position(position, items.size() + 1, shape_env), item);
    return as_value({List{item.dtype(), std::move(items)}});
  }
  if (is_uniform(sequence)) {
    const expr::Tensor stack = as_stack(sequence, {});
    const auto equal = [&](const Dim& a, const Dim& b) { return shape_env.known_equal(a, b); };
    if (std::ranges::equal(tail(stack.shape()), item.shape(), equal)) {
      const expr::Tensor whole = spliced(stack, position, 0, as_row(item));
      return as_value({position == stack.shape()[0] ? Stack{whole, stack, item} : Stack{whole}});
    }
  }
  return as_value(
      {with_item(as_ragged(sequence, {item.dtype(), item.shape()}, shape_env), position, item, shape_env)});
}

expr::Tensor without_item(const expr::Tensor& sequence, const Dim& position, ShapeEnv& shape_env) {
  const std::optional<int> rank = rank_of(sequence);
  if ((position.is_constant() && is_short(sequence)) || !rank) {
    Tensors items = listed(sequence, shape_env);
    items.erase(items.begin() + known_position(position, items.size(), shape_env));
    return as_value({List{sequence.dtype(), std::move(items)}});
  }
  if (is_uniform(sequence)) return as_value({Stack{spliced(as_stack(sequence, {}), position, 1, {})}});
  const Ragged ragged = as_ragged(sequence, {sequence.dtype(), Shape(*rank)}, shape_env);
  const Dim count = product(shape_at(ragged, position, shape_env));
  return as_value({Ragged{spliced(ragged.elements, start_of(ragged, position, shape_env), count, {}),
                          spliced(ragged.shapes, position, 1, {})}});
}

FlattenedType::FlattenedType(const expr::Tensor& value) : is_optional(form_if<Optional>(value) != nullptr) {
  const expr::Tensor content = content_of(value);
  if (!content.defined()) return;
  dtype = content.dtype();
  has_one_shape = !content->aggregate() || is_uniform(content);
  if (!content->aggregate()) {
    kind = Kind::tensor;
    shapes = {content.shape()};
  } else if (const auto* list = form_if<List>(content)) {
    kind = Kind::list;
    for (const expr::Tensor& item : list->items) shapes.push_back(item.shape());
  } else if (const auto* stack = form_if<Stack>(content)) {
    kind = Kind::stack;
    shapes.push_back(tail(stack->whole.shape()));
  } else {
    const auto* chunks = form_if<Chunks>(content);
    kind = Kind::ragged;
    shapes.emplace_back(chunks != nullptr ? chunks->whole.rank()
                                          : form_if<Ragged>(content)->shapes.shape()[1].value());
  }
}

std::optional<FlattenedType> FlattenedType::joined(const FlattenedType& other) const {
  FlattenedType result =
      kind == Kind::nothing || (shapes.empty() && other.kind != Kind::nothing) ? other : *this;
  result.is_optional = is_optional || other.is_optional;
  if (kind == Kind::nothing || other.kind == Kind::nothing) return result;
  if ((kind == Kind::tensor) != (other.kind == Kind::tensor))
    fail(ErrorKind::type, "a value is a tensor on one path and a sequence on another");
  if (!shapes.empty() && !other.shapes.empty() && dtype != other.dtype)
    fail(ErrorKind::type, "a value is {} on one path and {} on another", dtype_name(dtype),
         dtype_name(other.dtype));
  result.has_one_shape = has_one_shape && other.has_one_shape;
  if (kind == other.kind && same_ranks(shapes, other.shapes)) return result;

  const auto has_rank = [&](const Shape& shape) { return shape.size() == result.shapes[0].size(); };
  if (!std::ranges::all_of(shapes, has_rank) || !std::ranges::all_of(other.shapes, has_rank))
    return std::nullopt;
  result.kind = result.has_one_shape ? Kind::stack : Kind::ragged;
  result.shapes.resize(1);
  return result;
}

bool FlattenedType::same_as(const FlattenedType& other) const {
  return is_optional == other.is_optional && kind == other.kind && same_ranks(shapes, other.shapes);
}

Tensors FlattenedType::pack(const expr::Tensor& value, ShapeEnv& shape_env) const {
  Tensors parts;
  if (const auto* optional = form_if<Optional>(value)) {
    parts.push_back(optional->is_present);
  } else if (is_optional) {
    parts.push_back(expr::from_elements({}, {1}, DType::bool_, "is_present"));
  }
  const expr::Tensor content = content_of(value);
  if (kind == Kind::stack || kind == Kind::ragged) {
    const expr::Tensor sequence = content.defined() ? content : as_value({List{dtype, {}}});
    if (kind == Kind::stack) {
      parts.push_back(as_stack(sequence, {dtype, shapes[0]}));
    } else {
      const Ragged ragged = as_ragged(sequence, {dtype, shapes[0]}, shape_env);
      parts.insert(parts.end(), {ragged.elements, ragged.shapes});
    }
    return parts;
  }
  for (std::size_t k = 0; k < shapes.size(); ++k) {
    parts.push_back(!content.defined()     ? zeros_of({dtype, shapes[k]})
                    : kind == Kind::tensor ? content
                                           : form_if<List>(content)->items[k]);
  }
  return parts;
}

expr::Tensor FlattenedType::unpack(std::span<const expr::Tensor>& parts) const {
  const auto take = [&] { return std::exchange(parts, parts.subspan(1))[0]; };
  const expr::Tensor is_present = is_optional ? take() : expr::Tensor();
  expr::Tensor content;
  if (kind == Kind::tensor) content = take();
  if (kind == Kind::stack) content = as_value({Stack{take()}});
  if (kind == Kind::ragged) content = as_value({Ragged{take(), take()}});
  if (kind == Kind::list) {
    Tensors items(shapes.size());
    std::ranges::generate(items, take);
    content = as_value({List{dtype, std::move(items)}});
  }
  return is_optional ? as_value({Optional{is_present, content}}) : content;
}

}  // namespace tensorkiln::graph
