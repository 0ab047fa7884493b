#include "onnx/value_info.h"

#include <algorithm>
#include <unordered_set>

#include "core/error.h"
#include "core/protobuf.h"
#include "core/utf8.h"
#include "expr/compute.h"
#include "ops/onnx_dtype.h"

namespace tensorkiln::onnx {
namespace {

/// What tools write for a size that they do not know. It does not say that two sizes are equal.
bool is_anonymous(std::string_view name) {
  return name.empty() || name == "?" || name == "*" || name == "-1" || name == "None";
}

/// A size that is not known is -1.
Dim read_dimension(std::string_view message) {
  Dim size = -1;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) size = std::max<std::int64_t>(fields.integer(), -1);
    if (fields.tag() != 2) continue;
    const std::string_view name = fields.bytes();
    size = is_anonymous(name) ? Dim(-1) : Dim(valid_utf8(name));
  }
  return size;
}

void read_tensor_type(std::string_view message, graph::Input& input) {
  std::int64_t type = 0;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) type = fields.integer();
    if (fields.tag() != 2) continue;
    input.has_shape = true;
    for (Fields axes(fields.bytes()); axes.next();) {
      if (axes.tag() == 1) input.desc.shape.push_back(read_dimension(axes.bytes()));
      if (input.desc.shape.size() > expr::max_rank)
        fail(ErrorKind::value, "it has more than {} axes", expr::max_rank);
    }
  }
  input.desc.dtype = ops::dtype_from_onnx(type);
}

graph::Input read_input(std::string_view message) {
  graph::Input input{.desc = {.name = valid_utf8(read_value_name(message))}, .has_shape = false};
  try {
    bool is_tensor = false;
    for (Fields fields(message); fields.next();) {
      if (fields.tag() != 2) continue;
      for (Fields type(fields.bytes()); type.next();) {
        if (type.tag() != 1) continue;
        is_tensor = true;
        read_tensor_type(type.bytes(), input);
      }
    }
    if (!is_tensor)
      fail(ErrorKind::unsupported,
           "it is not a tensor; a program's inputs cannot be sequences, maps or optionals");
  } catch (const Error& error) {
    fail(error.kind(), "input '{}': {}", input.desc.name, error.what());
  }
  return input;
}

}  // namespace

std::string_view read_value_name(std::string_view message) {
  std::string_view name;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) name = fields.bytes();
  }
  return name;
}

std::vector<graph::Input> read_inputs(std::span<const std::string_view> messages) {
  std::vector<graph::Input> inputs;
  std::unordered_set<std::string> taken;
  for (const std::string_view message : messages) {
    inputs.push_back(read_input(message));
    for (const Dim& size : inputs.back().desc.shape) {
      if (const Atom* symbol = as_atom(size)) taken.insert(symbol->name);
    }
  }
  for (graph::Input& input : inputs) {
    for (std::size_t axis = 0; axis < input.desc.shape.size(); ++axis) {
      if (input.desc.shape[axis] != -1) continue;
      std::string name = fmt::format("{}.{}", input.desc.name, axis);
      while (!taken.insert(name).second) name += '\'';
      input.desc.shape[axis] = Dim(name);
    }
  }
  return inputs;
}

std::optional<TensorDesc> read_hint(std::string_view message) {
  try {
    return read_inputs({&message, 1})[0].desc;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace tensorkiln::onnx
