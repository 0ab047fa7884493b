# The readers, shape inference and the operators' definitions, instrumented for libFuzzer. None needs LLVM.
set(src ${PROJECT_SOURCE_DIR}/src)
set(folders core expr graph ops onnx)
list(TRANSFORM folders REPLACE ".+" "${src}/\\0/*.cpp")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folders})
add_library(fuzzed OBJECT ${sources} ${src}/runtime/container.cpp ${src}/api/kiln.cpp harness.cpp mutator.cpp)
target_link_libraries(fuzzed PUBLIC tensorkiln_settings)
target_compile_options(fuzzed PUBLIC -fsanitize=fuzzer-no-link,address)
target_compile_definitions(fuzzed PUBLIC _GLIBCXX_ASSERTIONS)
# It halves the build.
target_precompile_headers(fuzzed PRIVATE
  <algorithm> <filesystem> <functional> <map> <memory> <mutex> <optional> <ranges> <set> <span> <string>
  <unordered_map> <unordered_set> <variant> <vector> <fmt/core.h>)

foreach(reader onnx kiln)
  add_executable(fuzz_${reader} fuzz_${reader}.cpp)
  target_link_libraries(fuzz_${reader} PRIVATE fuzzed)
  target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer,address)
endforeach()
