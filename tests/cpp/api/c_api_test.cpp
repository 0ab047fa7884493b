#include "tensorkiln/c_api.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "api/models.h"
#include "tensorkiln/dlpack.h"

namespace tensorkiln {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

MATCHER_P2(Failed, status, text, "") {
  *result_listener << tk_last_error();
  return arg == status && std::string_view(tk_last_error()).find(text) != std::string_view::npos;
}

/// Two rows of two floats, whose deleter must never be called.
struct Matrix {
  std::array<float, 4> data{};
  std::array<std::int64_t, 2> shape{2, 2};
  DLManagedTensorVersioned tensor{
      .version = {1, 0},
      .deleter = [](DLManagedTensorVersioned*) { ADD_FAILURE(); },
      .dl_tensor = {data.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data()},
  };
};

std::vector<float> take(DLManagedTensorVersioned* result) {
  const auto* first = static_cast<const float*>(result->dl_tensor.data);
  std::vector<float> values(first, first + result->dl_tensor.shape[0] * result->dl_tensor.shape[1]);
  result->deleter(result);
  return values;
}

class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    const std::string onnx = models::affine();
    compile(std::as_bytes(std::span(onnx))).save(path);
    ASSERT_EQ(tk_program_load(path.c_str(), nullptr, &program), TK_OK) << tk_last_error();
  }
  ~CApi() override {
    tk_program_free(program);
    std::filesystem::remove(path);
  }

  tk_status run(const tk_run_options* options = nullptr) {
    return tk_program_run(program, inputs.data(), inputs.size(), options, outputs.data(), outputs.size());
  }

  const std::string path = ::testing::TempDir() + "c-api-" + std::to_string(getpid()) + ".kiln";
  tk_program* program = nullptr;
  Matrix x{{0, 1, 2, 3}}, b{{1, 1, 1, 1}};
  std::vector<tk_binding> inputs{{"b", &b.tensor}, {"x", &x.tensor}};
  std::array<DLManagedTensorVersioned*, 2> outputs{};
};

TEST_F(CApi, DescribesThePorts) {
  EXPECT_EQ(tk_program_input_count(program), 2);
  EXPECT_EQ(tk_program_output_count(program), 2);
  EXPECT_STREQ(tk_program_output(program, 0)->name, "z");
  const tk_port& port = *tk_program_input(program, 1);
  EXPECT_STREQ(port.name, "b");
  EXPECT_STREQ(port.dtype, "float32");
  EXPECT_EQ(port.dtype_code, kDLFloat);
  EXPECT_EQ(port.dtype_bits, 32);
  EXPECT_THAT(std::vector(port.shape, port.shape + port.ndim), ElementsAre(-1, 2));
  EXPECT_STREQ(port.dim_names[0], "n");
  EXPECT_EQ(port.dim_names[1], nullptr);
  EXPECT_EQ(tk_program_input(program, 2), nullptr);
  EXPECT_EQ(tk_program_metadata(program, "absent"), nullptr);
}

TEST_F(CApi, ResultsOutliveTheProgram) {
  ASSERT_EQ(run(), TK_OK);
  EXPECT_EQ(tk_program_release_memory(program), TK_OK);
  tk_program_free(std::exchange(program, nullptr));
  EXPECT_EQ(outputs[0]->version.major, 1);
  EXPECT_THAT(take(outputs[0]), ElementsAre(-4, -5, -12, -17));
  EXPECT_THAT(take(outputs[1]), ElementsAre(4, 5, 12, 17));
}

TEST_F(CApi, TakesInputsByPositionWithStridesAndAnOffset) {
  std::array<std::int64_t, 2> backwards{-2, -1};
  x.tensor.dl_tensor.strides = backwards.data();
  x.tensor.dl_tensor.byte_offset = 3 * sizeof(float);
  x.tensor.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  inputs = {{nullptr, &x.tensor}, {nullptr, &b.tensor}};
  ASSERT_EQ(run(), TK_OK);
  EXPECT_THAT(take(outputs[0]), ElementsAre(-10, -15, -2, -3));
  EXPECT_THAT(take(outputs[1]), ElementsAre(10, 15, 2, 3));
}

