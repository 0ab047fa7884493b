#include "tensorkiln/tensor.h"

#include <gmock/gmock.h>

#include <complex>
#include <memory>

#include "support/errors.h"
#include "support/tensors.h"
#include "tensor/dlpack.h"

namespace tensorkiln {
namespace {

using support::counting;
using support::Fails;
using support::values;
using ::testing::ElementsAre;

float get(const Tensor& a, int i, int j) { return a[i][j]; }

TEST(Tensor, DescribesItself) {
  const Tensor a = counting({2, 3});
  EXPECT_THAT(a.strides(), ElementsAre(3, 1));
  EXPECT_EQ(a.size(-1), 3);
  EXPECT_EQ(a.nbytes(), 24);
  EXPECT_EQ(a.desc().str(), "f32[2, 3]");
  EXPECT_EQ(a.str(), "tensor([[0.0, 1.0, 2.0],\n        [3.0, 4.0, 5.0]], dtype=float32)");
  EXPECT_THAT([&] { a.size(2); }, Fails(ErrorKind::index, "has no axis 2"));
  EXPECT_THAT([] { Tensor().dtype(); }, Fails(ErrorKind::value, "undefined"));
}

TEST(Tensor, RefusesImpossibleShapes) {
  float x = 0;
  EXPECT_THAT([] { empty({2, -1}); }, Fails(ErrorKind::value, "negative"));
  EXPECT_THAT([] { empty({1LL << 40, 1LL << 40}); }, Fails(ErrorKind::overflow, "too large"));
  EXPECT_THAT([] { empty({1LL << 40, 0, 1LL << 40}); }, Fails(ErrorKind::overflow, "too large"));
  EXPECT_THAT([] { empty({1LL << 58}); }, Fails(ErrorKind::memory, "cannot allocate"));
  EXPECT_THAT([] { tk::empty(std::vector<std::int64_t>(65, 1)); },
              Fails(ErrorKind::value, "at most 64 axes"));
  EXPECT_THAT([] { from_blob(nullptr, {1}, float32); }, Fails(ErrorKind::value, "null"));
  EXPECT_THAT([&] { from_blob(&x, {1}, {1, 1}, float32); }, Fails(ErrorKind::value, "differ in length"));
  EXPECT_THAT([&] { from_blob(&x, {3}, {INT64_MIN}, float32); }, Fails(ErrorKind::overflow, "strides"));
}

TEST(Tensor, ReadsElementsAsAnyType) {
  const Tensor a = counting({2, 3});
  EXPECT_EQ(get(a, 1, -1), 5);
  EXPECT_EQ(get(a.to(int8), 1, 0), 3);
  EXPECT_EQ(get(a.to(bfloat16).permute({1, 0}), 2, 1), 5);
  EXPECT_EQ(a[1][1].item<std::complex<double>>(), 4.0);
  EXPECT_EQ(a.slice(1, 2, 3)[1].item<int>(), 5);
  EXPECT_THAT([&] { get(a, 2, 0); },
              Fails(ErrorKind::index, "index 2 is out of range for axis 0 with size 2"));
  EXPECT_THAT([&] { get(a, 0, -4); }, Fails(ErrorKind::index, "index -4"));
  EXPECT_THAT([&] { a[0][0][0]; }, Fails(ErrorKind::index, "too many indices"));
  EXPECT_THAT([&] { a[0].item<float>(); }, Fails(ErrorKind::value, "this f32[3] has 3"));
  EXPECT_THAT([] { full({}, 300).item<std::uint8_t>(); }, Fails(ErrorKind::overflow, "300"));
}

TEST(Tensor, AssignmentWritesElements) {
  const Tensor a = counting({2, 3});
  a[0][0] = 1.5;
  a[1] = a[0];
  a.permute({1, 0})[2] = 9;
  a[1][1] += 2 * a[0][0];
  EXPECT_THAT(values(a), ElementsAre(1.5, 1, 9, 1.5, 4, 9));
  EXPECT_TRUE(a[0][0] < a[1][1] && 9 == a[0][2] && -a[0][1] != 1);

  const Tensor bytes = ones({2}, uint8);
  std::int64_t total = INT64_MAX;
  total -= bytes[0];
  EXPECT_EQ(total, INT64_MAX - 1);
  EXPECT_THAT([&] { bytes[0] = 256; }, Fails(ErrorKind::overflow, "256"));
  EXPECT_THAT([&] { bytes.fill(-1); }, Fails(ErrorKind::overflow, "-1"));
  EXPECT_THAT([&] { bytes.copy_from(a); },
              Fails(ErrorKind::value, "cannot broadcast f32[2, 3] to shape [2]"));
  EXPECT_THAT(values(bytes.to(float32)), ElementsAre(1, 1));
  EXPECT_THAT([] { return full({1}, INT64_MAX)[0] + 1; }, Fails(ErrorKind::overflow, "item<T>()"));
}

TEST(Tensor, IndexingATemporaryKeepsItAlive) {
  const auto row = counting({2, 3})[1];
  const auto element = counting({2, 3})[1][2];
  EXPECT_EQ(row[1].item<float>(), 4);
  EXPECT_EQ(element.item<float>(), 5);
  EXPECT_THAT(values(row), ElementsAre(3, 4, 5));
}

TEST(Tensor, OverlappingCopiesReadTheOldValues) {
  const Tensor a = counting({5});
  a.slice(0, 1, 5).copy_from(a.slice(0, 0, 4));
  EXPECT_THAT(values(a), ElementsAre(0, 0, 1, 2, 3));
  a.copy_from(a.slice(0, -1, INT64_MIN, -1));
  EXPECT_THAT(values(a), ElementsAre(3, 2, 1, 0, 0));
}

TEST(Tensor, ViewsTakeExtremeBounds) {
  const Tensor a = counting({2, 3});
  EXPECT_THAT(values(a.slice(0, INT64_MIN, INT64_MAX, INT64_MAX)), ElementsAre(0, 1, 2));
  EXPECT_THAT(values(a.slice(0, INT64_MAX, INT64_MIN, INT64_MIN)), ElementsAre(3, 4, 5));
  EXPECT_THAT(values(a.select(-1, -1).broadcast_to({2, 2})), ElementsAre(2, 5, 2, 5));
  EXPECT_EQ(from_blob(nullptr, {3, 0}, float32)[2].numel(), 0);
  EXPECT_THAT([&] { a.select(0, INT64_MIN); }, Fails(ErrorKind::index, "out of range"));
  EXPECT_THAT([&] { a.slice(0, 0, 1, 0); }, Fails(ErrorKind::value, "zero"));
  EXPECT_THAT([&] { a.permute({0, 0}); }, Fails(ErrorKind::value, "each axis"));
}

TEST(Tensor, TypedAccessChecksOnce) {
  const Tensor a = counting({2, 3}).permute({1, 0});
  const auto accessor = a.accessor<float, 2>();
  accessor[2][0] = accessor[1][1] + static_cast<float>(accessor.size(0));
  EXPECT_EQ(get(a, 2, 0), 7);
  const auto wrong_type = [&] { a.accessor<double, 2>(); };
  const auto wrong_rank = [&] { a.accessor<float, 3>(); };
  EXPECT_THAT(wrong_type,
              Fails(ErrorKind::type, "accessor<float64, 2>(): this f32[3, 2] tensor has dtype float32"));
  EXPECT_THAT(wrong_rank, Fails(ErrorKind::value, "has rank 2"));
  EXPECT_THAT([&] { a.data<float>(); }, Fails(ErrorKind::value, "not contiguous"));
}

TEST(Tensor, ReadOnlyMemoryRefusesEveryWrite) {
  static constexpr float constants[] = {1, 2};
  const Tensor a = from_blob(constants, {2}, float32);
  const auto refused = Fails(ErrorKind::value, "read-only");
  const auto writable_accessor = [&] { a.accessor<float, 1>(); };
  EXPECT_THAT([&] { a[0] = 0.0F; }, refused);
  EXPECT_THAT([&] { a.reshape({1, 2}).fill(0); }, refused);
  EXPECT_THAT([&] { a.copy_from(zeros({2})); }, refused);
  EXPECT_THAT([&] { a.mutable_raw_data(); }, refused);
  EXPECT_THAT([&] { a.data<float>(); }, refused);
  EXPECT_THAT(writable_accessor, refused);
  EXPECT_EQ(a.data<const float>(), constants);
  EXPECT_FALSE(a.clone().is_read_only());
}

TEST(Tensor, UnalignedMemoryWorksExceptThroughPointers) {
  alignas(8) char bytes[17] = {};
  const Tensor a = from_blob(bytes + 1, {2}, float64);
  a[1] = 2.5;
  EXPECT_EQ(a[1].item<double>(), 2.5);
  EXPECT_THAT(values(a.to(float32)), ElementsAre(0, 2.5));
  EXPECT_THAT([&] { a.data<double>(); }, Fails(ErrorKind::value, "not aligned"));
}

TEST(Tensor, TheDeleterRunsOnceAfterTheLastView) {
  float data[4] = {};
  std::vector<void*> deleted;
  const auto deleter = [&] {
    return [&, move_only = std::make_unique<int>()](void* p) { deleted.push_back(p); };
  };
  EXPECT_THROW(from_blob(data, {-4}, float32, deleter()), Error);
  Tensor view = from_blob(data, {2, 2}, float32, deleter())[1];
  EXPECT_TRUE(deleted.empty());
  view = Tensor();
  EXPECT_THAT(deleted, ElementsAre(data));
}

TEST(Tensor, ToReturnsItselfWhenNothingChanges) {
  const Tensor a = counting({2, 3}).permute({1, 0});
  EXPECT_TRUE(a.to("CPU", float32).is_same(a));
  EXPECT_TRUE(a.to(zeros({})).is_same(a));
  EXPECT_NE(a.to(float32, {.copy = true}).raw_data(), a.raw_data());
  EXPECT_THAT([&] { a.to("Ascend"); },
              Fails(ErrorKind::value, "no device 'Ascend': the devices here are cpu"));
}

TEST(DLPack, AnExportOutlivesItsTensorAndImportsBack) {
  dlpack::Versioned* managed = dlpack::export_versioned(counting({2, 3}).permute({1, 0}), false);
  const auto release = [](void* pointer) {
    auto* self = static_cast<dlpack::Versioned*>(pointer);
    self->deleter(self);
  };
  dlpack::Array vectors = managed->array;
  vectors.dtype.lanes = 4;
  EXPECT_THAT([&] { dlpack::import_array(vectors, 0, release, managed); },
              Fails(ErrorKind::buffer, "4 lanes"));
  EXPECT_THAT(values(dlpack::import_array(managed->array, 0, release, managed)),
              ElementsAre(0, 3, 1, 4, 2, 5));
}

}  // namespace
}  // namespace tensorkiln
