# Language, warning and tool settings shared by every target.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The hot loops are generated or vectorised explicitly, so -O3 would only lengthen the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(TENSORKILN_CCACHE ccache)
if(TENSORKILN_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Without that sloppiness, ccache keeps nothing that was compiled with a precompiled header. Its depend mode saves
  # running the preprocessor twice for each miss.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_SLOPPINESS=pch_defines,time_macros
                                  CCACHE_DEPEND=1 ${TENSORKILN_CCACHE})
endif()

if(TENSORKILN_SANITIZE)
  add_compile_options(-fsanitize=${TENSORKILN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENSORKILN_SANITIZE})
  # That check reads a signature in front of each function that is called, and generated code has none.
  add_compile_options($<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake)

# What the project's own sources are compiled with. Contraction is off so that the interpreter and the
# precompiled casts round the same way on every host.
add_library(tensorkiln_settings INTERFACE)
target_include_directories(tensorkiln_settings INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(tensorkiln_settings INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off $<$<BOOL:${TENSORKILN_WERROR}>:-Werror>)
# Clang warns of libstdc++ 12's own use of get_temporary_buffer, in std::stable_sort.
target_compile_options(tensorkiln_settings INTERFACE $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
target_link_libraries(tensorkiln_settings INTERFACE tensorkiln_bundled Threads::Threads ${CMAKE_DL_LIBS})

# Parsing headers is much of a file's build, so a target precompiles the standard ones and those given. They go in
# angle brackets, which keeps the checkout's path out of ccache's keys. clang-tidy runs without them, and so
# notices a missing #include. REUSE_FROM and a target with the same options takes that one's instead.
function(tensorkiln_precompile target)
  if(ARGV1 STREQUAL REUSE_FROM)
    target_precompile_headers(${target} ${ARGN})
  else()
    target_precompile_headers(${target} PRIVATE
      <algorithm> <array> <atomic> <chrono> <cmath> <complex> <filesystem> <functional> <future> <map> <memory> <mutex>
      <numeric> <optional> <ranges> <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector> ${ARGN})
  endif()
  # GCC would otherwise collect garbage as soon as it has loaded them.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess --param=ggc-min-expand=1000>)
  # A time stamp in Clang's would make every build a miss.
  target_compile_options(${target} PRIVATE "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endfunction()
