// The table in docs/operators.md is the registry's. Set TENSORKILN_UPDATE_DOCS to rewrite it.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "ops/registry.h"

namespace tensorkiln::ops {
namespace {

constexpr std::string_view table_header =
    "| Operator | From opset | Inputs | Outputs | Attributes | Limits |\n| --- | --- | --- | --- | --- | --- "
    "|\n";

std::string port_list(const std::vector<graph::Port>& ports) {
  std::vector<std::string> names;
  for (const auto& [name, kind] : ports) {
    using Kind = graph::Port::Kind;
    names.push_back(name + (kind == Kind::optional ? "?" : kind == Kind::dynamic ? "…" : ""));
  }
  return join(names);
}

TEST(Manual, ListsEveryOperator) {
  std::string table(table_header);
  for (const auto& d : registry().all()) {
    table +=
        fmt::format("| {}{}{} | {} | {} | {} | {} | {} |\n", d->domain, d->domain.empty() ? "" : ".", d->type,
                    d->since, port_list(d->inputs), port_list(d->outputs), join(d->attributes), d->limits);
  }
  std::ostringstream contents;
  contents << std::ifstream(TENSORKILN_SOURCE_DIR "/docs/operators.md").rdbuf();
  const std::string page = contents.str();
  const std::size_t start = page.find(table_header);
  ASSERT_NE(start, std::string::npos);
  if (std::getenv("TENSORKILN_UPDATE_DOCS") != nullptr) {
    std::ofstream(TENSORKILN_SOURCE_DIR "/docs/operators.md") << page.substr(0, start) << table;
    GTEST_SKIP() << "rewritten";
  }
  EXPECT_EQ(page.substr(start), table) << "Run this test again with TENSORKILN_UPDATE_DOCS=1";
}

}  // namespace
}  // namespace tensorkiln::ops
