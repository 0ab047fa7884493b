// Defining one operator by means of others.
#pragma once

#include <initializer_list>

#include "ops/common.h"

namespace tensorkiln::ops {

/// The results of an operator of the default domain, in its newest meaning. An undefined input is left out.
Tensors delegate_all(Call& call, const std::string& type, Tensors inputs, Attributes attributes = {});

/// Its first result.
inline expr::Tensor delegate(Call& call, const std::string& type, Tensors inputs,
                             Attributes attributes = {}) {
  return delegate_all(call, type, std::move(inputs), std::move(attributes))[0];
}

/// The inputs at these positions, with an undefined tensor for one that is left out.
Tensors inputs_at(const Call& call, std::initializer_list<std::size_t> positions);

}  // namespace tensorkiln::ops
