// A small CNN, built and run with Graph Engine's names. It prints class probabilities for two made-up images.
//
//   ge_cnn [SAVED.kiln]
#include <tensorkiln/ge.h>

#include <cmath>
#include <cstdio>
#include <cstring>

namespace ge = tensorkiln::ge;

namespace {

constexpr int64_t classes = 5;

/// Element i is sin(seed + i * i / 7) / 2.
ge::Tensor made_up(const std::vector<int64_t>& dims, ge::Format format, int seed) {
  const ge::Shape shape(dims);
  std::vector<float> values(shape.GetShapeSize());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(std::sin(seed + static_cast<double>(i * i) / 7) / 2);
  }
  return {ge::TensorDesc(shape, format, ge::DT_FLOAT), reinterpret_cast<const uint8_t*>(values.data()),
          values.size() * sizeof(float)};
}

ge::Operator weights(const char* name, const std::vector<int64_t>& dims, ge::Format format, int seed) {
  return ge::op::Const(name).set_attr_value(made_up(dims, format, seed));
}

ge::Graph build() {
  auto images = ge::op::Data("images");
  images.update_input_desc_x(ge::TensorDesc(ge::Shape({-1, 3, 8, 8}), ge::FORMAT_NCHW, ge::DT_FLOAT));

  auto conv = ge::op::Conv2D("conv")
                  .set_input_x(images)
                  .set_input_filter(weights("filter", {4, 3, 3, 3}, ge::FORMAT_NCHW, 1))
                  .set_input_bias(weights("conv_bias", {4}, ge::FORMAT_ND, 2))
                  .set_attr_strides({1, 1, 1, 1})
                  .set_attr_pads({1, 1, 1, 1})
                  .set_attr_data_format("NCHW");
  auto relu = ge::op::Relu("relu").set_input_x(conv);
  auto pool = ge::op::MaxPool("pool")
                  .set_input_x(relu)
                  .set_attr_ksize({1, 1, 2, 2})
                  .set_attr_strides({1, 1, 2, 2})
                  .set_attr_padding("VALID")
                  .set_attr_data_format("NCHW");
  auto logits = ge::op::MatMul("logits")
                    .set_input_x1(ge::op::Flatten("flat").set_input_x(pool))
                    .set_input_x2(weights("dense", {classes, 64}, ge::FORMAT_ND, 3))
                    .set_input_bias(weights("dense_bias", {classes}, ge::FORMAT_ND, 4))
                    .set_attr_transpose_x2(true);
  auto probabilities = ge::op::SoftmaxV2("probabilities").set_input_x(logits);

  ge::Graph graph("cnn");
  graph.SetInputs({images}).SetOutputs({probabilities});
  return graph;
}

}  // namespace

int main(int argc, char** argv) {
  const ge::Graph graph = build();
  const std::map<std::string, std::string> options;
  ge::GEInitialize(options);
  ge::Session session(options);
  std::vector<ge::Tensor> outputs;
  if (session.AddGraph(0, graph) != ge::SUCCESS ||
      session.RunGraph(0, {made_up({2, 3, 8, 8}, ge::FORMAT_NCHW, 0)}, outputs) != ge::SUCCESS ||
      (argc > 1 && graph.SaveToFile(argv[1]) != ge::GRAPH_SUCCESS)) {
    std::fprintf(stderr, "%s\n", ge::GEGetErrorMsg().c_str());
    return 1;
  }

  std::vector<float> values(outputs[0].GetSize() / sizeof(float));
  std::memcpy(values.data(), outputs[0].GetData(), outputs[0].GetSize());
  for (size_t i = 0; i < values.size(); ++i)
    std::printf("%.7f%c", values[i], (i + 1) % classes == 0 ? '\n' : ' ');
  return static_cast<int>(ge::GEFinalize());
}
