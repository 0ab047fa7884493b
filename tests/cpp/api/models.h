// Small ONNX models, written field by field. The numbers are those of onnx.proto.
#pragma once

#include <protozero/pbf_writer.hpp>

#include <string>
#include <vector>

#include "tensorkiln/tensorkiln.h"

namespace tensorkiln::models {

struct Node {
  std::string name, type;
  std::vector<std::string> inputs;
  std::string output;
};

inline constexpr int onnx_float = 1;

inline void write_input(protozero::pbf_writer& graph, const TensorDesc& input) {
  protozero::pbf_writer value(graph, 11);
  value.add_string(1, input.name);
  protozero::pbf_writer type(value, 2);
  protozero::pbf_writer tensor(type, 1);
  tensor.add_int32(1, onnx_float);
  protozero::pbf_writer shape(tensor, 2);
  for (const Dim& size : input.shape) {
    protozero::pbf_writer dim(shape, 1);
    size.is_constant() ? dim.add_int64(1, size.value()) : dim.add_string(2, size.str());
  }
}

/// With float inputs x[n, 2] and b[n, 2], the weight w = [[1, 2], [3, 4]], and the outputs z and y.
inline std::string with_nodes(const std::vector<Node>& nodes) {
  std::string bytes;
  protozero::pbf_writer model(bytes);
  model.add_int64(1, 9);
  {
    protozero::pbf_writer graph(model, 7);
    for (const Node& node : nodes) {
      protozero::pbf_writer message(graph, 1);
      for (const std::string& input : node.inputs) message.add_string(1, input);
      message.add_string(2, node.output);
      message.add_string(3, node.name);
      message.add_string(4, node.type);
    }
    {
      const float values[] = {1, 2, 3, 4};
      protozero::pbf_writer weight(graph, 5);
      weight.add_int64(1, 2);
      weight.add_int64(1, 2);
      weight.add_int32(2, onnx_float);
      weight.add_string(8, "w");
      weight.add_bytes(9, reinterpret_cast<const char*>(values), sizeof values);
    }
    for (const char* name : {"x", "b"}) write_input(graph, {.shape = {Dim("n"), 2}, .name = name});
    for (const char* name : {"z", "y"}) protozero::pbf_writer(graph, 12).add_string(1, name);
  }
  protozero::pbf_writer(model, 8).add_int64(2, 18);
  return bytes;
}

/// y = x @ w + b, and z = -y.
inline std::string affine() {
  return with_nodes({{"product", "MatMul", {"x", "w"}, "xw"},
                     {"sum", "Add", {"xw", "b"}, "y"},
                     {"flip", "Neg", {"y"}, "z"}});
}

}  // namespace tensorkiln::models
