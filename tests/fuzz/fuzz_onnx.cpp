// An input is an ONNX file.
#include <cstdint>
#include <span>

#include "formats/onnx/import.h"
#include "harness.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tensorkiln;
  fuzz::read_and_lower([&] { return onnx::import_bytes(std::as_bytes(std::span(data, size)), nullptr); });
  return 0;
}
