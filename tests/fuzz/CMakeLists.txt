# Each fuzzer reads a file and lowers its graph, which runs shape inference and the operators' definitions.
add_library(fuzz_harness OBJECT harness.cpp)
target_link_libraries(fuzz_harness PUBLIC tensorkiln_settings)

add_library(fuzz_protobuf OBJECT mutator.cpp)
target_link_libraries(fuzz_protobuf PUBLIC tensorkiln_settings)

foreach(reader onnx kiln gguf safetensors)
  add_executable(fuzz_${reader} fuzz_${reader}.cpp)
  target_link_libraries(fuzz_${reader} PRIVATE fuzz_harness tensorkiln_base tensorkiln_compiler tensorkiln_api)
  target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
  # It runs each input that seeds.py has written, once.
  add_test(NAME fuzz_${reader}_seeds COMMAND fuzz_${reader} -runs=0 ${PROJECT_BINARY_DIR}/corpus/${reader})
endforeach()
target_link_libraries(fuzz_onnx PRIVATE fuzz_protobuf)
target_link_libraries(fuzz_kiln PRIVATE fuzz_protobuf)
