// A plan as it is in a .kiln file.
#pragma once

#include "runtime/serialize.h"
#include "tensor/packed_elements.h"

namespace tensorkiln::support {

struct SavedPlan {
  explicit SavedPlan(const runtime::Plan& plan) {
    runtime::Section section(runtime::weights_section);
    code = serialize(runtime::SavedCode{.plan = plan}, section);
    for (const auto& [offset, tensor] : section.parts()) {
      weights.resize(offset);
      weights += stored_elements(tensor).view;
    }
  }

  /// Its constants point into `weights`.
  runtime::Plan load() const { return runtime::deserialize_code(code, weights).plan; }

  std::string code, weights;
};

}  // namespace tensorkiln::support
