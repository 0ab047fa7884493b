# Defines tensorkiln_llvm: LLVM's C headers and its shared library.
find_program(LLVM_CONFIG NAMES llvm-config-19 llvm-config-20 llvm-config-21 llvm-config-22 llvm-config)
if(NOT LLVM_CONFIG)
  message(FATAL_ERROR "Tensorkiln needs LLVM 19 or later (llvm-19-dev). Set LLVM_CONFIG to its llvm-config.")
endif()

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
ask_llvm(llvm_library --link-shared --libfiles)

add_library(tensorkiln_llvm INTERFACE)
target_include_directories(tensorkiln_llvm SYSTEM INTERFACE ${llvm_include})
target_link_libraries(tensorkiln_llvm INTERFACE ${llvm_library})
