#include "lower/flattened_type.h"

#include <algorithm>

#include "base/error.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "lower/rows.h"
#include "lower/sequence.h"

namespace tensorkiln::graph {
namespace {

bool same_ranks(const std::vector<Shape>& a, const std::vector<Shape>& b) {
  return std::ranges::equal(a, b, {}, &Shape::size, &Shape::size);
}

expr::Tensor content_of(const expr::Tensor& value) {
  const auto* optional = form_if<Optional>(value);
  return optional != nullptr ? optional->value : value;
}

}  // namespace

FlattenedType::FlattenedType(const expr::Tensor& value) : is_optional(form_if<Optional>(value) != nullptr) {
  const expr::Tensor content = content_of(value);
  if (!content.defined()) return;
  dtype = content.dtype();
  has_one_shape = !content->aggregate || is_uniform(content);
  if (!content->aggregate) {
    kind = Kind::tensor;
    shapes = {content.shape()};
  } else if (const auto* list = form_if<List>(content)) {
    kind = Kind::list;
    for (const expr::Tensor& item : list->items) shapes.push_back(item.shape());
  } else if (const auto* stack = form_if<Stack>(content)) {
    kind = Kind::stack;
    shapes.push_back(row_shape(stack->whole));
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
