#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "api/models.h"
#include "support/errors.h"
#include "support/tensors.h"

namespace {
std::atomic<int> allocations;
}

void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(size);
}
void* operator new(std::size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace tensorkiln {
namespace {

using namespace support;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Program compile_bytes(const std::string& bytes, const CompileOptions& options = {}) {
  return compile(std::as_bytes(std::span(bytes)), options);
}

class ProgramTest : public ::testing::Test {
 protected:
  ~ProgramTest() override { std::filesystem::remove(path); }

  const std::filesystem::path& file_with(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

  const std::filesystem::path path = ::testing::TempDir() + "model-" + std::to_string(getpid()) + ".onnx";
  const Program program = compile_bytes(models::affine());
  const Tensor x = counting({2, 2}), b = ones({2, 2});
};

TEST_F(ProgramTest, DescribesItsPorts) {
  ASSERT_EQ(program.inputs().size(), 2);
  EXPECT_EQ(program.inputs()[1], (TensorDesc{.shape = {Dim("n"), 2}, .name = "b"}));
  ASSERT_EQ(program.outputs().size(), 2);
  EXPECT_EQ(program.outputs()[0], (TensorDesc{.shape = {Dim("n"), 2}, .name = "z"}));
  EXPECT_THAT(program.explain(), HasSubstr("product"));
}

TEST_F(ProgramTest, RunsByNameAndByPosition) {
  const Outputs outputs = program.run({{"b", b}, {"x", x}});
  EXPECT_THAT(values(outputs["y"]), ElementsAre(4, 5, 12, 17));
  EXPECT_THAT(values(program(x, b)[0]), ElementsAre(-4, -5, -12, -17));
  std::vector<std::string> names;
  for (const auto& [name, tensor] : outputs) names.push_back(name);
  EXPECT_THAT(names, ElementsAre("z", "y"));
  EXPECT_THAT([&] { outputs.at("w"); }, Fails(ErrorKind::value, "its outputs are 'z' (f32[n, 2]), 'y'"));
  EXPECT_THAT([&] { outputs.at(2); }, Fails(ErrorKind::index, "no output 2"));
  EXPECT_THAT([&] { const Tensor only = outputs; }, Fails(ErrorKind::value, "has 2 outputs"));
}

TEST_F(ProgramTest, OptionsChooseOutputsAndConstrainSizes) {
  const Program inner = compile_bytes(models::affine(), {.dims = {{"n", {1, 2}}}, .outputs = {"xw"}});
  const Tensor product = inner(x);
  EXPECT_THAT(values(product), ElementsAre(3, 4, 11, 16));
  EXPECT_THAT([&] { inner(counting({3, 2})); }, Fails(ErrorKind::value, "3"));

  const Program fixed = compile_bytes(models::affine(), {.threads = 1, .shapes = {{"x", {2, 2}}}});
  EXPECT_EQ(fixed.outputs()[0].str(), "f32[2, 2]");
}

TEST_F(ProgramTest, AWarmRunIntoTheCallersMemoryAllocatesNothing) {
  const std::map<std::string, Tensor> inputs{{"x", x}, {"b", b}};
  const RunOptions options{.out = {{"y", zeros({2, 2})}, {"z", zeros({2, 2})}}};
  const int cold = allocations;
  program.run(inputs, options);
  const int warm = allocations;
  program.run(inputs, options);
  EXPECT_EQ(allocations.load(), warm);
  EXPECT_GT(warm, cold);
  EXPECT_THAT(values(options.out.at("y")), ElementsAre(4, 5, 12, 17));
}

TEST_F(ProgramTest, ManyThreadsRunOneProgram) {
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int t = 1; t <= 8; ++t) {
    threads.emplace_back([&, t] {
      for (std::int64_t n = 1; n < 5000; n += 97) {
        const Tensor input = full({n, 2}, static_cast<float>(t));
        ASSERT_THAT(values(program(input, input)["y"][n - 1]), ElementsAre(5 * t, 7 * t));
      }
    });
  }
}

TEST_F(ProgramTest, TheFileIsNotNeededAfterCompiling) {
  const Program from_file = compile(file_with(models::affine()));
  file_with("");
  EXPECT_THAT(values(from_file(x, b)["y"]), ElementsAre(4, 5, 12, 17));
}

TEST_F(ProgramTest, EachBadFileIsNamed) {
  EXPECT_THAT([&] { compile(path); }, Fails(ErrorKind::file_not_found, path));
  const std::string model = models::affine();
  EXPECT_THAT([&] { compile(file_with("")); },
              AllOf(Fails(ErrorKind::value, path), Fails(ErrorKind::value, "empty")));
  EXPECT_THAT([&] { compile(file_with(model.substr(0, model.size() / 2))); },
              Fails(ErrorKind::value, "cut off"));
  EXPECT_THAT([&] { compile(file_with("just some text\n")); },
              Fails(ErrorKind::value, "expected an ONNX model"));
}

TEST_F(ProgramTest, UnsupportedOperatorsAreListedTogether) {
  const std::string model =
      models::with_nodes({{"first", "Frob", {"x"}, "y"}, {"second", "Nicate", {"b"}, "z"}});
  for (const char* part : {"Frob", "'first'", "Nicate", "'second'", "18"}) {
    EXPECT_THAT([&] { compile_bytes(model); }, Fails(ErrorKind::unsupported, part));
  }
}

TEST_F(ProgramTest, EachBadInputIsNamed) {
  const auto running = [&](const std::map<std::string, Tensor>& inputs) {
    return [=, this] { program.run(inputs); };
  };
  EXPECT_THAT(running({{"x", x}, {"B", b}}),
              Fails(ErrorKind::value, "no input named 'B'; its inputs are 'x' (f32[n, 2]), 'b' (f32[n, 2])"));
  EXPECT_THAT(running({{"x", x}}), Fails(ErrorKind::value, "input 'b' is missing; its inputs are 'x'"));
  EXPECT_THAT(running({{"x", x.to(DType::int64)}, {"b", b}}),
              Fails(ErrorKind::type, "input 'x' has dtype int64, expected float32"));
  EXPECT_THAT(running({{"x", x[0]}, {"b", b}}), Fails(ErrorKind::value, "input 'x' has rank 1"));
  EXPECT_THAT(running({{"x", x}, {"b", ones({2, 5})}}), Fails(ErrorKind::value, "axis 1 is 5 but must be 2"));
  EXPECT_THAT([&] { program(x, b, x); }, Fails(ErrorKind::type, "got 3 inputs, expected 2"));
}

TEST_F(ProgramTest, TheExampleRuns) {
  const std::string command = RUN_MODEL " '" + file_with(models::affine()).string() + "'";
  ::testing::internal::CaptureStdout();
  EXPECT_EQ(std::system(command.c_str()), 0);
  EXPECT_THAT(::testing::internal::GetCapturedStdout(),
              HasSubstr("y = " + program(ones({1, 2}), ones({1, 2}))["y"].str()));
}

}  // namespace
}  // namespace tensorkiln
