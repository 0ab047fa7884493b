// Tensors and their descriptions, between Graph Engine's terms and ours.
#pragma once

#include <optional>
#include <string>

#include "tensorkiln/ge/tensor.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln::ge::detail {

/// "NCHW". For a format that has no name here, its number.
std::string name_of(Format format);
/// ND for an unknown name.
Format format_named(std::string_view name);

bool has_rank(const TensorDesc& desc);
/// Each unknown size is named after its axis, as in "x.0". A format that does not suit the shape becomes ND:
/// code for Graph Engine often calls a matrix NCHW.
tk::TensorDesc to_ours(const TensorDesc& desc, const std::string& name);
TensorDesc to_theirs(const tk::TensorDesc& desc);

/// These share the bytes. Throws if there are not as many as the description says.
tk::Tensor to_ours(const Tensor& tensor);
Tensor to_theirs(const tk::Tensor& tensor);

}  // namespace tensorkiln::ge::detail
