# Puts the licence of everything that is compiled into the wheel beside our own, from the installed packages.
set(notices ${SKBUILD_METADATA_DIR}/licenses/bundled)

# The arguments after `name` are the patterns at which distributions keep its licence.
function(tensorkiln_notice name)
  file(GLOB found ${ARGN})
  if(found)
    list(GET found 0 first)
    file(REAL_PATH ${first} first)
    install(FILES ${first} DESTINATION ${notices} RENAME ${name}.txt)
  else()
    message(WARNING "The licence of ${name} was not found. Add it before you pass this wheel on.")
  endif()
endfunction()

get_directory_property(llvm_version DIRECTORY ${PROJECT_SOURCE_DIR}/src DEFINITION llvm_version)
string(REGEX MATCH "^[0-9]+" llvm_major ${llvm_version})
tensorkiln_notice(llvm /usr/share/doc/llvm-${llvm_major}-dev/copyright /usr/share/licenses/llvm*/LICENSE*)
foreach(name fmt protozero xxhash zstd)
  tensorkiln_notice(${name} /usr/share/doc/lib${name}-dev/copyright /usr/share/licenses/*${name}*/LICENSE*)
endforeach()
tensorkiln_notice(nlohmann-json /usr/share/doc/nlohmann-json3-dev/copyright /usr/share/licenses/*json*/LICENSE*)
tensorkiln_notice(nanobind ${NB_DIR}/../nanobind-*.dist-info/licenses/LICENSE)

# nanobind's hash table comes with no licence file, but each of its headers opens with the text.
file(READ ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h header)
string(FIND "${header}" "#ifndef" length)
string(SUBSTRING "${header}" 0 ${length} licence)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt "${licence}")
tensorkiln_notice(robin-map ${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt)
