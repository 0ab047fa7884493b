# Finds what every part needs, and defines tensorkiln_bundled.

# Stops unless `variable` is set to something that was found.
function(tensorkiln_require variable what package)
  if(NOT ${variable})
    message(FATAL_ERROR "Tensorkiln needs ${what}. On Debian or Ubuntu, run:\n  apt-get install ${package}\n"
                        "docs/install.md lists all that a build needs.")
  endif()
endfunction()

find_package(Threads REQUIRED)
find_package(fmt 9 QUIET)
tensorkiln_require(fmt_FOUND "fmt 9 or later" libfmt-dev)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
tensorkiln_require(PROTOZERO_INCLUDE_DIR protozero libprotozero-dev)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
tensorkiln_require(XXHASH_INCLUDE_DIR "xxHash 0.8" libxxhash-dev)

# fmt and xxHash are compiled from their headers, so that a machine which runs our libraries needs neither.
add_library(tensorkiln_bundled STATIC ${CMAKE_CURRENT_LIST_DIR}/bundled/fmt.cpp
                                      ${CMAKE_CURRENT_LIST_DIR}/bundled/xxhash.cpp)
target_compile_definitions(tensorkiln_bundled PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_COMPILE_DEFINITIONS>)
target_include_directories(tensorkiln_bundled SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES> ${PROTOZERO_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_compile_options(tensorkiln_bundled PRIVATE -O3 -ffunction-sections -fdata-sections)
