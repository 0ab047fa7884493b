find_package(GTest REQUIRED)

# One executable for the tests in some folders. They are compiled unoptimised: that halves the build, and
# the time goes in the library.
function(tensorkiln_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;LINK")
  list(TRANSFORM arg_FOLDERS APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  if(NOT sources)
    return()
  endif()
  add_executable(${name} ${sources} support/leaks.cpp)
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${arg_LINK} GTest::gmock GTest::gtest_main)
  if(name STREQUAL base_tests OR NOT tensorkiln_base IN_LIST arg_LINK)
    tensorkiln_precompile(${name} <gmock/gmock.h> <tensorkiln/tensor.h>)
  else()
    tensorkiln_precompile(${name} REUSE_FROM base_tests)
  endif()
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

if(TENSORKILN_SANITIZE STREQUAL thread)
  # The other tests start no threads, and the threads of a device's driver are opaque to the sanitizer.
  tensorkiln_tests(base_tests FOLDERS runtime LINK tensorkiln_base)
  target_sources(base_tests PRIVATE os/cancellation_test.cpp os/thread_pool_test.cpp tensor/pending_work_test.cpp)
else()
  tensorkiln_tests(base_tests FOLDERS os symbolic target tensor devices runtime LINK tensorkiln_base)
endif()
# Where there is a CUDA toolkit, a test checks our declarations against its header.
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_INCLUDE_DIR)
  set_source_files_properties(devices/declarations_test.cpp PROPERTIES COMPILE_OPTIONS -idirafter${CUDA_INCLUDE_DIR})
endif()
# A symbol that says so would keep the other tests from sharing its precompiled header.
set_target_properties(base_tests PROPERTIES ENABLE_EXPORTS ON DEFINE_SYMBOL "")
add_library(tail_extension MODULE extensions/tail.cpp)
target_include_directories(tail_extension PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(tail_extension PRIVATE cxx_std_20)
set_source_files_properties(runtime/extension_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS TAIL_EXTENSION="$<TARGET_FILE:tail_extension>")
add_dependencies(base_tests tail_extension)
if(TENSORKILN_COMPILER)
  # The oracle for generated code. The tests spend much of their time in it, so it is optimised.
  add_library(interpreter OBJECT support/interpreter.cpp)
  target_include_directories(interpreter PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(interpreter PRIVATE tensorkiln_settings)
  if(TENSORKILN_SANITIZE)
    target_compile_options(interpreter PRIVATE -O1)
  endif()
  set(internals tensorkiln_base tensorkiln_compiler interpreter)
  tensorkiln_tests(frontend_tests FOLDERS expr lower ops formats LINK ${internals})
  target_compile_definitions(frontend_tests PRIVATE TENSORKILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  tensorkiln_tests(backend_tests FOLDERS schedule passes codegen compiler LINK ${internals})

  # These see what a user does: the shared library, and the example built on it.
  add_executable(run_model ${PROJECT_SOURCE_DIR}/examples/run_model.cpp)
  target_link_libraries(run_model PRIVATE tensorkiln::tensorkiln)
  tensorkiln_tests(api_tests FOLDERS api LINK tensorkiln)
  target_include_directories(api_tests SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  target_compile_definitions(api_tests PRIVATE RUN_MODEL="${emulator} '$<TARGET_FILE:run_model>'")
  add_dependencies(api_tests run_model)
endif()

# A Python test builds these as a project of their own. This target puts them before clang-tidy.
add_library(deploy_examples OBJECT EXCLUDE_FROM_ALL
  ${PROJECT_SOURCE_DIR}/examples/deploy/run.c ${PROJECT_SOURCE_DIR}/examples/deploy/run.cpp)
target_link_libraries(deploy_examples PRIVATE tensorkiln::runtime)
