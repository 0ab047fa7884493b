find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE tensorkiln tensorkiln_settings)

# The build tree holds an importable package, laid out like the installed one.
set(package ${PROJECT_BINARY_DIR}/python/tensorkiln)
set_target_properties(_core tensorkiln PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS tensorkiln/*)
foreach(entry ${entries} ${PROJECT_SOURCE_DIR}/include)
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS _core tensorkiln LIBRARY DESTINATION tensorkiln)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION tensorkiln)
endif()
