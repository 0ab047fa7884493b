#include "compiler/diagnostics.h"

#include <fmt/core.h>

#include <chrono>
#include <cstdlib>

#include "os/cancellation.h"

namespace tensorkiln::compiler {

bool is_dumping(std::string_view topic) {
  const char* topics = std::getenv("TENSORKILN_DUMP");
  return topics != nullptr && std::string_view(topics).find(topic) != std::string_view::npos;
}

void dump(std::string_view topic, std::string_view heading, FunctionRef<std::string()> text) {
  if (is_dumping(topic)) fmt::print(stderr, "==== {}\n{}\n", heading, text());
}

void timed(std::string_view phase, FunctionRef<void()> run) {
  poll_cancellation();
  const auto start = std::chrono::steady_clock::now();
  run();
  const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
  if (is_dumping("time")) fmt::print(stderr, "{:9.1f} ms  {}\n", elapsed.count(), phase);
}

}  // namespace tensorkiln::compiler
