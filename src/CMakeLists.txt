# Each part is compiled once. The shared libraries export the public interface; the tests link the same
# objects directly, to reach the internals.
function(tensorkiln_part name)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PUBLIC tensorkiln_settings)
endfunction()

# A shared library of some parts, which other projects know as tensorkiln::${public_name}.
function(tensorkiln_library name public_name)
  add_library(${name} SHARED)
  add_library(tensorkiln::${public_name} ALIAS ${name})
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${name} PUBLIC cxx_std_20)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${public_name} LINK_DEPENDS ${exports})
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${exports},--gc-sections,--as-needed
    # Both libraries define the runtime's functions, and each must call its own.
    LINKER:-Bsymbolic-functions
    # The cache of compiled kernels tells builds apart by this hash.
    LINKER:--build-id)
  # Clang leaves a sanitizer's functions to the executable.
  if(NOT TENSORKILN_SANITIZE)
    target_link_options(${name} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

tensorkiln_part(tensorkiln_base base os symbolic target tensor devices kernels runtime)
tensorkiln_precompile(tensorkiln_base <base/error.h> <tensorkiln/tensor.h>)
# For `#pragma omp simd`, which needs no OpenMP library. Clang would warn of each type that it cannot vectorise.
set_source_files_properties(kernels/scatter.cpp PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;$<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>" SKIP_PRECOMPILE_HEADERS ON)
include(${PROJECT_SOURCE_DIR}/cmake/release.cmake)
tensorkiln_add_release(tensorkiln_base)
tensorkiln_library(tensorkiln_runtime runtime tensorkiln_base)

if(TENSORKILN_COMPILER)
  include(${PROJECT_SOURCE_DIR}/cmake/llvm.cmake)
  tensorkiln_part(tensorkiln_compiler expr autodiff graph lower ops formats ir schedule passes codegen compiler)
  target_link_libraries(tensorkiln_compiler PUBLIC tensorkiln_llvm)
  find_path(JSON_INCLUDE_DIR nlohmann/json.hpp)
  tensorkiln_require(JSON_INCLUDE_DIR "JSON for Modern C++" nlohmann-json3-dev)
  target_include_directories(tensorkiln_compiler SYSTEM PRIVATE ${JSON_INCLUDE_DIR})
  tensorkiln_part(tensorkiln_api quantise program inspect frontends)
  tensorkiln_precompile(tensorkiln_compiler <expr/traverse.h> <expr/compute.h>)
  tensorkiln_precompile(tensorkiln_api <expr/traverse.h> <expr/compute.h> <tensorkiln/tensorkiln.h>)
  # This code runs once for each node or kernel, and spends that time in `symbolic`, `expr` and LLVM. -O2 would
  # lengthen its build by a quarter.
  file(GLOB_RECURSE cold CONFIGURE_DEPENDS
    autodiff/*.cpp codegen/*.cpp compiler/*.cpp formats/*.cpp frontends/*.cpp graph/*.cpp inspect/*.cpp ir/*.cpp
    lower/*.cpp ops/*.cpp passes/*.cpp program/*.cpp quantise/*.cpp schedule/*.cpp)
  list(FILTER cold EXCLUDE REGEX "/src/(frontends/(array/|llm/sampler)|quantise/(codes|sub_byte))")
  set_source_files_properties(${cold} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
  # A sanitised build is quickest at -O0, but for the code in which the tests spend their time.
  if(TENSORKILN_SANITIZE)
    target_compile_options(tensorkiln_base PRIVATE -O1)
    file(GLOB hot CONFIGURE_DEPENDS expr/*.cpp)
    set_source_files_properties(${hot} PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
  endif()
  tensorkiln_library(tensorkiln tensorkiln tensorkiln_base tensorkiln_compiler tensorkiln_api)
  if(NOT TENSORKILN_STATIC_LLVM)
    set_target_properties(tensorkiln PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endif()
