#include "graph/conversion.h"

#include <algorithm>

#include "base/error.h"
#include "graph/definition.h"
#include "tensor/attribute.h"
#include "tensor/format.h"

namespace tensorkiln::graph {

bool is_conversion(const Operator& op) {
  return op.definition->domain == ge_domain && op.definition->type == "TransData";
}

TensorDesc conversion_source(const Attributes& attributes, TensorDesc source) {
  source = {.shape = std::move(source.shape),
            .dtype = source.dtype,
            .format = format_from_name(required_attribute<std::string>(attributes, "src_format"))};
  if (is_blocked(source.format)) {
    const auto sizes = required_attribute<std::vector<std::int64_t>>(attributes, "origin_shape");
    source.origin_shape.assign(sizes.begin(), sizes.end());
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] >= 0) continue;
      // An axis that the format does not block keeps its size and position, so the source's shape gives it.
      const bool is_stored = source.format == Format::FRACTAL_NZ
                                 ? axis + 2 < sizes.size()
                                 : source.format == Format::NC1HWC0 && axis != 1;
      if (!is_stored || axis >= source.shape.size()) {
        fail(ErrorKind::value, "origin_shape must give the size of axis {}, which {} does not keep", axis,
             format_name(source.format));
      }
      source.origin_shape[axis] = source.shape[axis];
    }
  }
  check_format(source);
  return source;
}

TensorDesc conversion_result(const Attributes& attributes, const TensorDesc& source) {
  return in_format(conversion_source(attributes, source),
                   format_from_name(required_attribute<std::string>(attributes, "dst_format")));
}

void complete_conversion(Attributes& attributes, const TensorDesc& source) {
  attributes.emplace("src_format", std::string(format_name(source.format)));
  if (source.origin_shape.empty()) return;
  std::vector<std::int64_t> sizes;
  for (const Dim& size : plain_shape(source)) sizes.push_back(size.is_constant() ? size.value() : -1);
  attributes.emplace("origin_shape", std::move(sizes));
}

}  // namespace tensorkiln::graph
