// What only the wire format can show. tests/python/test_onnx_files.py has the rest.
#include "formats/onnx/import.h"

#include <gtest/gtest.h>

#include <protozero/pbf_writer.hpp>

#include "support/errors.h"
#include "support/tensors.h"

namespace tensorkiln::onnx {
namespace {

using protozero::pbf_writer;
using ::testing::ElementsAre;

/// A model whose graph has one initializer, "w", of two elements.
std::shared_ptr<std::string> model_with(int type, void (*write_data)(pbf_writer& tensor)) {
  auto bytes = std::make_shared<std::string>();
  pbf_writer model(*bytes);
  model.add_int64(1, 9);
  pbf_writer(model, 8).add_int64(2, 18);
  pbf_writer graph(model, 7);
  pbf_writer tensor(graph, 5);
  tensor.add_int64(1, 2);
  tensor.add_int32(2, type);
  tensor.add_string(8, "w");
  write_data(tensor);
  return bytes;
}

Tensor weights_of(const std::shared_ptr<std::string>& bytes) {
  return import_bytes(std::as_bytes(std::span(*bytes)), bytes).constants.at("w");
}

TEST(Import, RawWeightsStayInPlaceAndKeepTheirOwner) {
  auto bytes = model_with(1, [](pbf_writer& tensor) { tensor.add_bytes(9, "\0\0\x80\x3f\0\0\0\x40", 8); });
  const std::weak_ptr<std::string> owner = bytes;
  Tensor weights = weights_of(bytes);
  EXPECT_EQ(weights.raw_data(), bytes->data() + bytes->size() - 8);
  bytes.reset();
  ASSERT_FALSE(owner.expired());
  EXPECT_THAT(support::values(weights), ElementsAre(1, 2));
  weights = Tensor();
  EXPECT_TRUE(owner.expired());
}

TEST(Import, RepeatedFieldsNeedNotBePacked) {
  const auto unpacked = [](pbf_writer& tensor) {
    tensor.add_float(4, 3);
    tensor.add_float(4, 4);
  };
  EXPECT_THAT(support::values(weights_of(model_with(1, unpacked))), ElementsAre(3, 4));
}

TEST(Import, AnyByteButZeroIsTrue) {
  const Tensor flags =
      weights_of(model_with(9, [](pbf_writer& tensor) { tensor.add_bytes(9, "\0\xfe", 2); }));
  EXPECT_EQ(std::string(static_cast<const char*>(flags.raw_data()), 2), std::string("\0\1", 2));
}

TEST(Import, AFieldOfAnotherWireTypeIsAnUnknownOne) {
  const auto bytes = model_with(1, [](pbf_writer& tensor) {
    tensor.add_bytes(9, "\0\0\x80\x3f\0\0\0\x40", 8);
    tensor.add_int64(9, 1);
  });
  EXPECT_THAT(support::values(weights_of(bytes)), ElementsAre(1, 2));
}

TEST(Import, APackedListThatEndsInsideAnElementIsDamage) {
  const auto bytes = model_with(1, [](pbf_writer& tensor) { tensor.add_bytes(4, "seven b"); });
  EXPECT_THAT([&] { weights_of(bytes); }, support::Fails(ErrorKind::value, "a field is malformed"));
}

}  // namespace
}  // namespace tensorkiln::onnx
