#include "lower/aggregate.h"

#include "base/error.h"

namespace tensorkiln::graph {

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
  return expr::make_tensor({.name = "composite",
                            .dtype = dtype,
                            .aggregate = std::make_shared<const Aggregate>(std::move(aggregate))});
}

std::string_view kind_of(const expr::Tensor& value) {
  return !value->aggregate ? "a tensor" : form_if<Optional>(value) != nullptr ? "an optional" : "a sequence";
}

expr::Tensor unwrap(const expr::Tensor& value, ShapeEnv& shape_env) {
  const auto* optional = form_if<Optional>(value);
  if (optional == nullptr) return value;
  shape_env.require(optional->value.defined() ? shape_env.value(optional->is_present()) : 0,
                    "the optional is empty");
  return optional->value;
}

}  // namespace tensorkiln::graph
