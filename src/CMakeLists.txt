# Each part is compiled once. The shared library exports the public interface; the tests link the same
# objects directly, to reach the internals.
function(tensorkiln_part name)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PUBLIC tensorkiln_settings)
  target_link_libraries(tensorkiln PRIVATE ${name})
endfunction()

add_library(tensorkiln SHARED)
add_library(tensorkiln::tensorkiln ALIAS tensorkiln)
target_include_directories(tensorkiln PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# The cache of compiled kernels tells builds apart by this hash.
target_link_options(tensorkiln PRIVATE LINKER:--build-id)
target_compile_features(tensorkiln PUBLIC cxx_std_20)
set_target_properties(tensorkiln PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

tensorkiln_part(tensorkiln_base core devices kernels runtime)

if(TENSORKILN_COMPILER)
  include(${PROJECT_SOURCE_DIR}/cmake/llvm.cmake)
  tensorkiln_part(tensorkiln_compiler expr graph ops onnx schedule passes codegen compiler)
  target_link_libraries(tensorkiln_compiler PUBLIC tensorkiln_llvm)
  tensorkiln_part(tensorkiln_api api)
endif()

if(NOT SKBUILD)
  include(GNUInstallDirs)
  install(TARGETS tensorkiln)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tensorkiln TYPE INCLUDE)
endif()