TEST_F(CApi, WritesIntoTheCallersMemory) {
  Matrix y;
  const tk_binding out{"y", &y.tensor};
  const tk_run_options options{sizeof options, &out, 1};
  ASSERT_EQ(tk_program_run(program, inputs.data(), 2, &options, nullptr, 0), TK_OK);
  EXPECT_THAT(y.data, ElementsAre(4, 5, 12, 17));
  ASSERT_EQ(run(&options), TK_OK);
  EXPECT_EQ(outputs[1]->dl_tensor.data, y.data.data());
  for (DLManagedTensorVersioned* result : outputs) take(result);
  y.tensor.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  EXPECT_THAT(run(&options), Failed(TK_ERROR_VALUE, "read-only"));
}

TEST_F(CApi, LoadsFromUnalignedMemoryThatThenGoes) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes = "." + std::string(std::istreambuf_iterator<char>(file), {});
  tk_program_free(program);
  EXPECT_THAT(tk_program_load_bytes(&bytes[1], bytes.size() / 2, nullptr, &program),
              Failed(TK_ERROR_VALUE, "cut"));
  EXPECT_EQ(program, nullptr);
  ASSERT_EQ(tk_program_load_bytes(&bytes[1], bytes.size() - 1, nullptr, &program), TK_OK);
  std::ranges::fill(bytes, 0);
  ASSERT_EQ(run(), TK_OK);
  take(outputs[0]);
  EXPECT_THAT(take(outputs[1]), ElementsAre(4, 5, 12, 17));
}

TEST_F(CApi, OptionsSayHowLargeTheyAre) {
  struct {
    tk_load_options known;
    std::int64_t later;
  } options{{sizeof options, "cpu", 1, 1}, 0};
  const auto load = [&] {
    tk_program_free(program);
    return tk_program_load(path.c_str(), &options.known, &program);
  };
  EXPECT_EQ(load(), TK_OK);
  options.later = 1;
  EXPECT_THAT(load(), Failed(TK_ERROR_UNSUPPORTED, "later release"));
  options.known = {.size = 0};
  EXPECT_THAT(load(), Failed(TK_ERROR_VALUE, "sizeof(tk_load_options)"));
  options.known = {.size = sizeof(tk_load_options), .device = "Ascend"};
  EXPECT_THAT(load(), Failed(TK_ERROR_VALUE, "Ascend"));
  options.known = {.size = sizeof(tk_load_options), .threads = -1};
  EXPECT_THAT(load(), Failed(TK_ERROR_VALUE, "threads"));
}

TEST_F(CApi, ACancelledTokenEndsRunsAndTheProgramGoesOn) {
  tk_cancel_token* token = nullptr;
  ASSERT_EQ(tk_cancel_token_create(&token), TK_OK);
  const auto run_with = [&](const tk_cancel_token* cancel) {
    const tk_run_options options{.size = sizeof options, .cancel = cancel};
    return tk_program_run(program, inputs.data(), inputs.size(), &options, nullptr, 0);
  };
  EXPECT_EQ(run_with(token), TK_OK);
  EXPECT_EQ(tk_cancel_token_cancel(token), TK_OK);
  EXPECT_THAT(run_with(token), Failed(TK_ERROR_CANCELLED, "cancelled"));
  EXPECT_EQ(run_with(nullptr), TK_OK);
  tk_cancel_token_free(token);
}

TEST_F(CApi, ABadTensorIsNamed) {
  const auto with = [&](auto change) {
    Matrix bad;
    change(bad.tensor);
    inputs[1].tensor = &bad.tensor;
    outputs.fill(&b.tensor);
    const tk_status status = run();
    EXPECT_THAT(outputs, ElementsAre(nullptr, nullptr));
    EXPECT_THAT(tk_last_error(), HasSubstr("'x'"));
    return status;
  };
  EXPECT_THAT(with([](auto& t) { t.version = {}; }), Failed(TK_ERROR_BUFFER, "version is 0.0"));
  EXPECT_THAT(with([](auto& t) { t.dl_tensor.data = nullptr; }), Failed(TK_ERROR_VALUE, "null"));
  EXPECT_THAT(with([](auto& t) { t.dl_tensor.shape = nullptr; }), Failed(TK_ERROR_BUFFER, "null"));
  EXPECT_THAT(with([](auto& t) { t.dl_tensor.ndim = -1; }), Failed(TK_ERROR_BUFFER, "-1"));
  EXPECT_THAT(with([](auto& t) { t.dl_tensor.shape[0] = -2; }), Failed(TK_ERROR_VALUE, "-2"));
  EXPECT_THAT(with([](auto& t) { t.dl_tensor.shape[1] = 1; }), Failed(TK_ERROR_VALUE, "[2, 1]"));
  EXPECT_THAT(with([](auto& t) { t.dl_tensor.dtype.lanes = 0; }), Failed(TK_ERROR_BUFFER, "0 lanes"));
  EXPECT_THAT(with([](auto& t) { t.dl_tensor.dtype.code = kDLInt; }), Failed(TK_ERROR_TYPE, "int32"));
  EXPECT_THAT(with([](auto& t) { t.dl_tensor.device = {kDLMetal, 0}; }), Failed(TK_ERROR_BUFFER, "type 8"));
}

