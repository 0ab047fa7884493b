#include "lower/aggregate.h"

#include "base/error.h"

namespace tensorkiln::graph {

expr::Tensor as_value(Aggregate composite) {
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
  const DType dtype = std::visit(dtype_of, composite.form);
  return expr::make_tensor({.name = "composite",
                            .dtype = dtype,
                            .composite = std::make_shared<const Aggregate>(std::move(composite))});
}

std::string_view kind_of(const expr::Tensor& value) {
  return !value->composite ? "a tensor" : form_if<Optional>(value) != nullptr ? "an optional" : "a sequence";
}

expr::Tensor unwrap(const expr::Tensor& value, ShapeEnv& sizes) {
  const auto* optional = form_if<Optional>(value);
  if (optional == nullptr) return value;
  sizes.require(optional->value.defined() ? sizes.value(optional->is_present()) : 0, "the optional is empty");
  return optional->value;
}

}  // namespace tensorkiln::graph
