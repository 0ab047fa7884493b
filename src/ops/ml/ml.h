// What the operators of the domain ai.onnx.ml share. They see strings as the int64 codes that import gives.
#pragma once

#include "ops/common.h"
#include "ops/table.h"

namespace tensorkiln::ops::ml {

inline Row row(std::string_view type, int since, std::string_view ports, std::string_view attributes,
               std::string_view limits = "") {
  return {.type = type,
          .since = since,
          .ports = ports,
          .attributes = attributes,
          .limits = limits,
          .domain = "ai.onnx.ml"};
}

void define_linear_models(Table& table);
void define_preprocessing(Table& table);
void define_trees(Table& table);

/// The first input as a matrix of `dtype`, with a row for each sample. One axis is one sample.
expr::Tensor samples(Call& call, DType dtype = DType::float32);
/// An attribute that is a list of floats, as a float32 constant. It must have as many as the shape.
expr::Tensor floats(const Call& call, std::string_view name, IntList shape);

/// The attribute `post_transform`.
enum class Transform { none, softmax, logistic, softmax_zero, probit };
Transform transform_of(const Call& call);
/// Applies it along each row. A row of one score has only the probit applied, as in ONNX Runtime.
expr::Tensor transformed(Transform transform, const expr::Tensor& scores);
/// The scores of two classes from the one of the second. If it `is_share`, the first has what is left of 1,
/// and otherwise its negative.
expr::Tensor for_two_classes(Transform transform, const expr::Tensor& score, bool is_share);

/// For each row of `scores`, the label that `choose` gives the position of.
expr::Tensor labels_by(std::span<const std::int64_t> labels, const expr::Tensor& scores,
                       FunctionRef<PrimExpr(const Dim& row)> choose);
/// For each row, the position of the first of its greatest scores, with the axis kept.
expr::Tensor best_of(const expr::Tensor& scores);
/// For each row, the label at that position.
expr::Tensor best_labels(std::span<const std::int64_t> labels, const expr::Tensor& scores);

}  // namespace tensorkiln::ops::ml
