// Values that decide the structure of a function.
#include "core/error.h"
#include "expr/compute.h"
#include "graph/sizes_shared.h"

namespace tensorkiln::graph {

std::vector<std::int64_t> Sizes::specialise(const expr::Exprs& numbers, std::string_view what) {
  std::vector<std::int64_t> result;
  for (const expr::PrimExpr& number : numbers) {
    std::optional<Dim> known = try_value(number);
    // Some exporters list every constant as an input too. Feeding it another value is then refused.
    if (const auto fallback = shared_->fallbacks.find(number->tensor.get());
        fallback != shared_->fallbacks.end()) {
      const expr::Tensor stored = expr::constant(fallback->second, "default");
      if (stored.shape() == number->tensor.shape()) known = expr::try_dim(stored(number->args));
      if (known) require_equal(value(number), *known, fmt::format("{} differs from its default", what));
    }
    if (!known || !known->is_constant()) {
      fail(ErrorKind::unsupported, "{} must be known at compile time, but depends on {}", what,
           known ? fmt::format("the size {}; fix that with shapes= or dims=", known->str())
                 : "an input's data");
    }
    result.push_back(known->value());
  }
  return result;
}

std::int64_t Sizes::specialise(const Dim& size, std::string_view what) {
  return specialise(expr::Exprs{size}, what)[0];
}

}  // namespace tensorkiln::graph
