# Generates `tensorkiln::release()`: the version, and a hash of the library's sources. Included, this file defines
# tensorkiln_add_release; run as a script, it writes the source.
if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE sources ${root}/src/*.cpp ${root}/src/*.h ${root}/include/*.h)
  foreach(source ${sources})
    file(SHA256 ${source} hash)
    string(APPEND hashes ${hash})
  endforeach()
  string(SHA256 hash "${hashes}")
  string(SUBSTRING ${hash} 0 12 hash)
  file(WRITE ${output}
    "#include \"runtime/release.h\"\n\nstd::string_view tensorkiln::release() { return \"${version}+${hash}\"; }\n")
  return()
endif()

function(tensorkiln_add_release target)
  set(root ${PROJECT_SOURCE_DIR})
  set(output ${CMAKE_CURRENT_BINARY_DIR}/release.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/src/*.cpp ${root}/src/*.h ${root}/include/*.h)
  add_custom_command(OUTPUT ${output} DEPENDS ${sources} ${CMAKE_CURRENT_FUNCTION_LIST_FILE} VERBATIM
    COMMAND ${CMAKE_COMMAND} -Droot=${root} -Doutput=${output} -Dversion=${PROJECT_VERSION}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  target_sources(${target} PRIVATE ${output})
endfunction()
