#include <unistd.h>

#include <fstream>
#include <iterator>

#include "api/models.h"
#include "support/errors.h"
#include "support/tensors.h"

namespace tensorkiln {
namespace {

using namespace support;

TEST(Saving, AProgramLoadsFromItsFileOrFromUnalignedBytesThatThenGo) {
  const std::string model = models::affine();
  const Program original = compile(std::as_bytes(std::span(model)));
  const auto path = std::filesystem::temp_directory_path() / ("saving-" + std::to_string(getpid()) + ".kiln");
  original.save(path, {.warn = [](const std::string& message) { ADD_FAILURE() << message; }});

  std::ifstream file(path, std::ios::binary);
  std::string bytes = "?" + std::string(std::istreambuf_iterator<char>(file), {});
  const Program from_file = load(path, {.threads = 1});
  const Program from_bytes = load(std::as_bytes(std::span(bytes)).subspan(1));
  std::filesystem::remove(path);
  bytes.assign(bytes.size(), '\xff');

  std::vector<Tensor> inputs;
  for (const TensorDesc& port : original.inputs()) {
    std::vector<std::int64_t> shape;
    shape.reserve(port.shape.size());
    for (const Dim& size : port.shape) shape.push_back(size.is_constant() ? size.value() : 5);
    inputs.push_back(counting(shape));
  }
  const std::span<const Tensor> given(inputs);
  EXPECT_EQ(values(from_file(given)["z"]), values(original(given)["z"]));
  EXPECT_EQ(values(from_bytes(given)["z"]), values(original(given)["z"]));
  EXPECT_THAT([&] { load(std::as_bytes(std::span(bytes))); }, Fails(ErrorKind::value, "not a .kiln file"));
}

}  // namespace
}  // namespace tensorkiln
