#include "target/target.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <set>

namespace tensorkiln {
namespace {

/// Sets TENSORKILN_TARGET, and puts back what was there.
class Targets : public ::testing::Test {
 protected:
  static void set_default(const std::string& name) { setenv("TENSORKILN_TARGET", name.c_str(), 1); }
  void SetUp() override { set_default(""); }
  void TearDown() override { set_default(before_ ? *before_ : ""); }

 private:
  const char* const variable_ = std::getenv("TENSORKILN_TARGET");
  const std::optional<std::string> before_ = variable_ ? std::optional<std::string>(variable_) : std::nullopt;
};

bool is_hosts(const Target& target) {
  const Target host = without_dot_extensions(host_target());
  return host_runs(target.name) && target.name.starts_with(host.name);
}

TEST_F(Targets, TheHostRunsThoseWhoseFeaturesItHas) {
  for (const Target& target : all_targets())
    EXPECT_EQ(host_runs(target.name), target.isa == host_isa && host_cpu().has(target.features))
        << target.name;
  EXPECT_FALSE(host_runs("riscv"));
}

TEST_F(Targets, TheDefaultHasTheWidestVectorsAndTheirDots) {
  const Target host = choose_target("");
  EXPECT_TRUE(host_runs(host.name));
  EXPECT_STREQ(without_dot_extensions(host).llvm.features, "");
  for (const Target& target : all_targets()) {
    EXPECT_TRUE(!host_runs(target.name) || target.vector_bytes <= host.vector_bytes) << target.name;
    EXPECT_TRUE(!is_hosts(target) || (target.features & ~host.features) == 0) << target.name;
  }
}

TEST_F(Targets, OnlyTheHostsOwnHaveItsCaches) {
  const std::int64_t own = host_cpu().l2_bytes;
  for (const Target& target : all_targets()) {
    SCOPED_TRACE(target.name);
    EXPECT_EQ(choose_target(target.name).l2_bytes, is_hosts(target) && own > 0 ? own : target.l2_bytes);
    set_default(target.name);
    EXPECT_EQ(choose_target("").l2_bytes, target.l2_bytes)
        << "the variable gives every machine the same code";
  }
}

TEST_F(Targets, OnlyCodeThatHasDotsGainsFromTheDotExtensions) {
  for (const Target& target : all_targets()) {
    EXPECT_EQ(is_best_for_host(target.name, false), is_hosts(target)) << target.name;
    EXPECT_EQ(is_best_for_host(target.name, true), target.name == host_target().name) << target.name;
  }
  EXPECT_FALSE(is_best_for_host("riscv", false));
}

TEST_F(Targets, AnyChangeOfTheDescriptionChangesItsFingerprint) {
  std::vector<Target> changed(10, choose_target("avx2-vnni"));
  changed[1].features = 0;
  changed[2].vector_bytes = 16;
  changed[3].vector_registers = 32;
  changed[4].broadcast_registers = 2;
  changed[5].l1_bytes += 1024;
  changed[6].l2_bytes += 1024;
  changed[7].llvm.cpu = "znver5";
  changed[8].llvm.features = "";
  changed[9].dots.pop_back();
  std::set<std::string> keys;
  for (const Target& target : changed) keys.insert(fingerprint(target));
  EXPECT_EQ(keys.size(), changed.size());
}

}  // namespace
}  // namespace tensorkiln
