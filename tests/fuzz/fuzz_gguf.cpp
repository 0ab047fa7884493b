// An input is a GGUF file.
#include <cstdint>

#include "harness.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tensorkiln;
  fuzz::read_and_trace([&] {
    gguf::File file = gguf::read({{reinterpret_cast<const char*>(data), size}, nullptr});
    llm::Config config = llm::config_of(file);
    return llm::Checkpoint{std::move(config), std::move(file.tensors)};
  });
  return 0;
}
