// run_saved FOLDER: runs FOLDER/program.kiln, whose shapes are fixed, on the bytes of FOLDER/input0, input1…
// and writes those of its results to FOLDER/output0, output1…
#include <tensorkiln/tensorkiln.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  std::filesystem::current_path(argv[1]);
  const tk::Program program = tk::load("program.kiln");
  std::vector<tk::Tensor> inputs;
  for (const tk::TensorDesc& port : program.inputs()) {
    std::vector<std::int64_t> shape(port.shape.size());
    std::ranges::transform(port.shape, shape.begin(), [](const tk::Dim& size) { return size.value(); });
    std::ifstream file("input" + std::to_string(inputs.size()), std::ios::binary);
    const tk::Tensor& input = inputs.emplace_back(tk::empty(shape, port.dtype));
    if (!file.read(static_cast<char*>(input.mutable_raw_data()), input.nbytes())) return 2;
  }
  const tk::Outputs outputs = program(inputs);
  for (std::size_t i = 0; i < program.outputs().size(); ++i) {
    std::ofstream("output" + std::to_string(i), std::ios::binary)
        .write(static_cast<const char*>(outputs[i].raw_data()), outputs[i].nbytes());
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
