#include "harness.h"

#include "base/error.h"
#include "frontends/llm/decoder.h"
#include "frontends/te/handles.h"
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

void read_and_trace(FunctionRef<llm::Checkpoint()> read) {
  read_and_lower([&] {
    llm::Checkpoint checkpoint = read();
    llm::Weights weights(std::move(checkpoint.tensors), false, 1);
    const llm::Decoder decoder =
        llm::make_decoder(checkpoint.config, weights, DType::float16, [](std::int64_t) {});
    return *api::graph_of(decoder.inputs, decoder.outputs);
  });
}

}  // namespace tensorkiln::fuzz
