#include "harness.h"

#include "base/error.h"
#include "lower/lower.h"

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
