find_package(Python 3.11 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
tensorkiln_require(Python_FOUND "Python 3.11 or later, with its headers" python3-dev)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED NO_CMAKE_FIND_ROOT_PATH)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
# A wheel for Python 3.12 or later uses the stable ABI, and so serves every later version.
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE tensorkiln tensorkiln_settings)
tensorkiln_precompile(_core <nanobind/nanobind.h> <base/error.h> <tensorkiln/tensorkiln.h>)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
add_dependencies(_core tensorkiln_runtime)

# The build tree holds an importable package, laid out like the installed one.
set(package ${PROJECT_BINARY_DIR}/python/tensorkiln)
set_target_properties(_core tensorkiln tensorkiln_runtime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS tensorkiln/*)
foreach(entry ${entries} ${PROJECT_SOURCE_DIR}/include)
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tensorkiln)
  include(${PROJECT_SOURCE_DIR}/cmake/notices.cmake)
  add_library(older_symbols OBJECT ${PROJECT_SOURCE_DIR}/cmake/bundled/older_symbols.cpp)
  target_link_libraries(older_symbols PRIVATE tensorkiln_settings)
  foreach(library _core tensorkiln tensorkiln_runtime)
    target_sources(${library} PRIVATE $<TARGET_OBJECTS:older_symbols>)
    target_link_options(${library} PRIVATE
      LINKER:--wrap=hypot,--wrap=hypotf,--wrap=_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE)
  endforeach()
else()
  # PyTorch finds its backends in the metadata of installed packages.
  set(pyproject ${PROJECT_SOURCE_DIR}/pyproject.toml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pyproject})
  file(READ ${pyproject} text)
  string(REGEX MATCH "\\[project.entry-points.(torch_dynamo_backends)\\]\n([^\n]+) = \"([^\n]+)\"" entry "${text}")
  file(WRITE ${package}_dev-0.dist-info/METADATA "Metadata-Version: 2.1\nName: tensorkiln-dev\nVersion: 0\n")
  file(WRITE ${package}_dev-0.dist-info/entry_points.txt "[${CMAKE_MATCH_1}]\n${CMAKE_MATCH_2} = ${CMAKE_MATCH_3}\n")
endif()