TEST_F(CApi, BindingsMustMatchThePorts) {
  EXPECT_THAT(tk_program_run(program, inputs.data(), 2, nullptr, outputs.data(), 1),
              Failed(TK_ERROR_VALUE, "has 2"));
  inputs.push_back({nullptr, &x.tensor});
  EXPECT_THAT(run(), Failed(TK_ERROR_VALUE, "no input 2"));
  inputs[2].name = "x";
  EXPECT_THAT(run(), Failed(TK_ERROR_VALUE, "'x' is given twice"));
  inputs[2].name = "w2";
  EXPECT_THAT(run(), Failed(TK_ERROR_VALUE, "no input named 'w2'"));
  inputs.resize(1);
  EXPECT_THAT(run(), Failed(TK_ERROR_VALUE, "'x' is missing"));
}

TEST_F(CApi, NoNullIsFollowed) {
  tk_program* other = nullptr;
  EXPECT_THAT(tk_program_load(nullptr, nullptr, &other), Failed(TK_ERROR_VALUE, "'path' is null"));
  EXPECT_THAT(tk_program_load("", nullptr, nullptr), Failed(TK_ERROR_VALUE, "'program' is null"));
  EXPECT_THAT(tk_program_load_bytes(nullptr, 8, nullptr, &other), Failed(TK_ERROR_VALUE, "'bytes' is null"));
  EXPECT_THAT(tk_program_run(nullptr, nullptr, 0, nullptr, nullptr, 0), Failed(TK_ERROR_VALUE, "'program'"));
  EXPECT_THAT(tk_program_run(program, nullptr, 2, nullptr, nullptr, 0), Failed(TK_ERROR_VALUE, "'inputs'"));
  EXPECT_THAT(tk_program_run(program, nullptr, 0, nullptr, nullptr, 2), Failed(TK_ERROR_VALUE, "'outputs'"));
  const tk_run_options options{sizeof options, nullptr, 1};
  EXPECT_THAT(run(&options), Failed(TK_ERROR_VALUE, "'out'"));
  inputs[0].tensor = nullptr;
  EXPECT_THAT(run(), Failed(TK_ERROR_VALUE, "input 'b': the tensor is null"));
  EXPECT_EQ(tk_program_release_memory(nullptr), TK_ERROR_VALUE);
  EXPECT_EQ(tk_load_extension(nullptr), TK_ERROR_VALUE);
  EXPECT_EQ(tk_get_num_threads(nullptr), TK_ERROR_VALUE);
  EXPECT_EQ(tk_program_input_count(nullptr) + tk_program_output_count(nullptr), 0);
  EXPECT_EQ(tk_program_output(nullptr, 0), nullptr);
  EXPECT_EQ(tk_program_metadata(program, nullptr), nullptr);
}

TEST_F(CApi, EachThreadHasItsOwnLastError) {
  tk_program* other = nullptr;
  EXPECT_THAT(tk_program_load("absent.kiln", nullptr, &other),
              Failed(TK_ERROR_FILE_NOT_FOUND, "absent.kiln"));
  std::thread([] {
    EXPECT_STREQ(tk_last_error(), "");
    EXPECT_THAT(tk_set_num_threads(0), Failed(TK_ERROR_VALUE, "0"));
  }).join();
  std::int32_t threads = 0;
  EXPECT_EQ(tk_get_num_threads(&threads), TK_OK);
  EXPECT_EQ(threads, get_num_threads());
  EXPECT_THAT(tk_last_error(), HasSubstr("absent.kiln"));
}

}  // namespace
}  // namespace tensorkiln
