// An input is a config.json, a zero byte, and a safetensors file.
#include <cstdint>

#include "formats/safetensors/safetensors.h"
#include "harness.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tensorkiln;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size),
      config = bytes.substr(0, bytes.find('\0'));
  fuzz::read_and_trace([&] {
    llm::Checkpoint checkpoint{llm::config_of(Metadata::from_json(config)), {}};
    llm::add_tensors(checkpoint,
                     safetensors::read({bytes.substr(std::min(config.size() + 1, size)), nullptr}));
    return checkpoint;
  });
  return 0;
}
