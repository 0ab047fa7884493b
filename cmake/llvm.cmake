# Defines tensorkiln_llvm: LLVM's C headers and its libraries, shared or static.
find_program(LLVM_CONFIG NAMES llvm-config-19 llvm-config-20 llvm-config-21 llvm-config-22 llvm-config)
tensorkiln_require(LLVM_CONFIG "LLVM 19 or later, whose llvm-config LLVM_CONFIG may name" llvm-19-dev)

function(ask_llvm result)
  execute_process(COMMAND ${LLVM_CONFIG} ${ARGN}
    OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} ${answer} PARENT_SCOPE)
endfunction()

ask_llvm(llvm_version --version)
if(llvm_version VERSION_LESS 19)
  message(FATAL_ERROR "Tensorkiln needs LLVM 19 or later, but ${LLVM_CONFIG} is version ${llvm_version}.")
endif()
ask_llvm(llvm_include --includedir)
# llvm-config comes in a package without the headers.
find_path(LLVM_INCLUDE_DIR llvm-c/Core.h PATHS ${llvm_include} NO_DEFAULT_PATH NO_CACHE)
tensorkiln_require(LLVM_INCLUDE_DIR "LLVM's headers" llvm-19-dev)

if(TENSORKILN_STATIC_LLVM)
  ask_llvm(llvm_archives --link-static --libfiles passes x86codegen aarch64codegen)
  # For another machine, the same package has the same files under that machine's root.
  string(REGEX REPLACE "(^| )/" "\\1${TENSORKILN_SYSROOT}/" llvm_archives "${llvm_archives}")
  ask_llvm(llvm_needs --link-static --system-libs)
  separate_arguments(llvm_libraries UNIX_COMMAND "${llvm_archives} ${llvm_needs}")
  # No code that we link calls these two.
  list(FILTER llvm_libraries EXCLUDE REGEX "^-l(z3|xml2)$|/lib(z3|xml2)\\.so$")
  if(-lzstd IN_LIST llvm_libraries)
    # Unlike zlib, it is not among the libraries that manylinux promises.
    find_library(ZSTD_LIBRARY libzstd.a)
    tensorkiln_require(ZSTD_LIBRARY "Zstandard's static library, which LLVM calls" libzstd-dev)
    list(TRANSFORM llvm_libraries REPLACE "^-lzstd$" ${ZSTD_LIBRARY})
  endif()
  add_library(tensorkiln_after_llvm STATIC ${CMAKE_CURRENT_LIST_DIR}/bundled/llvm.cpp)
  target_link_libraries(tensorkiln_after_llvm PRIVATE tensorkiln_settings)
  list(APPEND llvm_libraries $<LINK_LIBRARY:WHOLE_ARCHIVE,tensorkiln_after_llvm>
    -Wl,--wrap=__cxa_atexit,--wrap=atexit)
  set_source_files_properties(codegen/llvm/codegen.cpp codegen/llvm/ir.cpp
    PROPERTIES COMPILE_DEFINITIONS TENSORKILN_STATIC_LLVM)
else()
  ask_llvm(llvm_libraries --link-shared --libfiles)
endif()

add_library(tensorkiln_llvm INTERFACE)
target_include_directories(tensorkiln_llvm SYSTEM INTERFACE ${llvm_include})
target_link_libraries(tensorkiln_llvm INTERFACE ${llvm_libraries})
