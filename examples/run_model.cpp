// Compiles an ONNX model and runs it on inputs of all ones: run_model MODEL.onnx
#include <tensorkiln/tensorkiln.h>

#include <cstdio>

namespace {

/// Named sizes, such as "batch", become 1.
tk::Tensor ones_for(const tk::TensorDesc& input) {
  std::vector<std::int64_t> shape;
  shape.reserve(input.shape.size());
  for (const tk::Dim& size : input.shape) shape.push_back(size.is_constant() ? size.value() : 1);
  return tk::ones(shape, input.dtype);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: run_model MODEL.onnx\n", stderr);
    return 2;
  }
  try {
    const tk::Program program = tk::compile(argv[1]);
    std::map<std::string, tk::Tensor> inputs;
    for (const tk::TensorDesc& input : program.inputs()) inputs[input.name] = ones_for(input);
    for (const auto& [name, tensor] : program.run(inputs)) {
      std::printf("%s = %s\n", name.c_str(), tensor.str().c_str());
    }
  } catch (const tk::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
