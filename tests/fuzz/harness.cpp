#include "harness.h"

#include "core/backend.h"
#include "core/error.h"
#include "graph/lower.h"

namespace tensorkiln {

/// In place of the `devices` folder, so that no input loads a driver.
std::vector<std::unique_ptr<Backend>> discover_backends(DeviceType) {
  fail(ErrorKind::unsupported, "a fuzzer has no device but the CPU");
}

}  // namespace tensorkiln

namespace tensorkiln::fuzz {

void read_and_lower(FunctionRef<graph::Graph()> read) {
  try {
    const graph::Graph graph = read();
    expr::verify(graph::lower(graph));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::internal) throw;
  }
}

}  // namespace tensorkiln::fuzz
