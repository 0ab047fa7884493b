#include "runtime/loader.h"

#include <cmath>
#include <fstream>
#include <sstream>

#include "runtime/plans.h"
#include "target/target.h"

namespace tensorkiln::runtime {
namespace {

using namespace fixtures;

std::string permissions_at(std::uintptr_t address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uintptr_t start = 0, end = 0;
    char dash = 0;
    std::string permissions;
    std::istringstream(line) >> std::hex >> start >> dash >> end >> permissions;
    if (start <= address && address < end) return permissions;
  }
  return "unmapped";
}

TEST(Loader, CodeIsExecutableButNotWritable) {
  const LoadedCode code(image_of({add}));
  EXPECT_EQ(permissions_at(reinterpret_cast<std::uintptr_t>(code.kernel(0))), "r-xp");
}

TEST(Loader, FillsImportSlots) {
  CodeImage image = image_of({nullptr, nullptr});
  image.imports = {{"erf", 8}, {"fmodf", 24}};
  const LoadedCode code(image);
  const auto entry = [&](std::size_t i) { return reinterpret_cast<void (*)()>(code.kernel(i)); };
  EXPECT_DOUBLE_EQ(reinterpret_cast<double (*)(double)>(entry(0))(0.5), std::erf(0.5));
  EXPECT_EQ((reinterpret_cast<float (*)(float, float)>(entry(1))(7, 4)), 3.0F);
}

TEST(Loader, RefusesWhatItCannotRun) {
  const auto load = [](void (*damage)(CodeImage&)) {
    return [=] {
      CodeImage image = image_of({add});
      damage(image);
      const LoadedCode code(image);
    };
  };
  EXPECT_THAT(load([](CodeImage& i) { i.target = host_runs("neon") ? "avx2" : "neon"; }),
              Fails(ErrorKind::unsupported, "which this CPU cannot run"));
  EXPECT_THAT(load([](CodeImage& i) { i.imports = {{"puts", 8}}; }), Fails(ErrorKind::unsupported, "'puts'"));
  EXPECT_THAT(load([](CodeImage& i) { i.imports = {{"exp", 9}}; }), Fails(ErrorKind::value, "byte 9 of 16"));
  EXPECT_THAT(load([](CodeImage& i) { i.entries = {16}; }), Fails(ErrorKind::value, "byte 16 of 16"));
}

}  // namespace
}  // namespace tensorkiln::runtime
